package main

import (
	"fmt"

	urfave "github.com/urfave/cli/v2"

	"github.com/rmr-nbd/rmr/internal/cli"
	"github.com/rmr-nbd/rmr/internal/control"
	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/internal/size"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

func upgradeCommand() *urfave.Command {
	return &urfave.Command{
		Name: "upgrade", Usage: "give checksums to a pool that has none", ArgsUsage: "POOL",
		Description: "The pool serves meanwhile. The members compare their copies, mend those that differ\n" +
			"from the majority, and sum them. Release 1 cannot open the stores afterwards.\n" +
			"If it is cut short, run it again, and it goes on from there.",
		Flags: poolFlags(cli.YesFlag()),
		Action: poolAction(func(c *urfave.Context, pool string) error {
			return withGateway(c, pool, func(r gateway.Remote) error { return upgrade(c, r) })
		}),
	}
}

func upgrade(c *urfave.Context, r gateway.Remote) error {
	pool := r.Status.Pool
	needed, err := gateway.CheckUpgrade.Call(c.Context, r.Socket, control.None{}, nil)
	if err != nil {
		return explainOldGateway(r, "checksums", err)
	}
	if !needed {
		say(c, "pool %s: every member has checksums already; there is nothing to do", pool)
		return nil
	}
	consequence := fmt.Sprintf("this gives pool %s checksums, and cannot be undone: release 1 cannot open its stores afterwards", pool)
	if err := cli.Confirm(c, consequence); err != nil {
		return err
	}

	progress := cli.NewProgress(c.App.ErrWriter, "upgrade "+pool)
	result, err := gateway.Upgrade.Call(c.Context, r.Socket, control.None{}, progress.Set)
	progress.Close()
	if err != nil {
		return err
	}
	printDifferences(c, result, latestStatus(c, r).Size, false)
	if result.Unrepaired > 0 {
		return upgradeVerdict(c, pool, result)
	}
	say(c, "pool %s: upgraded; every member has checksums", pool)
	return nil
}

func upgradeVerdict(c *urfave.Context, pool string, r rmr.ScrubResult) error {
	return fmt.Errorf("pool %s: upgraded, but the copies still differ in %s, which get no checksums until they are overwritten; "+
		"restore that data, or choose a copy with: rmr-nbd scrub %[1]s --repair --trust ID%[3]s", pool, size.Format(r.Unrepaired), reachFlags(c))
}
