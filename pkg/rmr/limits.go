package rmr

import (
	"context"
	"fmt"
	"sync"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

const (
	highestIOPS = 10_000_000
	// Below lowestBandwidth one request of a file system would take seconds, and a unit has probably been forgotten.
	lowestBandwidth  = 64 << 10
	highestBandwidth = 1 << 40
)

// Limits bound what all clients of a pool get together. Zero is no limit. What they have
// left unused in the last tenth of a second, they can have at once.
//
// A read or write counts as one operation and with its bytes, and a zeroing or trim as one
// operation. Flushes, extents, the reading of snapshots and the pool's own traffic do not count.
type Limits struct {
	IOPS      int64 // operations a second, at most 10 million
	Bandwidth int64 // bytes a second, from 64 KiB to 1 TiB
}

// Check says why a pool cannot have these limits.
func (l Limits) Check() error {
	if l.IOPS < 0 || l.IOPS > highestIOPS {
		return fmt.Errorf("a limit of %d IOPS: use 1 to %d, or 0 for no limit", l.IOPS, highestIOPS)
	}
	if l.Bandwidth != 0 && (l.Bandwidth < lowestBandwidth || l.Bandwidth > highestBandwidth) {
		return fmt.Errorf("a limit of %d bytes a second: use 64K to 1T, or 0 for no limit", l.Bandwidth)
	}
	return nil
}

// SetLimits stores the limits in the pool, and applies them at once. While it has any, daemons of
// release 1 refuse the pool. So it fails if a member in reach is of that release.
func (p *Pool) SetLimits(ctx context.Context, limits Limits) error {
	if err := limits.Check(); err != nil {
		return p.errorf("%w", err)
	}
	return p.control.Settings.SetLimits(ctx, wire.Limits(limits))
}

// Limits returns the pool's limits. They are zero until it has served, and once it has ended.
func (p *Pool) Limits() Limits {
	limits, _ := p.limiter.State()
	return Limits(limits)
}

// WaiveLimits lets requests pass at full speed until restore is called, also those that are waiting.
// It is for whoever must drain the pool's clients, as before a stop. Close does so itself.
func (p *Pool) WaiveLimits() (restore func()) { return sync.OnceFunc(p.limiter.Waive()) }

// followLimits returns what the controller calls with the limits of each view.
func (p *Pool) followLimits(onChange func()) func(wire.Limits) {
	return func(limits wire.Limits) {
		changed := p.limiter.Set(limits)
		if changed && onChange != nil {
			onChange()
		}
	}
}
