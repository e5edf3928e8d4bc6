package nbd

// A request is admitted before its payload is read or allocated, and released when
// its reply has left. In between it counts against its connection's limits and,
// beyond a small reserve, against the budget that all connections share. A
// connection that cannot admit its next request stops reading, which slows the client.

import (
	"slices"
	"sync"
	"time"
)

// connReserve is what a connection may have in flight without asking the
// server's budget, so that small requests go on whatever other clients hold.
const connReserve = 128 << 10

// admit waits until the limits allow a request with a payload of size bytes.
// It returns nil if the connection stops first.
func (c *conn) admit(size int) *Command {
	cost := minBuffer << class(size)
	a := c.export.account()
	if cmd, _ := c.tryAdmit(a, cost, false); cmd != nil {
		return cmd
	}
	c.batch.Flush()
	s := c.export.server
	defer a.budget.leaveQueue(c)
	var tick <-chan time.Time
	for {
		cmd, short := c.tryAdmit(a, cost, true)
		if cmd != nil {
			return cmd
		}
		if c.stopping.Load() {
			return nil
		}
		if short && tick == nil {
			tick = c.stallTimer()
		}
		select {
		case <-c.wake:
		case <-tick:
			tick = nil
			s.dropStalled(c.export.rivals(a))
		}
		c.abortIfLost()
	}
}

func (s *Server) stallCheck() time.Duration { return max(s.limits.Stall/4, time.Millisecond) }

func (c *conn) stallTimer() <-chan time.Time {
	d := c.export.server.stallCheck()
	if c.timer == nil {
		c.timer = time.NewTimer(d)
	} else {
		c.timer.Reset(d)
	}
	return c.timer.C
}

// tryAdmit reports as short that it is the server's memory that is lacking.
// With willWait, a refusal is followed by a wake-up.
func (c *conn) tryAdmit(a *account, cost int, willWait bool) (cmd *Command, short bool) {
	if c.stopping.Load() {
		return nil, false
	}
	s := c.export.server
	c.mu.Lock()
	defer c.mu.Unlock()
	c.waiting = willWait
	if c.requests >= s.limits.Requests {
		return nil, false
	}
	// A request that is larger than the limit goes alone.
	if c.requests > 0 && c.bytes+cost > s.limits.ConnBytes {
		return nil, false
	}
	var charged *account
	if c.bytes+cost > connReserve {
		if !a.take(c, cost, willWait) {
			return nil, true
		}
		charged = a
	}
	c.waiting = false
	c.requests++
	c.held++
	c.bytes += cost
	if last := len(c.free) - 1; last >= 0 {
		cmd = c.free[last]
		c.free = c.free[:last]
	} else {
		cmd = c.export.newCommand()
		cmd.conn = c
	}
	c.admitted++
	cmd.pending = true
	cmd.number = c.admitted
	cmd.cost = cost
	cmd.charged = charged
	return cmd, false
}

// SetThrottled says whether the device holds requests back on purpose. While it does, they
// count against a budget of their own, as large as one connection's, and get no memory from
// its [Allocator]. So they take nothing that the other exports need.
func (e *Export) SetThrottled(throttled bool) { e.throttled.Store(throttled) }

func (e *Export) account() *account {
	if e.throttled.Load() {
		return &e.own
	}
	return &e.shared
}

// rivals returns the export whose clients share the budget of an account, or nil if all do.
func (e *Export) rivals(a *account) *Export {
	if a == &e.own {
		return e
	}
	return nil
}

// SetBlocked says whether the device can complete no request for now, as when its storage is away.
// The blocked exports of a server share a budget of their own, and take their requests in flight there.
func (e *Export) SetBlocked(blocked bool) { e.shared.setBlocked(blocked) }

// overdraft is how many times its limit a budget may lend in all. Exports that become blocked one after
// another each bring up to the limit along.
const overdraft = 4

// budget shares bytes in flight, first come first served. The accounts that are blocked and those
// that are not are two sides, each with the whole limit and its own turns.
type budget struct {
	mu      sync.Mutex
	limit   int
	used    int
	blocked int // the part of used that blocked accounts have
	waiters []waiter
}

type waiter struct {
	conn    *conn
	account *account
}

// account is what one export has of a budget.
type account struct {
	budget *budget
	// Guarded by the budget.
	charged int
	blocked bool
}

func (a *account) take(c *conn, n int, queue bool) bool {
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	first := b.first(a.blocked)
	turn := first == nil || first == c
	fits := b.usedBy(a.blocked)+n <= b.limit && (b.used+n)/overdraft <= b.limit
	// One export's device may hold everything for minutes; the others must still move.
	exportHasNothing := a.charged == 0
	if (turn && fits) || exportHasNothing {
		a.charge(n)
		return true
	}
	if queue && !slices.Contains(b.waiters, waiter{c, a}) {
		b.waiters = append(b.waiters, waiter{c, a})
	}
	return false
}

// charge also takes a negative n.
func (a *account) charge(n int) {
	a.charged += n
	a.budget.used += n
	if a.blocked {
		a.budget.blocked += n
	}
}

func (b *budget) usedBy(blocked bool) int {
	if blocked {
		return b.blocked
	}
	return b.used - b.blocked
}

// first returns whose turn it is on one side, or nil.
func (b *budget) first(blocked bool) *conn {
	for _, w := range b.waiters {
		if w.account.blocked == blocked {
			return w.conn
		}
	}
	return nil
}

func (b *budget) wakeFirst() {
	for _, blocked := range [...]bool{false, true} {
		if c := b.first(blocked); c != nil {
			c.signal()
		}
	}
}

func (a *account) setBlocked(blocked bool) {
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	charged := a.charged
	a.charge(-charged)
	a.blocked = blocked
	a.charge(charged)
	b.wakeFirst()
}

// leaveQueue takes c out of the queue, if it is there.
func (b *budget) leaveQueue(c *conn) {
	b.mu.Lock()
	defer b.mu.Unlock()
	i := slices.IndexFunc(b.waiters, func(w waiter) bool { return w.conn == c })
	if i < 0 {
		return
	}
	b.waiters = slices.Delete(b.waiters, i, i+1)
	b.wakeFirst()
}

// give returns n bytes. It wakes the first waiters and, if the export now has
// nothing, that export's waiters, who need not wait for their turn.
func (a *account) give(n int) {
	if n == 0 {
		return
	}
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	a.charge(-n)
	b.wakeFirst()
	if a.charged > 0 {
		return
	}
	for _, w := range b.waiters {
		if w.account == a {
			w.conn.signal()
		}
	}
}
