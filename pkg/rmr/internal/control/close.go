package control

import (
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/knockout"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/link"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/plan"
)

// Close finishes the requests that it can, flushes, and lets go of the members. It
// returns an error if acknowledged writes are left unflushed. Later calls wait for the first.
func (c *Controller) Close() error {
	p := c.pool
	p.Tasks.Lock()
	first := !p.closing
	p.closing = true
	successor := p.successor
	p.Tasks.Unlock()
	if first {
		c.close(successor)
	}
	p.Tasks.Lock()
	defer p.Tasks.Unlock()
	p.Tasks.Until(func() bool { return c.closed })
	return c.closeErr
}

func (c *Controller) close(successor uint64) {
	p := c.pool
	closed := p.Errorf("%w", ErrClosed)
	if successor != 0 {
		closed = p.Errorf("%w", ErrHandedOver)
	}
	c.Data.BeginClose(closed)
	err := p.Tasks.Do(c.windDown)

	p.Tasks.Lock()
	defer p.Tasks.Unlock()
	if successor != 0 && err != nil {
		closed = p.Errorf("%w: it could not be flushed for a hand-over: %s", plan.ErrDataLost, p.whyWaiting())
	}
	if knockout.Off(knockout.HandOverIsDirected) {
		successor = 0
	}
	c.views.end(closed)
	p.Tasks.Unlocked(c.Data.AwaitEnd)
	p.Tasks.Join()
	p.Calls.ReleaseTo(successor, p.Nodes.All()...)
	p.Tasks.Unlocked(p.Close)
	c.closeErr = err
	c.closed = true
	p.Tasks.Broadcast()
}

// windDown tries to leave the members with nothing in doubt.
func (c *Controller) windDown() error {
	p := c.pool
	if !p.served || p.Tasks.Stopped() || p.successor != 0 && knockout.Off(knockout.HandOverFlushes) {
		return nil
	}
	c.flushAndSettle()
	if c.Data.State().Unflushed {
		return p.Errorf("closed without a last flush: %s", p.whyWaiting())
	}
	return nil
}

func (c *Controller) flushAndSettle() {
	p := c.pool
	if drained := c.drain(); !drained {
		return
	}
	c.Data.StartLastFlush()
	if drained := c.drain(); !drained {
		return
	}
	// The second round passes on the marks that the first has raised.
	for range 2 {
		p.Tasks.Each(p.view.Active, func(id int) error {
			c.watch.poll(id, true)
			return nil
		})
	}
}

// drain waits for all requests, unless the pool lacks members.
func (c *Controller) drain() (drained bool) {
	p := c.pool
	p.Tasks.Within(link.MaxExtensions*p.Clock.Timeout, func() bool {
		return c.Data.State().Idle || p.Tasks.Stopped() || p.outage.blocked
	})
	return c.Data.State().Idle && p.serving
}
