package simrt

import (
	"sync"

	"github.com/rmr-nbd/rmr/pkg/sched"
)

// NewCond returns a condition variable whose waiters wake in a random order.
func (r *Runtime) NewCond(l sync.Locker) sched.Cond {
	r.preempter.watch(l)
	return &cond{rt: r, l: l, maker: r.current}
}

type cond struct {
	rt      *Runtime
	l       sync.Locker
	waiters []step

	maker  *task
	shared bool // another goroutine than its maker has unlocked it
}

func (c *cond) Wait() {
	t := c.rt.caller()
	c.waiters = append(c.waiters, step{task: t})
	t.uninterrupted++ // l may be a monitor, and a waiter must not also sleep
	c.l.Unlock()
	t.uninterrupted--
	t.park()
	c.l.Lock()
}

func (c *cond) Broadcast() {
	c.rt.ready = append(c.rt.ready, c.waiters...)
	c.waiters = c.waiters[:0]
}

// Unlocked is called by [sched.Monitor.Unlock]. A monitor that only its maker has
// used is no place to switch: it orders nothing yet, and constructors run under
// plain mutexes.
func (c *cond) Unlocked() {
	if c.rt.current != c.maker {
		c.shared = true
	}
	if c.shared {
		c.rt.preempt()
	}
}
