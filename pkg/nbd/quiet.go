package nbd

// A hand-over and a resize must know that the driver has no request left whose timer
// could kill a socket. The driver does not say so. It is inferred here, from the bytes
// that wait in the sockets and the requests that the connections have not yet released.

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
	const notQuiet = -1
	last := int64(notQuiet)
	return g.await(func() bool {
		bytes, ok := g.quiet()
		if !ok {
			last = notQuiet
			return false
		}
		unchanged := bytes == last
		last = bytes
		return unchanged
	}, stop)
}

// quiet reports whether all that the driver has sent is answered, and how much that is.
func (g *generation) quiet() (bytes int64, ok bool) {
	for i, s := range g.sockets {
		bytes += s.total.Load()
		if !s.caughtUp() {
			return 0, false
		}
		c := g.conns[i]
		c.mu.Lock()
		busy := c.requests > 0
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
			readAgain := first >= 0 && total > first
			return readAgain || s.caughtUp()
		}
		if !g.await(admitted, stop) {
			return false
		}
		c := g.conns[i]
		c.mu.Lock()
		c.mark = c.admitted
		c.marked = c.requests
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
