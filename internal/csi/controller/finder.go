package controller

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rmr-nbd/rmr/internal/csi"
	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// finder asks the storage nodes what they have. It disturbs no gateway. Its errors have codes.
type finder struct {
	client *gateway.Client
	nodes  [][]rtrs.Addr
}

// searchResult is all that the nodes have of one name.
type searchResult struct {
	nodes []rmr.NodeStatus
	// pools has more than one if a node was down while a creation was given up, or an administrator has used the name.
	pools []volume
	// strays are stores that show no pool: they were never finished, or are not usable.
	strays []stray
}

type stray struct {
	node []rtrs.Addr
	err  error
}

// inventory describes each node.
func (f finder) inventory(ctx context.Context) ([]rmr.NodeStatus, error) {
	nodes, err := f.client.Nodes(ctx, rmr.ListConfig{Members: f.nodes})
	return nodes, unavailable(err)
}

// list describes the pools of the nodes that answer, by name. It fails if none does.
func (f finder) list(ctx context.Context) (pools []volume, err error) {
	listing, err := f.client.List(ctx, rmr.ListConfig{Members: f.nodes})
	if err != nil {
		return nil, unavailable(err)
	}
	if down := downAmong(listing.Nodes); len(down) == len(listing.Nodes) {
		return nil, status.Errorf(codes.Unavailable, "no storage node answers: %s", strings.Join(down, "; "))
	}
	for _, p := range listing.Pools {
		pools = append(pools, listed(p))
	}
	return pools, nil
}

// find returns a pool that the driver has made, in whatever state. It says NotFound only if every node has answered.
func (f finder) find(ctx context.Context, id csi.VolumeID) (volume, error) {
	seen, err := f.search(ctx, id.Pool)
	if err != nil {
		return volume{}, err
	}
	for _, v := range seen.pools {
		if v.ID == id.ID && v.state() == "" {
			return volume{}, status.Errorf(codes.NotFound, "there is no volume %s: that pool was not made by this driver", id)
		}
		if v.ID == id.ID {
			return v, nil
		}
	}
	doubts := downAmong(seen.nodes)
	for _, s := range seen.strays {
		doubts = append(doubts, s.err.Error())
	}
	if len(doubts) > 0 {
		return volume{}, status.Errorf(codes.Unavailable, "volume %s may be on a node that cannot tell: %s; bring that back, or take it off the controller's members",
			id, strings.Join(doubts, "; "))
	}
	return volume{}, status.Errorf(codes.NotFound, "there is no volume %s on any storage node", id)
}

// findReady is find for a call that has nothing to do with a volume that is unfinished or deleted.
func (f finder) findReady(ctx context.Context, volumeID string) (volume, error) {
	id, err := csi.ParseVolumeID(volumeID)
	if err != nil {
		return volume{}, err
	}
	v, err := f.find(ctx, id)
	if err != nil {
		return volume{}, err
	}
	return v, v.checkReady()
}

// search looks for a name on all nodes.
func (f finder) search(ctx context.Context, name string) (seen searchResult, err error) {
	seen.nodes, err = f.inventory(ctx)
	if err != nil {
		return searchResult{}, err
	}
	storing := f.storing(ctx, name, seen.nodes)
	if len(storing) == 0 {
		return seen, nil
	}
	if v, err := f.survey(ctx, name, storing); err == nil && v.isOnAllItsNodes() {
		seen.pools = []volume{v}
		return seen, nil
	}
	seen.pools, seen.strays, err = f.tellApart(ctx, name, storing)
	return seen, unavailable(err)
}

// storing returns the nodes that may have a store of a name. A node does not list one that it cannot open, and tells of that only when asked.
func (f finder) storing(ctx context.Context, name string, nodes []rmr.NodeStatus) [][]rtrs.Addr {
	var listing, others [][]rtrs.Addr
	for _, n := range nodes {
		switch {
		case slices.Contains(n.Pools, name):
			listing = append(listing, pathsOf(n.Address))
		case n.State == rmr.NodeUp:
			others = append(others, pathsOf(n.Address))
		}
	}
	if len(others) == 0 {
		return listing
	}
	if _, err := f.survey(ctx, name, others); errors.Is(err, rmr.ErrNoPool) {
		return listing
	}
	return append(listing, others...)
}

func (f finder) survey(ctx context.Context, name string, nodes [][]rtrs.Addr) (volume, error) {
	s, err := f.client.Survey(ctx, name, nodes)
	return volume{Status: s, nodes: nodes}, err
}

func (v volume) isOnAllItsNodes() bool {
	for _, node := range v.nodes {
		isThere := func(m rmr.MemberStatus) bool {
			return m.Address == rtrs.FormatPaths(node) && m.State == rmr.MemberNormal
		}
		if !slices.ContainsFunc(v.Members, isThere) {
			return false
		}
	}
	return true
}

// tellApart asks each node which pool its store belongs to, and then each pool's nodes together.
func (f finder) tellApart(ctx context.Context, name string, storing [][]rtrs.Addr) (pools []volume, strays []stray, err error) {
	for _, node := range storing {
		v, err := f.survey(ctx, name, [][]rtrs.Addr{node})
		known := slices.IndexFunc(pools, func(other volume) bool { return other.ID == v.ID })
		switch {
		case errors.Is(err, rmr.ErrNoPool): // It has none after all.
		case err != nil:
			strays = append(strays, stray{node, err})
		case known < 0:
			pools = append(pools, v)
		default:
			pools[known].nodes = append(pools[known].nodes, node)
		}
	}
	for i, first := range pools {
		pools[i], err = f.survey(ctx, name, first.nodes)
		if err != nil {
			return nil, nil, err
		}
	}
	return pools, strays, nil
}

// listed returns a pool of a listing, of which the summary is all that is known.
func listed(p rmr.PoolSummary) volume {
	v := volume{Status: rmr.Status{Pool: p.Pool, ID: p.ID, Size: p.Size, Holder: p.Holder, Assignees: p.Assignees, Properties: p.Properties}}
	for _, address := range p.Nodes {
		v.nodes = append(v.nodes, pathsOf(address))
	}
	return v
}

// downAmong says of each node that is down why. One of release 1 does not count, since it cannot have a volume.
func downAmong(nodes []rmr.NodeStatus) (causes []string) {
	for _, n := range nodes {
		if n.State == rmr.NodeDown {
			causes = append(causes, fmt.Sprintf("%s: %s", n.Address, n.Reason))
		}
	}
	return causes
}

// pathsOf takes an address that rmr has formatted, and so is valid.
func pathsOf(address string) []rtrs.Addr {
	paths, _ := rtrs.ParsePaths(address)
	return paths
}

// forOtherHosts returns the paths of nodes without their sources, which are the controller's own addresses.
func forOtherHosts(nodes ...[]rtrs.Addr) (bare [][]rtrs.Addr) {
	for _, node := range nodes {
		var paths []rtrs.Addr
		for _, path := range node {
			path.Source = ""
			if !slices.Contains(paths, path) {
				paths = append(paths, path)
			}
		}
		bare = append(bare, paths)
	}
	return bare
}
