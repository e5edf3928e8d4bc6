package main

import (
	"errors"
	"fmt"

	urfave "github.com/urfave/cli/v2"

	"github.com/rmr-nbd/rmr/internal/cli"
	"github.com/rmr-nbd/rmr/internal/control"
	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

func snapshotRollbackCommand() *urfave.Command {
	return &urfave.Command{
		Name: "rollback", Usage: "make the pool hold what a snapshot holds", ArgsUsage: "POOL NAME",
		Description: "It is refused while a client is attached. All snapshots stay, also newer ones.\n" +
			"A rollback that has begun finishes by itself, also under the next gateway.",
		Flags: poolFlags(cli.YesFlag()), Action: snapshotAction(rollback),
	}
}

func rollback(c *urfave.Context, pool, name string) error {
	confirmed := false
	err := withGateway(c, pool, func(r gateway.Remote) error {
		target, err := fetchSnapshot(c, r, name)
		if err != nil {
			return err
		}
		if err := cli.Confirm(c, rollbackConsequence(pool, target)); err != nil {
			return err
		}
		confirmed = true
		_, err = gateway.Rollback.Call(c.Context, r.Socket, name, nil)
		return err
	})
	if err == nil {
		say(c, "pool %s: rolled back to snapshot %s", pool, name)
		return nil
	}
	cutShort := c.Context.Err() != nil || errors.Is(err, control.ErrWentAway) || control.Is(err, gateway.ErrStopping)
	if !confirmed || !cutShort {
		return err
	}
	return fmt.Errorf("pool %s: the command was cut short: %w\n"+
		"if the rollback has begun it finishes by itself, under this gateway or the next, and all I/O waits until then; "+
		"`rmr-nbd status %[1]s` shows it, and running the command again makes sure", pool, err)
}

func rollbackConsequence(pool string, target rmr.SnapshotInfo) string {
	consequence := fmt.Sprintf("this discards what was written to pool %s since snapshot %s (%s), unless a newer snapshot holds it",
		pool, target.Name, formatCreated(target))
	if target.State == rmr.SnapshotDoubtful {
		consequence += "; the snapshot is older than a recovery, and may hold wrong data"
	}
	return consequence
}
