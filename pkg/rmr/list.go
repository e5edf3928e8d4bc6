package rmr

import (
	"context"
	"strings"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/survey"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// ListConfig says where a listing begins.
type ListConfig struct {
	// Members holds the paths of one or more nodes.
	Members [][]rtrs.Addr
	// Pools may name pools to ask nodes of release 1 for, since those cannot list their stores.
	Pools []string
}

// Listing describes pools, in the order of their names, and their nodes. The nodes that
// were named come first.
type Listing struct {
	Pools []PoolSummary `json:"pools"`
	Nodes []NodeStatus  `json:"nodes"`
}

// PoolSummary is a pool in a listing. The fields that [Status] has too mean the same.
// Several pools can have one name, and ID tells them apart.
type PoolSummary struct {
	Pool   string `json:"pool"`
	ID     ID     `json:"id"`
	State  State  `json:"state"`
	Reason string `json:"reason,omitempty"`
	Size   int64  `json:"size"`
	// UsedBytes is what the smallest complete copy takes on its node, with its metadata and
	// snapshots. It is 0 if no node tells, as of a store on a device.
	UsedBytes int64  `json:"used_bytes"`
	Copies    int    `json:"copies"`
	MinCopies int    `json:"min_copies"`
	Holder    string `json:"holder"`
	// Nodes holds the address of each member.
	Nodes []string `json:"nodes"`
	// Witness is the one among Nodes that holds no data, if there is one.
	Witness    string            `json:"witness,omitempty"`
	Assignees  []string          `json:"assignees,omitempty"`
	Properties map[string]string `json:"properties,omitempty"`
}

// NodeState says whether a node has answered.
type NodeState string

// The states of a node.
const (
	NodeUp       NodeState = "up"
	NodeDown     NodeState = "down"     // it is out of reach, or refuses this client
	NodeOutdated NodeState = "outdated" // it is of release 1, which serves pools but does not describe itself
)

// NodeStatus describes a storage node. Only one that is up has figures.
type NodeStatus struct {
	Address string `json:"address"`
	// Aliases are other addresses of the same node.
	Aliases []string  `json:"aliases,omitempty"`
	State   NodeState `json:"state"`
	// Reason says why it has no figures.
	Reason  string `json:"reason,omitempty"`
	Version string `json:"version"`
	Zone    string `json:"zone"`
	// TotalBytes and FreeBytes describe the file system on which it makes new stores. The stores
	// there take UsedBytes, and would take PromisedBytes if they were full.
	TotalBytes    int64 `json:"total_bytes"`
	FreeBytes     int64 `json:"free_bytes"`
	PromisedBytes int64 `json:"promised_bytes"`
	UsedBytes     int64 `json:"used_bytes"`
	// It has a store of each of Pools, and a disk that is set aside for each of Labels.
	Pools     []string `json:"pools"`
	Labels    []string `json:"labels,omitempty"`
	MaxStores int      `json:"max_stores"`
}

// Room returns the bytes that would be free if the node's stores were full. It is
// negative if the node has promised more than it has.
func (n NodeStatus) Room() int64 { return n.FreeBytes - max(n.PromisedBytes-n.UsedBytes, 0) }

// List describes the pools of the named nodes, follows those to their other nodes, and so
// on. It disturbs no gateway. A node that does not answer is listed as down, and is no error.
func (c *Client) List(ctx context.Context, cfg ListConfig) (Listing, error) {
	all := Listing{Pools: []PoolSummary{}}
	err := survey.List(ctx, c.listOf(cfg), func(found survey.Listing) {
		all.Nodes = newNodeStatuses(found.Nodes)
		for _, pool := range found.Pools {
			all.Pools = append(all.Pools, newPoolSummary(pool))
		}
	})
	if err != nil {
		return Listing{}, err
	}
	return all, nil
}

// Nodes describes only the named nodes, in their order and each once.
func (c *Client) Nodes(ctx context.Context, cfg ListConfig) ([]NodeStatus, error) {
	nodes, err := survey.Inventories(ctx, c.listOf(cfg))
	if err != nil {
		return nil, err
	}
	return newNodeStatuses(nodes), nil
}

func (c *Client) listOf(cfg ListConfig) survey.ListConfig {
	return survey.ListConfig{Dialer: c.seats.dialers[0], Timeout: c.cfg.IOTimeout, Members: cfg.Members, Names: cfg.Pools}
}

func newPoolSummary(pool *survey.ListedPool) PoolSummary {
	summary := PoolSummary{Pool: pool.Name, ID: ID(pool.ID), UsedBytes: pool.Used, Nodes: []string{}}
	if pool.Picture == nil {
		summary.State = Waiting
		summary.Reason = strings.TrimPrefix(pool.Err.Error(), "pool "+pool.Name+": ")
		return summary
	}
	s := newStatus(pool.Name, pool.Picture)
	summary.State = s.State
	summary.Reason = s.Reason
	summary.Size = s.Size
	summary.Copies = s.Copies
	summary.MinCopies = s.MinCopies
	summary.Holder = s.Holder
	summary.Assignees = s.Assignees
	summary.Properties = s.Properties
	for _, m := range s.Members {
		summary.Nodes = append(summary.Nodes, m.Address)
		if m.Witness {
			summary.Witness = m.Address
		}
	}
	return summary
}

func newNodeStatuses(nodes []*survey.Inventory) (all []NodeStatus) {
	for _, inv := range nodes {
		all = append(all, newNodeStatus(inv))
	}
	return all
}

func newNodeStatus(inv *survey.Inventory) NodeStatus {
	n := NodeStatus{
		Address: inv.Address, Aliases: inv.Aliases, State: NodeUp, Reason: inv.Problem, Version: inv.Version, Zone: inv.Zone,
		TotalBytes: inv.Total, FreeBytes: inv.Free, PromisedBytes: inv.Promised, UsedBytes: inv.Used,
		Pools: []string{}, MaxStores: inv.MaxStores,
	}
	switch {
	case inv.Err != nil:
		n.State = NodeDown
		n.Reason = inv.Err.Error()
	case inv.Outdated:
		n.State = NodeOutdated
		n.Reason = "it runs release 1, which does not tell its pools or its space; upgrade rmr-stord there"
	}
	for _, store := range inv.Stores {
		if store.IsLabel() {
			n.Labels = append(n.Labels, store.Name)
		} else {
			n.Pools = append(n.Pools, store.Name)
		}
	}
	return n
}
