package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	urfave "github.com/urfave/cli/v2"

	"github.com/rmr-nbd/rmr/internal/cli"
	"github.com/rmr-nbd/rmr/internal/config"
	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/internal/gateway/settings"
	"github.com/rmr-nbd/rmr/internal/size"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

// unservedReason is the reason that gets no note, since the pool's row says as much.
const unservedReason = "no gateway is serving it"

func listCommand() *urfave.Command {
	return &urfave.Command{
		Name: "list", Usage: "list pools and nodes, with their space",
		Description: "It asks the nodes given by --member, or else those in the config file and those of the\n" +
			"pools served on this host, and follows their pools to the other nodes.\n" +
			"Exit status: 1 if no node could tell anything.",
		Flags:  poolFlags(cli.JSONFlag()),
		Action: list,
	}
}

func list(c *urfave.Context) error {
	s, pools, err := settings.LoadAll(c)
	if err != nil {
		return err
	}
	if !c.IsSet("member") {
		pools = append(pools, addServed(c, &s)...)
	}
	if len(s.Members) == 0 {
		return cli.Usagef("no node is known: %s lists no member, and no gateway runs on this host; give --member ADDR", settings.File(c))
	}
	clientConfig, members, err := memberConfig(c, "", s)
	if err != nil {
		return err
	}
	clientConfig.QueueDepth = 1 // It moves no data, and each node reserves memory for the queue.
	client, err := gateway.NewClient(clientConfig, 1)
	if err != nil {
		return err
	}
	defer client.Close()
	all, err := client.List(c.Context, rmr.ListConfig{Members: members, Pools: slices.Compact(slices.Sorted(slices.Values(pools)))})
	if err != nil {
		return err
	}
	if c.Bool("json") {
		return errors.Join(cli.PrintJSON(c, all), checkAnswered(all))
	}
	printListing(c.App.Writer, all)
	return checkAnswered(all)
}

// addServed adds the members of the pools that this host serves, and returns the pools' names.
// A gateway that does not answer is left out, since the listing is the nodes' to give.
func addServed(c *urfave.Context, s *settings.Settings) (pools []string) {
	running, _ := gateway.Running()
	for _, pool := range running {
		r, err := gateway.Find(c.Context, pool, rmr.ID{})
		if err != nil {
			continue
		}
		pools = append(pools, pool)
		for _, paths := range r.Status.MemberAddrs() {
			s.Members = append(s.Members, config.Paths{Addrs: paths})
		}
	}
	return pools
}

// checkAnswered keeps a script from taking nodes that cannot tell for nodes without pools.
func checkAnswered(all rmr.Listing) error {
	if len(all.Pools) > 0 || slices.ContainsFunc(all.Nodes, func(n rmr.NodeStatus) bool { return n.State == rmr.NodeUp }) {
		return nil
	}
	return fmt.Errorf("no node has listed its pools; %s: %s", all.Nodes[0].Address, all.Nodes[0].Reason)
}

func printListing(w io.Writer, all rmr.Listing) {
	t := cli.NewTable(w, "  ")
	notes := poolTable(t, all.Pools)
	t.Line("")
	notes = append(notes, nodeTable(t, all.Nodes)...)
	if len(notes) > 0 {
		t.Line("")
	}
	for _, note := range notes {
		t.Row(note)
	}
	t.End()
}

func poolTable(t cli.Table, pools []rmr.PoolSummary) (notes []string) {
	if len(pools) == 0 {
		t.Row("no pool was found")
		return nil
	}
	t.Row("POOL", "STATE", "SIZE", "USED", "COPIES", "HOLDER")
	for _, p := range pools {
		copies := strconv.Itoa(p.Copies)
		if p.Witness != "" {
			copies += "+witness"
		}
		t.Row(p.Pool, listedState(p), knownSize(p.Size), knownSize(p.UsedBytes), copies, cmp.Or(p.Holder, "-"))
		hasNamesake := slices.ContainsFunc(pools, func(other rmr.PoolSummary) bool { return other.Pool == p.Pool && other.ID != p.ID })
		if hasNamesake {
			notes = append(notes, fmt.Sprintf("pool %s: several pools have this name; the one with the id %s is on %s", p.Pool, p.ID, strings.Join(p.Nodes, " ")))
		}
		if p.Reason != "" && p.Reason != unservedReason {
			notes = append(notes, fmt.Sprintf("pool %s: %s", p.Pool, p.Reason))
		}
	}
	return notes
}

// listedState tells a pool that nobody serves from one whose clients wait. In JSON both are waiting.
func listedState(p rmr.PoolSummary) string {
	if strings.HasPrefix(p.Reason, unservedReason) {
		return "unserved"
	}
	return string(p.State)
}

func nodeTable(t cli.Table, nodes []rmr.NodeStatus) (notes []string) {
	t.Row("NODE", "STATE", "ZONE", "POOLS", "TOTAL", "FREE", "PROMISED", "VERSION")
	for _, n := range nodes {
		pools, total, free, promised := "-", "-", "-", "-"
		if n.State == rmr.NodeUp {
			pools = strconv.Itoa(len(n.Pools))
		}
		if n.Reason == "" {
			total, free, promised = size.Format(n.TotalBytes), size.Format(n.FreeBytes), size.Format(n.PromisedBytes)
		} else {
			notes = append(notes, fmt.Sprintf("node %s: %s", n.Address, n.Reason))
		}
		t.Row(n.Address, string(n.State), cmp.Or(n.Zone, "-"), pools, total, free, promised, cmp.Or(n.Version, "-"))
	}
	return notes
}

func knownSize(n int64) string {
	if n == 0 {
		return "-"
	}
	return size.Format(n)
}
