package main

import (
	"fmt"

	urfave "github.com/urfave/cli/v2"

	"github.com/rmr-nbd/rmr/internal/cli"
	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/internal/gateway/device"
	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

func deleteCommand() *urfave.Command {
	return &urfave.Command{
		Name: "delete", Usage: "destroy a pool that is not being served", ArgsUsage: "POOL",
		Flags: poolFlags(
			&urfave.BoolFlag{Name: "force", Usage: "although it is assigned to a host, or some members cannot be reached; their stores stay", DisableDefaultText: true},
			cli.YesFlag(),
		),
		Action: poolAction(deletePool),
	}
}

func deletePool(c *urfave.Context, pool string) error {
	r, err := findGateway(c, pool)
	if err == nil && r.Status.Standby {
		return fmt.Errorf("pool %s has a standby on this host, process %d; stop that gateway first, and then the holder", pool, r.Status.Gateway.PID)
	}
	if err == nil && !r.Status.Ended() {
		return fmt.Errorf("pool %s is being served by process %d on this host; stop that gateway first", pool, r.Status.Gateway.PID)
	}
	return withMembers(c, pool, func(client *gateway.Client, members [][]rtrs.Addr) error {
		if err := checkNoDevice(c, client, pool, members); err != nil {
			return err
		}
		if err := cli.Confirm(c, "this destroys pool "+pool+" and its data on every member"); err != nil {
			return err
		}
		if err := client.Delete(c.Context, pool, members, c.Bool("force")); err != nil {
			return err
		}
		say(c, "pool %s: deleted", pool)
		return nil
	})
}

// checkNoDevice refuses a pool that has a device on this host, or whose snapshot has.
func checkNoDevice(c *urfave.Context, client *gateway.Client, pool string, members [][]rtrs.Addr) error {
	isNamesake := func(id rmr.ID) bool {
		s, err := client.Survey(c.Context, pool, members)
		return err == nil && s.ID != (rmr.ID{}) && s.ID != id
	}
	if d, _ := device.Find(pool); d != nil && !isNamesake(d.PoolID) {
		return fmt.Errorf("pool %s is still attached as %s; run `rmr-nbd detach %[1]s` first", pool, d.Path())
	}
	snapshots, _ := device.Snapshots(pool)
	for _, s := range snapshots {
		if !isNamesake(s.PoolID) {
			return fmt.Errorf("pool %s: snapshot %s is still attached as %s; run `%s` first", pool, s.Name, s.Path(), s.DetachCommand())
		}
	}
	return nil
}
