package nbd

import (
	"time"

	"golang.org/x/sys/unix"
)

const pollInterval = 10 * time.Millisecond

// await polls until done holds. It returns false if the generation dies or stop is closed first.
func (g *generation) await(done func() bool, stop <-chan struct{}) bool {
	tick := time.NewTicker(pollInterval)
	defer tick.Stop()
	for !done() {
		select {
		case <-tick.C:
		case <-g.dead:
			return false
		case <-stop:
			return false
		}
	}
	return g.intact()
}

// awaitQuiet waits until the generation has been quiet for one interval.
func (g *generation) awaitQuiet(stop <-chan struct{}) bool {
	last := int64(-1)
	return g.await(func() bool {
		bytes, ok := g.quiet()
		done := ok && bytes == last
		if last = bytes; !ok {
			last = -1
		}
		return done
	}, stop)
}

// quiet reports whether all that the driver has sent is answered, and how much that is.
func (g *generation) quiet() (bytes int64, ok bool) {
	for i, s := range g.sockets {
		bytes += s.total.Load()
		if !s.caughtUp() {
			return 0, false
		}
		// A parked socket may end in part of a write, which the driver has not counted as sent.
		c, partial := g.conns[i], 0
		if s.parked.Load() && c.in.pace.since.Load() != 0 {
			partial = 1
		}
		c.mu.Lock()
		busy := c.requests > partial
		c.mu.Unlock()
		if busy {
			return 0, false
		}
	}
	return bytes, true
}

// awaitAnswers waits until all that the driver has sent so far is answered, while more may come.
func (g *generation) awaitAnswers(stop <-chan struct{}) bool {
	for i, s := range g.sockets {
		sent := int64(queued(s.ours, unix.SIOCINQ))
		sent += s.total.Load() // second, so that a read in between is not missed
		// The reader reads again only when it has admitted every request in its buffer.
		first := int64(-1)
		admitted := func() bool {
			total := s.total.Load()
			if first < 0 && total >= sent {
				first = total
			}
			return s.caughtUp() || first >= 0 && total > first
		}
		if !g.await(admitted, stop) {
			return false
		}
		c := g.conns[i]
		c.mu.Lock()
		c.mark, c.marked = c.admitted, c.requests
		c.mu.Unlock()
	}
	for _, c := range g.conns {
		answered := func() bool {
			c.mu.Lock()
			defer c.mu.Unlock()
			return c.marked == 0
		}
		if !g.await(answered, stop) {
			return false
		}
	}
	return true
}
