package datapath

// These are the calls with which the controller steers the path. None of them waits.

import (
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/invariant"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// SetRoute gives the path a committed view. Pieces stop waiting for the members that
// it has dropped. After a suspension it is the first view of an assembly, and the pieces
// that were in flight start again.
func (p *Path) SetRoute(route *Route) {
	p.mon.Lock()
	defer p.unlockForController()
	if p.gate.ended != nil {
		return
	}
	old, next := &p.route.View, &route.View
	invariant.Check(old.ID.Less(next.ID), "views only go forward")
	if p.gate.open {
		joined := next.Active &^ old.Active
		invariant.Check(joined == 0 || p.gate.paused && p.slots.writers == 0, "a member joins only while no write is in flight")
		p.cancelCalls(old.Active &^ next.Active)
	} else {
		p.reopen()
	}
	p.route = *route
	p.members.suspects &= next.Active
	p.members.full &^= next.Complete
	p.reader.forget(wire.Everyone &^ next.Complete)
	for _, s := range p.slots.busy {
		s.owed &= next.Active
	}
	p.advanceAll()
}

func (p *Path) reopen() {
	p.gate.open = true
	p.gate.expired = nil
	p.gate.stalled = p.gate.stalled && len(p.slots.busy) > 0
	p.ledger.flushed = p.ledger.acked // the source has flushed, and the rest will copy it
}

// SetZeroing says whether some member must write the zeros of a range whose space is
// to be given back, or kept.
func (p *Path) SetZeroing(slowPunch, slowZero bool) {
	p.mon.Lock()
	defer p.mon.Unlock()
	p.gate.slowPunch = slowPunch
	p.gate.slowZero = slowZero
}

// Pause keeps new writes from starting, until Resume.
func (p *Path) Pause() {
	p.mon.Lock()
	defer p.mon.Unlock()
	p.gate.paused = true
}

// Resume ends a pause.
func (p *Path) Resume() {
	p.mon.Lock()
	defer p.unlockForController()
	p.gate.paused = false
	p.advanceAll()
}

// Suspend voids every answer, and holds all requests until the next SetRoute. It reports
// whether nothing has finished since the last suspension, so that the client is still in the
// same wait.
func (p *Path) Suspend() (stillStalled bool) {
	p.mon.Lock()
	defer p.mon.Unlock()
	stillStalled = p.gate.stalled
	p.suspend()
	return stillStalled
}

func (p *Path) suspend() {
	p.gate.open = false
	p.gate.stalled = len(p.slots.busy) > 0
	p.members.suspects = 0
	for _, s := range p.slots.busy {
		s.void = true
	}
	p.cancelCalls(wire.Everyone)
}

// Expire fails the requests of a suspended path, and all that come before the next SetRoute.
func (p *Path) Expire(err error) {
	p.mon.Lock()
	defer p.unlockForController()
	invariant.Check(!p.gate.open, "only a suspended path gives up on its requests")
	p.gate.expired = err
	p.failAll(err)
}

// BeginClose lets the requests that have come finish, and fails new ones with err.
func (p *Path) BeginClose(err error) {
	p.mon.Lock()
	defer p.mon.Unlock()
	p.gate.closing = err
}

// StartLastFlush starts a flush although the path is closing. Unflushed tells how it went.
func (p *Path) StartLastFlush() {
	p.mon.Lock()
	defer p.unlockForController()
	p.enqueue(&Request{Op: Flush, Done: func(error, *sched.Batch) {}}, nil)
}

// End fails all requests from now on.
func (p *Path) End(err error) {
	p.mon.Lock()
	defer p.unlockForController()
	p.end(err)
}

func (p *Path) end(err error) {
	if p.gate.ended != nil {
		return
	}
	p.gate.ended = err
	p.suspend()
	p.failAll(err)
	p.notify()
}

// failAll fails the requests of a suspended path. Slots with calls outstanding follow as
// those come back.
func (p *Path) failAll(err error) {
	for !p.queue.empty() {
		r := p.queue.takeOldest()
		r.err = err
		p.release(r)
	}
	p.advanceAll()
}

// AwaitEnd waits, after End, until every request has finished.
func (p *Path) AwaitEnd() {
	p.mon.Lock()
	defer p.mon.Unlock()
	p.mon.Until(func() bool { return len(p.slots.busy) == 0 && p.outbox.couriers == 0 })
}

// State is a reading of the path.
type State struct {
	Idle      bool // it has no request
	Writing   bool // a write is in flight
	Unflushed bool // an acknowledged write is not durable yet
	// AckedUpTo is the number up to which all writes have ended.
	AckedUpTo uint64
	Retries   uint64
}

// State reads the path.
func (p *Path) State() State {
	p.mon.Lock()
	defer p.mon.Unlock()
	return State{
		Idle:      p.queue.empty() && len(p.slots.busy) == 0,
		Writing:   p.slots.writers > 0,
		Unflushed: p.ledger.acked > p.ledger.flushed,
		AckedUpTo: p.slots.ackedUpTo(p.ledger.last),
		Retries:   p.ledger.retries,
	}
}

// ResetStats zeroes the count of retries.
func (p *Path) ResetStats() {
	p.mon.Lock()
	defer p.mon.Unlock()
	p.ledger.retries = 0
}
