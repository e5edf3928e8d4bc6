package main

import (
	"fmt"
	"slices"

	urfave "github.com/urfave/cli/v2"

	"github.com/rmr-nbd/rmr/internal/cli"
	"github.com/rmr-nbd/rmr/internal/doctor"
	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

func copiesFlag() urfave.Flag {
	return &urfave.IntFlag{
		Name: "copies", Usage: "use only `N` of the given nodes: those with the most room, in different zones", DefaultText: "all of them",
	}
}

// place returns the nodes on which create makes the pool.
func place(c *urfave.Context, client *gateway.Client, config rmr.CreateConfig, given [][]rtrs.Addr) (members [][]rtrs.Addr, err error) {
	copies := c.Int("copies")
	switch {
	case !c.IsSet("copies"):
		return given, nil
	case copies < 1 || copies > maxMembers:
		return nil, cli.Usagef("--copies must be from 1 to %d", maxMembers)
	case copies > len(given):
		return nil, cli.Usagef("--copies %d needs as many nodes, not %d; give each with its own --member", copies, len(given))
	case copies == len(given):
		return given, nil
	}
	nodes, err := client.Nodes(c.Context, rmr.ListConfig{Members: given, Pools: []string{config.Name}})
	if err != nil {
		return nil, err
	}
	placement := rmr.Placement{Pool: config.Name, Size: config.Size, Copies: copies}
	chosen, err := placement.Choose(nodes)
	if err != nil {
		return nil, err
	}
	warn(c, config.Name, judgePlacement(placement, nodes, chosen))
	for _, n := range chosen {
		paths, err := rtrs.ParsePaths(n.Address)
		if err != nil {
			return nil, err
		}
		members = append(members, paths)
	}
	return members, nil
}

// judgePlacement warns of each node that could not be considered, and of copies that share a zone.
func judgePlacement(placement rmr.Placement, nodes, chosen []rmr.NodeStatus) (findings []doctor.Finding) {
	for _, n := range nodes {
		if err := placement.Check(n); err != nil {
			findings = append(findings, doctor.Finding{Subject: "a node is passed over", Text: err.Error(), Cure: "the choice is among the others"})
		}
	}
	for i, n := range chosen {
		first := slices.IndexFunc(chosen, func(other rmr.NodeStatus) bool { return other.Zone == n.Zone })
		if n.Zone != "" && first < i {
			findings = append(findings, doctor.Finding{
				Subject: "zone " + n.Zone,
				Text:    fmt.Sprintf("both %s and %s are in it, and may fail together", chosen[first].Address, n.Address),
				Cure:    "to avoid that, name nodes of more zones",
			})
		}
	}
	return findings
}
