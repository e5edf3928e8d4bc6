package gateway

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/rmr-nbd/rmr/pkg/nbd"
)

// leavePatience is how long the connection of a client that has just exited gets to end.
const leavePatience = time.Second

// reserve keeps all clients away from the live export until release is called, and tells them
// the reason. Its error wraps [nbd.ErrInUse] if there is one already, or the kernel device.
func (v *volume) reserve(ctx context.Context, reason string) (release func(), err error) {
	if err := v.awaitOffered(ctx); err != nil {
		return nil, err
	}
	return reserveSoon(ctx, v.export.get(), reason)
}

// reservable is an export, or the kernel device that may stay its client.
type reservable interface {
	Reserve(reason string) (release func(), err error)
}

func reserveSoon(ctx context.Context, r reservable, reason string) (release func(), err error) {
	ctx, cancel := context.WithTimeout(ctx, leavePatience)
	defer cancel()
	for {
		release, err = r.Reserve(reason)
		if !errors.Is(err, nbd.ErrInUse) || ctx.Err() != nil {
			return release, err
		}
		pause(ctx)
	}
}

// awaitOffered returns once the pool serves and its exports exist, which they do a moment later.
func (v *volume) awaitOffered(ctx context.Context) error {
	if err := v.awaitServing(ctx); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, commandPatience)
	defer cancel()
	for !v.lifecycle.offered.Load() {
		if ctx.Err() != nil {
			return fmt.Errorf("its gateway is still starting (%w); nothing was changed, so try again", ctx.Err())
		}
		pause(ctx)
	}
	return nil
}
