package sim

// In some schedules the pools go through the storm with limits, which an operator changes
// meanwhile. Afterwards, whichever gateway serves must still have them, and keep to them.

import (
	"context"
	"slices"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr"
)

const (
	// limitBurst is the time for which a pool may save up its allowance.
	limitBurst = 100 * time.Millisecond
	// floodRequests take well over a burst under each limit that is drawn.
	floodRequests  = 80
	leastBandwidth = 256 << 10
)

func (w *world) imposeLimits() {
	if !w.chance(0.1) {
		return
	}
	w.count("schedules with limits")
	for range 2 {
		iops, bandwidth := pick[int64](w, 50, 300), pick[int64](w, leastBandwidth, 1<<20)
		w.plan.limits = append(w.plan.limits, pick(w, rmr.Limits{IOPS: iops}, rmr.Limits{Bandwidth: bandwidth}, rmr.Limits{IOPS: iops, Bandwidth: bandwidth}))
	}
	w.note("limits: %+v", w.plan.limits[0])
	for _, p := range w.pools {
		p.must(p.current.open.SetLimits(context.Background(), w.plan.limits[0]))
	}
	w.plan.faults = append(w.plan.faults, fault{strike: changeLimits})
}

// limitDelay is for how long a limit may hold up a read of the whole pool.
func (w *world) limitDelay() time.Duration {
	if w.plan.limits == nil {
		return 0
	}
	return time.Duration(w.plan.maxSize) * time.Second / leastBandwidth
}

// changeLimits is the fault of an operator who does so.
func changeLimits(p *pool, _ *host) {
	if !p.current.alive() {
		return
	}
	limits := pick(p.w, p.w.plan.limits...)
	p.startOperation(operation{
		name: "limit",
		run:  func(ctx context.Context, open *rmr.Pool) error { return open.SetLimits(ctx, limits) },
		done: func(s rmr.Status) bool { return limitsIn(s) == limits },
	})
}

func limitsIn(s rmr.Status) rmr.Limits { return rmr.Limits{IOPS: s.MaxIOPS, Bandwidth: s.MaxBandwidth} }

func (w *world) checkLimits() {
	if w.plan.limits == nil {
		return
	}
	for _, p := range w.pools {
		p.current.flood()
	}
}

// flood fails the run if the pool has lost its limits, or lets requests through faster.
func (a *attachment) flood() {
	w := a.w
	before := a.status()
	limits := limitsIn(before)
	if !slices.Contains(w.plan.limits, limits) {
		a.fail("the pool has the limits %+v, and was given %+v", limits, w.plan.limits)
		return
	}
	sectors := min(a.sectors(), 24)
	began := w.rt.Elapsed()
	succeeded := a.succeeded
	for range floodRequests {
		a.read(0, sectors)
	}
	a.drain(time.Minute)
	if a.inFlight > 0 {
		a.fail("%w: its limits hold requests back for ever", ErrStuck)
	}
	if a.status().View != before.View {
		return // An operator may have changed them.
	}
	w.count("checks of limits")
	allowed := (w.rt.Elapsed() - began + limitBurst + time.Millisecond).Seconds()
	requests := float64(min(a.succeeded-succeeded, floodRequests)) // A late burst adds requests of other sizes.
	bytes := requests * float64(sectors) * sectorSize
	if exceeds(requests, limits.IOPS, allowed) || exceeds(bytes, limits.Bandwidth, allowed) {
		a.fail("%v requests with %v bytes have passed the limits %+v in %v", requests, bytes, limits, w.rt.Elapsed()-began)
	}
}

func exceeds(units float64, rate int64, seconds float64) bool {
	return rate > 0 && units > float64(rate)*seconds
}
