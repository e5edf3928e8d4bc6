package main

import (
	"fmt"
	"slices"

	urfave "github.com/urfave/cli/v2"

	"github.com/rmr-nbd/rmr/internal/cli"
	"github.com/rmr-nbd/rmr/internal/control"
	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

func snapshotCommand() *urfave.Command {
	return &urfave.Command{
		Name: "snapshot", Usage: "take, list, attach, roll back to and delete snapshots",
		Subcommands: []*urfave.Command{
			snapshotCreateCommand(),
			{
				Name: "list", Usage: "show the snapshots, oldest first", ArgsUsage: "POOL",
				Flags: poolFlags(cli.JSONFlag()), Action: poolAction(listSnapshots),
			},
			{
				Name: "delete", Usage: "destroy a snapshot, and give its space back", ArgsUsage: "POOL NAME",
				Flags: poolFlags(cli.YesFlag()), Action: snapshotAction(deleteSnapshot),
			},
			snapshotRollbackCommand(), snapshotAbandonCommand(), snapshotAttachCommand(), snapshotDetachCommand(), guardCommand(),
		},
	}
}

// snapshotAction checks the arguments POOL NAME.
func snapshotAction(action func(c *urfave.Context, pool, name string) error) urfave.ActionFunc {
	return poolAction(func(c *urfave.Context, pool string) error {
		name := c.Args().Get(1)
		if err := rmr.CheckSnapshotName(name); err != nil {
			return cli.Exit(cli.ExitUsage, err)
		}
		return action(c, pool, name)
	})
}

func fetchSnapshots(c *urfave.Context, r gateway.Remote) ([]rmr.SnapshotInfo, error) {
	list, err := gateway.ListSnapshots.Call(c.Context, r.Socket, control.None{}, nil)
	return list, explainOldGateway(r, "snapshots", err)
}

func fetchSnapshot(c *urfave.Context, r gateway.Remote, name string) (rmr.SnapshotInfo, error) {
	list, err := fetchSnapshots(c, r)
	if err != nil {
		return rmr.SnapshotInfo{}, err
	}
	i := slices.IndexFunc(list, func(s rmr.SnapshotInfo) bool { return s.Name == name })
	if i < 0 {
		return rmr.SnapshotInfo{}, fmt.Errorf("pool %s: %w: %s; `rmr-nbd snapshot list %[1]s` shows those that it has", r.Status.Pool, rmr.ErrNoSnapshot, name)
	}
	return list[i], nil
}

func deleteSnapshot(c *urfave.Context, pool, name string) error {
	return withGateway(c, pool, func(r gateway.Remote) error {
		if _, err := fetchSnapshot(c, r, name); err != nil {
			return err
		}
		if err := cli.Confirm(c, fmt.Sprintf("this destroys snapshot %s of pool %s", name, pool)); err != nil {
			return err
		}
		return send(c, gateway.DeleteSnapshot, name, "snapshot "+name+" is deleted")(r)
	})
}
