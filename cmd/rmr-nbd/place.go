package main

import (
	urfave "github.com/urfave/cli/v2"

	"github.com/rmr-nbd/rmr/internal/cli"
	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/internal/placement"
	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

func copiesFlag() urfave.Flag {
	return &urfave.IntFlag{
		Name: "copies", Usage: "use only `N` of the given nodes: those with the most room, in different zones", DefaultText: "all of them",
	}
}

// place returns the nodes on which create makes the pool.
func place(c *urfave.Context, client *gateway.Client, config rmr.CreateConfig, given [][]rtrs.Addr) (placement.Choice, error) {
	copies := c.Int("copies")
	switch {
	case !c.IsSet("copies"):
		return placement.Choice{Members: given}, nil
	case copies < 1 || copies > maxMembers:
		return placement.Choice{}, cli.Usagef("--copies must be from 1 to %d", maxMembers)
	case copies > len(given):
		return placement.Choice{}, cli.Usagef("--copies %d needs as many nodes, not %d; give each with its own --member", copies, len(given))
	case copies == len(given):
		return placement.Choice{Members: given}, nil
	}
	nodes, err := client.Nodes(c.Context, rmr.ListConfig{Members: given, Pools: []string{config.Name}})
	if err != nil {
		return placement.Choice{}, err
	}
	return placement.Request{Pool: config.Name, Size: config.Size, Copies: copies}.Choose(nodes)
}
