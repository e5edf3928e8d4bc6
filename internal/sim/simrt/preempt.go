package simrt

// A real goroutine can lose its processor at any unlock, and others then see the
// state that it has left half done. A simulated one may give way there only if it
// holds no other lock, since whoever wanted that lock would block the one real
// thread for good. No goroutine that has given way holds a lock, so any lock that
// is held is the running goroutine's.

import (
	"slices"
	"sync"
	"time"
)

// maxPause is long enough for messages and disks to overtake a preempted goroutine.
const maxPause = time.Millisecond

type preempter struct {
	locks []*sync.Mutex // of all condition variables
	count int
}

func (p *preempter) watch(l sync.Locker) {
	if mu, ok := l.(*sync.Mutex); ok && !slices.Contains(p.locks, mu) {
		p.locks = append(p.locks, mu)
	}
}

func (p *preempter) anyHeld() bool {
	for _, mu := range p.locks {
		free := mu.TryLock()
		if !free {
			return true
		}
		mu.Unlock()
	}
	return false
}

// Preemptions returns how often a goroutine has given way at an unlock.
func (r *Runtime) Preemptions() int { return r.preempter.count }

// Uninterrupted runs f, which gives way at no unlock. A checker uses it to look
// at several things at one moment.
func (r *Runtime) Uninterrupted(f func()) {
	if t := r.current; t != nil {
		t.uninterrupted++
		defer func() { t.uninterrupted-- }()
	}
	f()
}

func (r *Runtime) preempt() {
	t := r.current // nil in a timer's callback, which cannot give way
	if r.Preemption == 0 || t == nil || t.uninterrupted > 0 {
		return
	}
	roll := float64(r.order.Uint64()>>11) / (1 << 53)
	if roll >= r.Preemption || r.preempter.anyHeld() {
		return
	}
	r.preempter.count++
	r.Sleep(r.drawPause())
}

// drawPause returns 0 half of the time, which only lets ready goroutines go first.
func (r *Runtime) drawPause() time.Duration {
	bits := r.order.Uint64()
	if bits&1 == 0 {
		return 0
	}
	return time.Duration((bits >> 1) % uint64(maxPause))
}
