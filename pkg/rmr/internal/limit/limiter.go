// Package limit holds a pool's requests back, so that its clients get no more than the
// pool's limits. It knows nothing of where the limits are kept, or of what lies below it.
//
// Requests pass in the order in which they came, so those that overlap keep theirs. A flush
// passes at once: it covers only writes that have been acknowledged, and none of those is here.
package limit

import (
	"sync/atomic"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/datapath"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// shortestSleep lets requests pass in batches under a high limit.
const shortestSleep = time.Millisecond

// Layer takes the requests that pass. Submit must not block, and may call Done.
type Layer interface {
	Submit(*datapath.Request, *sched.Batch)
}

// Limiter keeps one pool to its limits. Its methods are safe for concurrent use.
type Limiter struct {
	rt    sched.Runtime
	below Layer
	// engaged says that requests must take the lock: there is a limit, or some still wait.
	engaged atomic.Bool

	mon        sched.Monitor
	limits     wire.Limits
	waivers    int
	ops, bytes meter

	waiting queue
	// The oldest has been paid for, and may pass when it is due.
	paid bool
	due  time.Time
	// releasing says that somebody passes the waiting requests on. It does so without
	// the lock, so even when none waits, a new request must not go ahead of it.
	releasing bool

	// Of the requests that were ever queued, so many have passed, and so many have been looked at by countDelayed.
	passed, counted uint64
	delayed         uint64 // since the last reset
}

// New returns a limiter without limits.
func New(rt sched.Runtime, below Layer) *Limiter {
	l := &Limiter{rt: rt, below: below}
	l.mon.Init(rt)
	return l
}

// Submit passes a request on, now or later. It never blocks.
func (l *Limiter) Submit(r *datapath.Request, b *sched.Batch) {
	if !l.engaged.Load() || r.Op == datapath.Flush || r.Op == datapath.Extent {
		l.below.Submit(r, b)
		return
	}
	l.mon.Lock()
	defer l.mon.Unlock()
	l.waiting.push(r)
	if !l.releasing {
		l.startRelease(b)
	}
	if l.paid {
		l.countDelayed()
	}
}

// startRelease passes the only request on if it may, and leaves all else to a goroutine.
func (l *Limiter) startRelease(b *sched.Batch) {
	l.releasing = true
	admitted := l.admit(l.waiting.oldest(), l.rt.Now())
	if admitted {
		l.passOldest(b)
	}
	if l.waiting.empty() {
		l.endRelease()
		return
	}
	l.rt.Go(l.release)
}

func (l *Limiter) endRelease() {
	l.releasing = false
	l.engage()
}

// countDelayed follows the finding that the oldest request must wait, and with it all the others.
func (l *Limiter) countDelayed() {
	l.delayed += l.waiting.pushed - max(l.counted, l.passed)
	l.counted = l.waiting.pushed
}

// admit pays for the oldest request, once, and reports whether it may pass.
// A zeroing or a trim has no data, and so costs no bandwidth.
func (l *Limiter) admit(r *datapath.Request, now time.Time) bool {
	if l.waivers > 0 {
		return true
	}
	if !l.paid {
		l.due = later(l.ops.spend(now, 1), l.bytes.spend(now, int64(len(r.Data))))
	}
	l.paid = l.due.After(now)
	return !l.paid
}

// release runs for as long as requests wait.
func (l *Limiter) release() {
	l.mon.Lock()
	defer l.mon.Unlock()
	var b sched.Batch
	for !l.waiting.empty() {
		now := l.rt.Now()
		admitted := l.admit(l.waiting.oldest(), now)
		if admitted {
			l.passOldest(&b)
			continue
		}
		l.countDelayed()
		l.flush(&b)
		l.mon.Within(max(l.due.Sub(now), shortestSleep), func() bool { return !l.paid })
	}
	l.endRelease()
	l.flush(&b)
}

func (l *Limiter) passOldest(b *sched.Batch) {
	r := l.waiting.pop()
	l.mon.Unlock()
	l.below.Submit(r, b)
	l.mon.Lock()
	l.passed++
	if l.waivers > 0 {
		l.mon.Broadcast()
	}
}

func (l *Limiter) flush(b *sched.Batch) {
	l.mon.Unlock()
	defer l.mon.Lock()
	b.Flush()
}

func (l *Limiter) engage() { l.engaged.Store(!l.limits.IsZero() || l.releasing) }

// Set changes the limits, also for the requests that wait, and reports whether they differ from
// the last. It calls nobody, so the caller may hold a lock.
func (l *Limiter) Set(limits wire.Limits) (changed bool) {
	l.mon.Lock()
	defer l.mon.Unlock()
	if limits == l.limits {
		return false
	}
	l.limits = limits
	l.startOver()
	return true
}

// startOver fills the buckets, and has the oldest request looked at again.
func (l *Limiter) startOver() {
	l.ops = newMeter(l.limits.IOPS)
	l.bytes = newMeter(l.limits.Bandwidth)
	l.paid = false
	l.engage()
	l.mon.Broadcast()
}

// Waive lets all requests pass until restore is called, which must be at most once.
func (l *Limiter) Waive() (restore func()) {
	l.mon.Lock()
	defer l.mon.Unlock()
	l.waivers++
	l.startOver()
	return func() {
		l.mon.Lock()
		defer l.mon.Unlock()
		l.waivers--
	}
}

// Close waives the limits for good, and returns when the requests that waited have passed.
func (l *Limiter) Close() {
	l.Waive()
	l.mon.Lock()
	defer l.mon.Unlock()
	last := l.waiting.pushed
	l.mon.Until(func() bool { return l.passed >= last })
}

// State returns the limits, and how many requests have had to wait.
func (l *Limiter) State() (limits wire.Limits, delayed uint64) {
	l.mon.Lock()
	defer l.mon.Unlock()
	return l.limits, l.delayed
}

// ResetStats zeroes the count of requests that have had to wait.
func (l *Limiter) ResetStats() {
	l.mon.Lock()
	defer l.mon.Unlock()
	l.delayed = 0
}
