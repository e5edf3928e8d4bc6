package main

import (
	"fmt"
	"slices"

	urfave "github.com/urfave/cli/v2"

	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/internal/gateway/device"
)

func snapshotAttachCommand() *urfave.Command {
	return &urfave.Command{
		Name: "attach", Usage: "make a snapshot the read-only device /dev/rmr/POOL@NAME", ArgsUsage: "POOL NAME",
		Description: "The pool's running gateway serves it, and the next one resumes it.\n" +
			"Mount a snapshot that was taken with --freeze with -o ro, or XFS with -o ro,norecovery,nouuid.\n" +
			"Any other has a journal to replay, so copy it to a file and mount that.",
		Flags: poolFlags(ignoredYes()), Action: snapshotAction(attachSnapshot),
	}
}

func snapshotDetachCommand() *urfave.Command {
	return &urfave.Command{
		Name: "detach", Usage: "remove a snapshot's device", ArgsUsage: "POOL NAME",
		Description: "It needs no running gateway.",
		Flags:       poolFlags(forceDetachFlag(), ignoredYes()), Action: snapshotAction(detachSnapshot),
	}
}

func attachSnapshot(c *urfave.Context, pool, name string) error {
	return withRunningHere(c, pool, func(r gateway.Remote) error {
		attached, err := gateway.AttachSnapshot.Call(c.Context, r.Socket, name, nil)
		if err != nil {
			return explainOldGateway(r, "snapshots", err)
		}
		say(c, "pool %s: snapshot %s is attached as %s", pool, name, describeAttached(pool, attached))
		return nil
	})
}

func describeAttached(pool string, a gateway.AttachedSnapshot) string {
	return device.SnapshotID{Pool: pool, Name: a.Name}.LinkPath() + " (" + a.Device + ")"
}

func detachSnapshot(c *urfave.Context, pool, name string) error {
	d, err := device.FindSnapshot(pool, name)
	if err != nil {
		return err
	}
	if d == nil {
		return fmt.Errorf("pool %s: snapshot %s has no device on this host", pool, name)
	}
	served := d.Served()
	if err := d.Detach(c.Context, c.Bool("force")); err != nil {
		return fmt.Errorf("pool %s: snapshot %s: %w", pool, name, err)
	}
	if served {
		awaitRelease(c.Context, pool, d.PoolID, func(s gateway.Status) bool {
			return slices.Contains(s.Gateway.Snapshots, gateway.AttachedSnapshot{Name: name, Device: d.Path()}) || isAboutToExit(s)
		})
	}
	say(c, "pool %s: snapshot %s: detached %s", pool, name, d.Path())
	return nil
}

// isAboutToExit reports whether a gateway that has served is left with nothing to serve.
func isAboutToExit(s gateway.Status) bool {
	g := s.Gateway
	idle := g.Device == "" && len(g.Listen) == 0 && len(g.Snapshots) == 0
	return idle && (s.Serving() || s.Reason == gateway.ErrStopping.Error())
}
