package main

import (
	urfave "github.com/urfave/cli/v2"

	"github.com/rmr-nbd/rmr/internal/control"
	"github.com/rmr-nbd/rmr/internal/gateway"
)

func statsCommand() *urfave.Command {
	return &urfave.Command{
		Name: "stats", Usage: "reset a gateway's statistics",
		Subcommands: []*urfave.Command{{
			Name: "reset", Usage: "set the counters of a pool and its paths to zero", ArgsUsage: "POOL",
			Flags: poolFlags(ignoredYes()),
			Action: poolAction(func(c *urfave.Context, pool string) error {
				return withRunning(c, pool, send(c, gateway.ResetStats, control.None{}, "statistics reset"))
			}),
		}},
	}
}
