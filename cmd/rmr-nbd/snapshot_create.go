package main

import (
	"time"

	urfave "github.com/urfave/cli/v2"

	"github.com/rmr-nbd/rmr/internal/cli"
	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

func snapshotCreateCommand() *urfave.Command {
	return &urfave.Command{
		Name: "create", Usage: "take a snapshot, while the pool is in use", ArgsUsage: "POOL NAME",
		Description: "The snapshot holds what a power cut would leave, or with --freeze a clean file system.\n" +
			"The first one enlarges the stores, thinly, and release 1 refuses the pool from then on.",
		Flags: poolFlags(
			&urfave.StringFlag{Name: "freeze", Usage: "hold the file system at `MOUNTPOINT` still meanwhile; it is thawed whatever happens", TakesFile: true},
			&urfave.DurationFlag{Name: "freeze-timeout", Value: 30 * time.Second, Usage: "thaw after `TIME` at the latest, and then keep no snapshot"},
			&urfave.IntFlag{Name: "keep", Usage: "call it NAME.auto-TIME, and delete all but the newest `N` that are called so", DefaultText: "delete none"},
			ignoredYes(),
		),
		Action: snapshotAction(createSnapshot),
	}
}

func createSnapshot(c *urfave.Context, pool, name string) error {
	if err := checkCreateFlags(c, name); err != nil {
		return err
	}
	step := func(r gateway.Remote) error { return takeSnapshot(c, r, name) }
	if c.IsSet("keep") {
		step = func(r gateway.Remote) error { return series(name).extend(c, r, c.Int("keep")) }
	}
	if c.IsSet("freeze") {
		return withRunningHere(c, pool, step) // Nothing is mounted without a gateway.
	}
	return withGateway(c, pool, step)
}

func checkCreateFlags(c *urfave.Context, name string) error {
	// A series has one snapshot too many for a moment.
	const maxKeep = rmr.MaxSnapshots - 1
	_, reserved := seriesOf(name)
	switch {
	case reserved:
		return cli.Usagef("snapshot name %q: names that end in %sTIME are reserved for --keep, which deletes such snapshots; choose another", name, seriesMark)
	case c.IsSet("freeze") && c.String("freeze") == "":
		return cli.Usagef("--freeze needs a mount point")
	case c.IsSet("freeze-timeout") && !c.IsSet("freeze"):
		return cli.Usagef("--freeze-timeout needs --freeze")
	case c.Duration("freeze-timeout") <= 0:
		return cli.Usagef("--freeze-timeout must be more than 0")
	case !c.IsSet("keep"):
		return nil
	case c.Int("keep") < 1 || c.Int("keep") > maxKeep:
		return cli.Usagef("--keep must be from 1 to %d", maxKeep)
	}
	if err := rmr.CheckSnapshotName(series(name).nameAt(time.Now())); err != nil {
		return cli.Usagef("with --keep the name is too long: %w", err)
	}
	return nil
}

func takeSnapshot(c *urfave.Context, r gateway.Remote, name string) (err error) {
	if c.IsSet("freeze") {
		err = takeFrozen(c, r, name)
	} else {
		_, err = gateway.CreateSnapshot.Call(c.Context, r.Socket, name, nil)
	}
	if err != nil {
		return explainOldGateway(r, "snapshots", err)
	}
	say(c, "pool %s: snapshot %s is taken", r.Status.Pool, name)
	if r.Status.SnapshotSpace == 0 { // The stores may have just been enlarged.
		warnOfSpace(c, r)
	}
	return nil
}
