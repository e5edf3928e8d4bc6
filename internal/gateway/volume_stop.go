package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr"
)

// waitingPatience is how long a stop gives a pool that waits for members.
const waitingPatience = 500 * time.Millisecond

// drainPatience leaves the time to drop a silent member.
func drainPatience(ioTimeout time.Duration) time.Duration {
	return cmp.Or(ioTimeout, 5*time.Second) + 5*time.Second
}

// shutDown drains the clients and lets go of the members. It returns why the volume has ended, which is err unless the pool knows better.
func (v *volume) shutDown(err error) error {
	v.lifecycle.stopping.Store(true)
	v.drain()
	v.snapshotDevices.drain()
	closeErr := v.pool.Close()
	cause := v.pool.Ended(context.Background())
	v.lifecycle.closeErr = closeErr
	v.conns.passOn(v.pool, closeErr, cause)
	switch {
	case Final(cause):
		v.device.fail()
		err = v.advise(cause)
	case !errors.Is(cause, rmr.ErrClosed):
		err = cause
	case closeErr != nil:
		v.log.Warn().Err(closeErr).Msg("stopped without a last flush")
	}
	if err != nil {
		v.log.Error().Err(err).Msg("no longer serving")
	} else {
		v.log.Info().Msg("stopped")
	}
	// A pool that is fenced or has failed stays in view while the process lives.
	if Final(err) {
		v.lifecycle.stopping.Store(false)
	} else {
		v.lifecycle.released.Store(true)
		v.control.Close()
	}
	return v.wrap(err)
}

// advise names the way past another gateway, after the safe one that rmr gives.
// A command that only holds the pool has no such way.
func (v *volume) advise(err error) error {
	if v.config.holdsOnly() || !errors.Is(err, rmr.ErrHeld) {
		return err
	}
	return fmt.Errorf("%w; only if it cannot be stopped, give --takeover, which fails the I/O of its clients", err)
}

// drain answers what clients have sent, for as long as the pool can.
func (v *volume) drain() {
	v.front.leave()
	v.pool.Present().WaiveLimits()
	export := v.export.get()
	if export == nil {
		return
	}
	v.export.leaving.Store(true)
	ctx, cancel := context.WithTimeout(context.Background(), v.patience)
	defer cancel()
	go func() {
		v.awaitStall(ctx)
		cancel()
	}()
	v.conns.suspend(ctx, v.exports())
	var snapshots sync.WaitGroup
	snapshots.Go(func() { v.snapshots.drain(ctx) })
	defer snapshots.Wait()
	if err := export.Remove(ctx); err != nil {
		v.log.Warn().Err(err).Msg("stopped with requests unanswered; the clients must send them again")
	}
}

// awaitStall returns once the pool has waited for members for waitingPatience, or ctx ends.
func (v *volume) awaitStall(ctx context.Context) {
	lastServed := time.Now()
	for ctx.Err() == nil && time.Since(lastServed) < waitingPatience {
		if v.pool.Status().State != rmr.Waiting {
			lastServed = time.Now()
		}
		pause(ctx)
	}
}

// detach removes the volume's devices. The pool's own goes last, so that it stays if another must.
func (v *volume) detach(ctx context.Context, force bool) error {
	detachOwn := func() error { return v.device.detach(ctx, force, v.lifecycle.hasEnded) }
	if !v.lifecycle.opened.Load() {
		return detachOwn()
	}
	return v.snapshotDevices.closeAfterDetaching(ctx, force, detachOwn)
}

// closePool matters only for a volume that was opened and never launched.
func (v *volume) closePool() {
	if v.lifecycle.opened.Load() {
		_ = v.pool.Close()
	}
}

func (v *volume) closeControl() {
	if v.control != nil {
		v.control.Close()
	}
}
