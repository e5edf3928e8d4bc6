package main

import (
	urfave "github.com/urfave/cli/v2"

	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/internal/size"
)

func growCommand() *urfave.Command {
	return &urfave.Command{
		Name: "grow", Usage: "enlarge a pool", ArgsUsage: "POOL",
		Description: "A device attached by --device takes the new size at once, and other NBD clients\n" +
			"when they next connect. Then grow the file system, as with resize2fs.",
		Flags:  poolFlags(&urfave.StringFlag{Name: "size", Usage: "the new `SIZE` in all (required)"}, ignoredYes()),
		Action: poolAction(grow),
	}
}

func grow(c *urfave.Context, pool string) error {
	bytes, err := poolSize(c)
	if err != nil {
		return err
	}
	return withGateway(c, pool, func(r gateway.Remote) error {
		step := send(c, gateway.Grow, bytes, "its size is now "+size.Format(bytes))
		if err := step(r); err != nil {
			return err
		}
		for _, socket := range r.Status.Gateway.Listen {
			say(c, "a client of %s sees the old size until it reconnects; unmount or stop what uses it, and then reconnect it", socket)
		}
		warnOfSpace(c, r)
		return nil
	})
}
