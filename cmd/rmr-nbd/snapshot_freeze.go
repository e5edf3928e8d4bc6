package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	urfave "github.com/urfave/cli/v2"

	"github.com/rmr-nbd/rmr/internal/control"
	"github.com/rmr-nbd/rmr/internal/freeze"
	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/internal/gateway/device"
)

const (
	guardCommandName = "guard-freeze"
	// discardPatience is how long a command waits for the deletion of a snapshot that was not frozen.
	discardPatience = 15 * time.Second
)

func guardCommand() *urfave.Command {
	return &urfave.Command{Name: guardCommandName, Hidden: true, Action: func(*urfave.Context) error { return freeze.Guard() }}
}

// takeFrozen takes a snapshot while the file system of --freeze is frozen, and keeps none otherwise.
// It prints nothing meanwhile, since its output may go to that file system.
func takeFrozen(c *urfave.Context, r gateway.Remote, name string) error {
	pool := r.Status.Pool
	mount, err := freeze.Open(c.String("freeze"))
	if err != nil {
		return fmt.Errorf("pool %s: %w", pool, err)
	}
	defer mount.Close()
	if err := checkOnPool(c, r.Status, mount); err != nil {
		return err
	}
	if _, err := gateway.PrepareSnapshot.Call(c.Context, r.Socket, name, nil); err != nil {
		return err
	}

	frozen, err := mount.Freeze(c.Context, c.Duration("freeze-timeout"), "snapshot", guardCommandName)
	if err != nil {
		return fmt.Errorf("pool %s: %w; no snapshot was taken", pool, err)
	}
	ctx, cancel := context.WithDeadline(c.Context, frozen.Deadline)
	defer cancel()
	_, takeErr := gateway.CreateFrozenSnapshot.Call(ctx, r.Socket, gateway.FrozenSnapshot{Name: name, Deadline: frozen.Deadline}, nil)
	gaveUp := ctx.Err()
	thawErr := frozen.Thaw()

	if frozen.SharesGroup && os.Getenv("INVOCATION_ID") != "" {
		warnOf(c, pool, "/sys/fs/cgroup cannot be written, so killing this unit during a freeze would leave "+mount.Path+" frozen")
	}
	switch {
	case takeErr == nil && thawErr == nil:
		return nil
	case takeErr == nil:
		return discard(c, r, name, fmt.Errorf("%s did not stay frozen for the snapshot: %w", mount.Path, thawErr))
	case errors.Is(gaveUp, context.DeadlineExceeded):
		takeErr = fmt.Errorf("pool %s: snapshot %s was not taken within --freeze-timeout, and is not kept; see `rmr-nbd status %[1]s`", pool, name)
	case gaveUp != nil:
		takeErr = fmt.Errorf("pool %s: interrupted; snapshot %s is not kept", pool, name)
	case errors.Is(takeErr, control.ErrWentAway):
		takeErr = fmt.Errorf("pool %s: %w; once it is back, delete snapshot %s if that is listed", pool, takeErr, name)
	}
	if errors.Is(thawErr, freeze.ErrExpired) {
		return takeErr
	}
	return errors.Join(takeErr, thawErr)
}

// discard deletes a snapshot that would pass for a frozen one.
func discard(c *urfave.Context, r gateway.Remote, name string, why error) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(c.Context), discardPatience)
	defer cancel()
	pool := r.Status.Pool
	if _, err := gateway.DeleteSnapshot.Call(ctx, r.Socket, name, nil); err != nil {
		return fmt.Errorf("pool %s: %w; snapshot %s could not be deleted (%w), so do not use it, and run `rmr-nbd snapshot delete %[1]s %[3]s`", pool, why, name, err)
	}
	return fmt.Errorf("pool %s: %w; snapshot %s is not kept", pool, why, name)
}

// checkOnPool refuses a file system that plainly is not on the pool, and warns if it cannot tell.
func checkOnPool(c *urfave.Context, s gateway.Status, mount *freeze.Mount) error {
	unsure := "cannot tell whether " + mount.Path + " is on this pool"
	disks, err := mount.Disks()
	if err != nil {
		warnOf(c, s.Pool, unsure+": "+err.Error())
		return nil //nolint:nilerr // Freezing another file system does no harm, so doubt is only a warning.
	}
	hasSockets := len(s.Gateway.Listen) > 0
	// nbd-client, or a loop device on a file of nbdfuse, may lead to the pool's socket.
	mayUseSocket := func(disk string) bool {
		return hasSockets && (strings.HasPrefix(disk, "loop") || strings.HasPrefix(disk, "nbd") && !device.IsOurs("/dev/"+disk))
	}
	isPoolDevice := func(disk string) bool { return "/dev/"+disk == s.Gateway.Device }
	switch {
	case slices.ContainsFunc(disks, isPoolDevice):
		return nil
	case slices.ContainsFunc(disks, mayUseSocket):
		warnOf(c, s.Pool, unsure+", since another program has attached "+strings.Join(disks, ", "))
		return nil
	}
	return fmt.Errorf("pool %s: %s is not on this pool, but on %s; give the mount point of the pool's file system",
		s.Pool, mount.Path, cmp.Or(strings.Join(disks, ", "), "no block device"))
}
