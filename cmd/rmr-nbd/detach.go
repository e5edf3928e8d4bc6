package main

import (
	"context"
	"fmt"
	"time"

	urfave "github.com/urfave/cli/v2"

	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/internal/gateway/device"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

// releasePatience is how long the gateway gets to notice, and to let go of the pool.
const releasePatience = 15 * time.Second

func detachCommand() *urfave.Command {
	return &urfave.Command{
		Name: "detach", Usage: "flush and remove a pool's /dev/nbdX", ArgsUsage: "POOL",
		Description: "It needs no running gateway. One that has nothing else to serve exits.",
		Flags: poolFlags(
			forceDetachFlag(),
			&urfave.BoolFlag{Name: "orphaned", Usage: "refuse if a gateway serves it", DisableDefaultText: true},
			ignoredYes(),
		),
		Action: poolAction(detach),
	}
}

func forceDetachFlag() urfave.Flag {
	return &urfave.BoolFlag{Name: "force", Usage: "even while it is in use; its users get I/O errors", DisableDefaultText: true}
}

func detach(c *urfave.Context, pool string) error {
	d, err := device.Find(pool)
	if err != nil {
		return err
	}
	if d == nil {
		return fmt.Errorf("pool %s has no device on this host; to stop serving a socket, stop the gateway", pool)
	}
	served := d.Served()
	if served && c.Bool("orphaned") {
		return fmt.Errorf("pool %s: a gateway serves %s; stop that first, or leave out --orphaned", pool, d.Path())
	}
	if err := d.Detach(c.Context, c.Bool("force")); err != nil {
		return fmt.Errorf("pool %s: %w", pool, err)
	}
	if served {
		awaitRelease(c.Context, pool, d.PoolID, func(s gateway.Status) bool { return s.Gateway.Device != "" })
	}
	say(c, "pool %s: detached %s", pool, d.Path())
	snapshots, _ := device.Snapshots(pool)
	for _, s := range snapshots {
		say(c, "%s stays attached, and keeps its gateway running; `%s` removes it", s.LinkPath(), s.DetachCommand())
	}
	return nil
}

// awaitRelease lets the next command, such as delete, find the pool free.
// It waits for as long as the gateway's status is behind.
func awaitRelease(ctx context.Context, pool string, id rmr.ID, isBehind func(gateway.Status) bool) {
	ctx, cancel := context.WithTimeout(ctx, releasePatience)
	defer cancel()
	for ctx.Err() == nil {
		r, err := gateway.Find(ctx, pool, id)
		if err != nil {
			return // The gateway has exited.
		}
		if !isBehind(r.Status) {
			return // It goes on, for a socket or another device.
		}
		time.Sleep(20 * time.Millisecond)
	}
}
