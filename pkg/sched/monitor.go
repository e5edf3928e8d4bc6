package sched

import (
	"context"
	"sync"
	"time"
)

// Monitor is a mutex with a condition whose waits can time out.
type Monitor struct {
	sync.Mutex
	rt        Runtime
	cond      Cond
	preempter preempter // nil on the real runtime
}

// preempter is the optional method of a [Cond] that [Monitor.Unlock] calls.
type preempter interface {
	Unlocked()
}

// Init must be called before any other method.
func (m *Monitor) Init(rt Runtime) {
	m.rt = rt
	m.cond = rt.NewCond(&m.Mutex)
	m.preempter, _ = m.cond.(preempter)
}

// Unlock releases the lock. If the runtime's [Cond] has a method Unlocked(), it
// then calls that, so that a simulator can run other goroutines at this point.
func (m *Monitor) Unlock() {
	m.Mutex.Unlock()
	if m.preempter != nil {
		m.preempter.Unlocked()
	}
}

// Broadcast makes all waiters look at their conditions again.
func (m *Monitor) Broadcast() { m.cond.Broadcast() }

// Until waits until ready is true. The caller holds the lock.
func (m *Monitor) Until(ready func() bool) {
	for !ready() {
		m.cond.Wait()
	}
}

// Within waits for at most d, and reports whether ready became true.
// The caller holds the lock.
func (m *Monitor) Within(d time.Duration, ready func() bool) bool {
	if ready() {
		return true
	}
	late := false
	t := m.rt.AfterFunc(d, func() {
		m.Lock()
		late = true
		m.Broadcast()
		m.Unlock()
	})
	defer t.Stop()
	for !late {
		m.cond.Wait()
		if ready() {
			return true
		}
	}
	return false
}

// Await waits until ready is true or ctx ends. The caller holds the lock.
func (m *Monitor) Await(ctx context.Context, ready func() bool) error {
	if ctx.Done() != nil {
		stop := afterEnd(ctx, func() {
			m.Lock()
			m.Broadcast()
			m.Unlock()
		})
		defer stop()
	}
	for !ready() {
		if err := ctx.Err(); err != nil {
			return err
		}
		m.cond.Wait()
	}
	return nil
}

// scheduler is a context that runs functions itself when it ends.
type scheduler interface {
	AfterFunc(f func()) (stop func() bool)
}

// afterEnd is [context.AfterFunc], except that a context with an AfterFunc method
// chooses the goroutine too. A simulator's must, since no real one may call into it.
func afterEnd(ctx context.Context, f func()) (stop func() bool) {
	if own, ok := ctx.(scheduler); ok {
		return own.AfterFunc(f)
	}
	return context.AfterFunc(ctx, f)
}
