package main

import (
	urfave "github.com/urfave/cli/v2"

	"github.com/rmr-nbd/rmr/internal/gateway"
)

func syncCommand() *urfave.Command {
	command := func(name, usage string, pause bool, done string) *urfave.Command {
		return &urfave.Command{
			Name: name, Usage: usage, ArgsUsage: "POOL", Flags: poolFlags(ignoredYes()),
			Action: poolAction(func(c *urfave.Context, pool string) error {
				return withGateway(c, pool, send(c, gateway.PauseSync, pause, done))
			}),
		}
	}
	return &urfave.Command{
		Name: "sync", Usage: "pause or resume resync",
		Subcommands: []*urfave.Command{
			command("pause", "stop fetching in the background", true, "resync paused"),
			command("resume", "go on fetching", false, "resync resumed"),
		},
	}
}
