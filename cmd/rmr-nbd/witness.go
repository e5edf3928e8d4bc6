package main

import (
	"slices"

	urfave "github.com/urfave/cli/v2"

	"github.com/rmr-nbd/rmr/internal/cli"
	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

func witnessFlag() urfave.Flag {
	return &urfave.StringSliceFlag{Name: "witness", Usage: "beside two members, let the node at `ADDR` vote and hold no data"}
}

// witnessPaths returns nil without --witness.
func witnessPaths(c *urfave.Context) ([]rtrs.Addr, error) {
	given := c.StringSlice("witness")
	if len(given) == 0 {
		return nil, nil
	}
	if len(given) > 1 {
		return nil, cli.Usagef("a pool has one witness; commas join its paths")
	}
	paths, err := rtrs.ParsePaths(given[0])
	if err != nil {
		return nil, cli.Usagef("--witness: %w", err)
	}
	return paths, nil
}

// withoutWitness lets a config file list the witness among the members, as it should for `serve`.
func withoutWitness(members [][]rtrs.Addr, witness []rtrs.Addr) [][]rtrs.Addr {
	return slices.DeleteFunc(slices.Clone(members), func(paths []rtrs.Addr) bool { return slices.Equal(paths, witness) })
}

// isWitness only chooses words. It says no for a gateway that has not heard from the members yet.
func isWitness(c *urfave.Context, r gateway.Remote, id int) bool {
	s, err := fetchStatus(c, r)
	return err == nil && s.Witness().ID == id
}
