package sim

import (
	"time"

	"github.com/rmr-nbd/rmr/internal/sim/simdisk"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// A host that stops and goes stands still for stopTime in every stopPeriod.
const (
	stopTime   = 1500 * time.Millisecond
	stopPeriod = 1800 * time.Millisecond
)

// brake makes a host slow without making it fail. The zero value does nothing.
type brake struct {
	lag       time.Duration // of each frame that it is sent
	stopAndGo bool
	// Its disks write data one call at a time, each for writeTime.
	writeTime time.Duration
	disksFree time.Duration // when they have done the writes so far
}

// brakeDelay returns how much later than usual a frame arrives.
func (w *world) brakeDelay(to rtrs.Addr) time.Duration {
	for _, h := range w.hosts {
		if h.name == to.Host {
			return h.brake.frameDelay(w.rt.Elapsed())
		}
	}
	return 0
}

func (b *brake) frameDelay(now time.Duration) time.Duration {
	if b.stopAndGo {
		return max(stopTime-now%stopPeriod, 0)
	}
	return b.lag
}

func (d *disk) awaitBrake(op simdisk.Op, off int64) {
	b := &d.host.brake
	if b.writeTime == 0 || op != simdisk.OpWrite || off < dataOffset {
		return
	}
	if table := d.layout().table; table != 0 && off >= table {
		return // with a tiny cache, the table would make a member with checksums the slow one
	}
	now := d.w.rt.Elapsed()
	b.disksFree = max(b.disksFree, now) + b.writeTime
	d.w.rt.Sleep(b.disksFree - now)
}

func (h *host) braked() bool { return h.brake != brake{} }
