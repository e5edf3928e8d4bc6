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

func snapshotAbandonCommand() *urfave.Command {
	return &urfave.Command{
		Name: "abandon", Usage: "give up a rollback that is stuck", ArgsUsage: "POOL",
		Description: "It needs a running gateway, in whose status the rollback is stuck.\n" +
			"The pool is left with a mixture of old and new data. All snapshots stay.",
		Flags: poolFlags(cli.YesFlag()), Action: poolAction(abandonRollback),
	}
}

func abandonRollback(c *urfave.Context, pool string) error {
	consequence := "this leaves pool " + pool + " with a mixture of old and new data"
	step := send(c, gateway.AbandonRollback, control.None{}, "the rollback is abandoned; roll back to another snapshot, or check the file system")
	return withRunning(c, pool, confirmed(c, consequence, func(r gateway.Remote) error { return explainOldGateway(r, "snapshots", step(r)) }))
}

func rollback(c *urfave.Context, pool, name string) error {
	asked := false
	err := withGateway(c, pool, func(r gateway.Remote) error {
		target, err := fetchSnapshot(c, r, name)
		if err != nil {
			return err
		}
		if err := cli.Confirm(c, rollbackConsequence(pool, target)); err != nil {
			return err
		}
		asked = true
		_, err = gateway.Rollback.Call(c.Context, r.Socket, name, nil)
		return err
	})
	if err == nil {
		say(c, "pool %s: rolled back to snapshot %s", pool, name)
		return nil
	}
	cutShort := c.Err() != nil || errors.Is(err, control.ErrWentAway) || control.Is(err, gateway.ErrStopping)
	if !asked || !cutShort {
		return err
	}
	return fmt.Errorf("pool %s: the command was cut short: %w\n"+
		"if the rollback has begun it finishes by itself, and all I/O waits until then; "+
		"check with `rmr-nbd status %[1]s`, or run the command again", pool, err)
}

func rollbackConsequence(pool string, target rmr.SnapshotInfo) string {
	consequence := fmt.Sprintf("this discards what was written to pool %s since snapshot %s (%s), unless a newer snapshot holds it",
		pool, target.Name, formatCreated(target))
	if target.State == rmr.SnapshotDoubtful {
		consequence += "; the snapshot is doubtful: it is older than a recovery, and may hold wrong data"
	}
	return consequence
}
