package simrt

import (
	"context"
	"slices"
)

// WithCancel returns a context that may be cancelled while a simulated goroutine
// waits for it in [sched.Monitor.Await]. No other context may be derived from it.
func (r *Runtime) WithCancel() (ctx context.Context, cancel func()) {
	inner, cancelInner := context.WithCancel(context.Background())
	c := &cancelable{Context: inner, rt: r}
	return c, func() {
		cancelInner()
		for _, f := range c.waiting {
			r.Go(*f)
		}
		c.waiting = nil
	}
}

type cancelable struct {
	context.Context
	rt      *Runtime
	waiting []*func()
}

// AfterFunc is [context.AfterFunc] with a simulated goroutine.
func (c *cancelable) AfterFunc(f func()) (stop func() bool) {
	if c.Err() != nil {
		c.rt.Go(f)
		return func() bool { return false }
	}
	c.waiting = append(c.waiting, &f)
	return func() bool {
		i := slices.Index(c.waiting, &f)
		if i < 0 {
			return false
		}
		c.waiting = slices.Delete(c.waiting, i, i+1)
		return true
	}
}
