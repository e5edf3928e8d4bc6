package main

import (
	"cmp"

	urfave "github.com/urfave/cli/v2"

	"github.com/rmr-nbd/rmr/internal/cli"
	"github.com/rmr-nbd/rmr/internal/config"
	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/internal/gateway/settings"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

func setCommand() *urfave.Command {
	return &urfave.Command{
		Name: "set", Usage: "change a pool's settings", ArgsUsage: "POOL",
		Description: "The pool keeps --min-copies, --max-iops, --max-bandwidth, --sync-rate,\n" +
			"--sync-depth, --snapshot-space and --snapshot-full.\n" +
			"--path-policy and --max-reconnects last until the gateway stops.",
		Flags: poolFlags(
			&urfave.StringFlag{Name: "min-copies", Usage: "write only while `W` members are up"},
			&urfave.StringFlag{Name: "max-iops", Usage: "limit the clients to `N` operations each second; 0 lifts the limit"},
			&urfave.StringFlag{Name: "max-bandwidth", Usage: "limit their reads and writes to `SIZE` each second; 0 lifts the limit"},
			&urfave.StringFlag{Name: "sync-rate", Usage: "limit resync to `SIZE` each second; 0 lifts the limit"},
			&urfave.StringFlag{Name: "sync-depth", Usage: "fetch `N` chunks at once, at most 32; 0 is the default"},
			&urfave.StringFlag{Name: "snapshot-space", Usage: "let the snapshots use up to `SIZE`; 0 is the default, a quarter of the pool"},
			&urfave.StringFlag{Name: "snapshot-full", Usage: "what gives way when that runs out, by `POLICY`: drop-oldest or fail-writes"},
			policyFlag(), reconnectsFlag(), ignoredYes(),
		),
		Action: poolAction(set),
	}
}

func set(c *urfave.Context, pool string) error {
	var copies, depth, reconnects settings.Count
	var rate, space config.Size
	var full rmr.SnapshotPolicy
	var policy settings.Policy
	err := cmp.Or(
		cli.OverrideText(c, "min-copies", &copies), cli.OverrideText(c, "sync-rate", &rate), cli.OverrideText(c, "sync-depth", &depth),
		cli.OverrideText(c, "path-policy", &policy), cli.OverrideText(c, "max-reconnects", &reconnects),
		cli.OverrideText(c, "snapshot-space", &space), cli.OverrideText(c, "snapshot-full", &full),
	)
	if err != nil {
		return err
	}
	limits, err := limitsOf(c)
	if err != nil {
		return err
	}
	t := gateway.Tuning{
		MinCopies: ifSet(c, "min-copies", copies.N), SyncRate: ifSet(c, "sync-rate", rate.Bytes), SyncDepth: ifSet(c, "sync-depth", depth.N),
		Policy: ifSet(c, "path-policy", policy.Value), MaxReconnects: ifSet(c, "max-reconnects", reconnects.N),
	}
	snapshots := gateway.SnapshotSettings{Space: ifSet(c, "snapshot-space", space.Bytes), Full: ifSet(c, "snapshot-full", full)}
	step := func(r gateway.Remote) error {
		if err := setLimits(c, r, limits); err != nil {
			return err
		}
		if err := setSnapshots(c, r, snapshots); err != nil {
			return err
		}
		return send(c, gateway.Set, t, "settings changed")(r)
	}
	switch {
	case t == gateway.Tuning{} && snapshots == gateway.SnapshotSettings{} && limits == gateway.LimitSettings{}:
		return cli.Usagef("nothing to set; see '%s --help'", c.Command.HelpName)
	case t.Policy != nil || t.MaxReconnects != nil:
		return withRunning(c, pool, step)
	}
	return withGateway(c, pool, step)
}

// setSnapshots has a call of its own, since a gateway of release 1 would ignore new fields of [gateway.Tuning].
func setSnapshots(c *urfave.Context, r gateway.Remote, settings gateway.SnapshotSettings) error {
	if settings == (gateway.SnapshotSettings{}) {
		return nil
	}
	if _, err := gateway.SetSnapshots.Call(c.Context, r.Socket, settings, nil); err != nil {
		return explainOldGateway(r, "snapshots", err)
	}
	if settings.Space != nil {
		warnOfSpace(c, r)
	}
	return nil
}

func ifSet[T any](c *urfave.Context, flag string, value T) *T {
	if c.IsSet(flag) {
		return &value
	}
	return nil
}
