package gateway

// rmr holds a limited pool's requests back. This file keeps the wait from doing harm: the
// requests get memory of their own, and the kernel's time-out covers the longest wait.

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/rmr-nbd/rmr/internal/control"
	"github.com/rmr-nbd/rmr/pkg/nbd"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

// SetLimits is a call that no gateway of release 1 knows.
const SetLimits = control.Method[LimitSettings, control.None]("limits set")

// LimitSettings changes the limits that are not nil.
type LimitSettings struct {
	IOPS, Bandwidth *int64
}

// Over returns limits with these changes.
func (s LimitSettings) Over(limits rmr.Limits) rmr.Limits {
	if s.IOPS != nil {
		limits.IOPS = *s.IOPS
	}
	if s.Bandwidth != nil {
		limits.Bandwidth = *s.Bandwidth
	}
	return limits
}

// limitKeeper fits a pool's export and device to its limits.
type limitKeeper struct {
	v       *volume
	changed chan struct{}

	changing sync.Mutex // held while the limits or the time-out change
	// timeout is what the device has been given.
	timeout time.Duration
}

func newLimitKeeper(v *volume) *limitKeeper {
	return &limitKeeper{v: v, changed: make(chan struct{}, 1), timeout: v.device.resend}
}

func (k *limitKeeper) notify() { signal(k.changed) }

// start follows the pool's first view, and then every change until ctx ends.
func (k *limitKeeper) start(ctx context.Context) {
	k.fitOrLog(ctx)
	go func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-k.changed:
				k.fitOrLog(ctx)
			}
		}
	}()
}

func (k *limitKeeper) fitOrLog(ctx context.Context) {
	k.changing.Lock()
	defer k.changing.Unlock()
	limits := k.v.pool.Present().Limits()
	k.v.export.get().SetThrottled(limits != rmr.Limits{})
	err := k.fitDevice(ctx, limits)
	if err != nil && ctx.Err() == nil && !errors.Is(err, nbd.ErrClosed) {
		k.v.log.Warn().Err(err).Msg("the device's time-out does not suit the pool's limits, so requests may be repeated")
	}
}

// set gives the device its longer time-out before a lower limit applies.
func (k *limitKeeper) set(ctx context.Context, settings LimitSettings) error {
	if err := k.v.awaitOffered(ctx); err != nil {
		return err
	}
	k.changing.Lock()
	defer k.changing.Unlock()
	defer k.notify() // also after a refusal, to shorten the time-out again
	limits := settings.Over(k.v.pool.Present().Limits())
	if err := limits.Check(); err != nil {
		return err
	}
	if k.timeoutFor(limits) > k.timeout {
		soon, cancel := context.WithTimeout(ctx, commandPatience)
		defer cancel()
		if err := k.fitDevice(soon, limits); err != nil {
			return err
		}
	}
	return k.v.pool.Present().SetLimits(ctx, limits)
}

// fitDevice waives the limits while requests with a shorter time-out are left.
func (k *limitKeeper) fitDevice(ctx context.Context, limits rmr.Limits) error {
	device := k.v.device.served.Load()
	timeout := k.timeoutFor(limits)
	if device == nil || timeout == k.timeout {
		return nil
	}
	if timeout > k.timeout {
		restore := k.v.pool.Present().WaiveLimits()
		defer restore()
	}
	if err := device.SetTimeout(ctx, timeout); err != nil {
		return err
	}
	k.timeout = timeout
	return nil
}

func (k *limitKeeper) timeoutFor(limits rmr.Limits) time.Duration {
	device := k.v.device.served.Load()
	if device == nil {
		return k.v.device.resend
	}
	requests, bytes := device.Backlog()
	return k.v.device.resend + longestWait(limits, int64(requests), bytes)
}

// longestWait is how long the limits take to let a backlog pass.
func longestWait(limits rmr.Limits, requests, bytes int64) time.Duration {
	return max(timeFor(requests, limits.IOPS), timeFor(bytes, limits.Bandwidth))
}

func timeFor(units, rate int64) time.Duration {
	if rate == 0 {
		return 0
	}
	return time.Duration(float64(units) / float64(rate) * float64(time.Second))
}
