package rtrs

import (
	"context"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/transport"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// Permit is the right to send one request without waiting. Pass it to
// [Session.Send] or [Session.Release], once. It outlasts reconnects.
type Permit struct {
	session *Session
	slot    int
	ticket  uint64
}

// permitSlot is the client's side of one of the server's buffers.
type permitSlot struct {
	request  *Request // nil once canceled and detached
	link     *link    // where the answer is due
	seq      uint64
	since    time.Time
	canceled bool
	ticket   uint64 // of the Permit that holds it
}

// permitClass holds the free permits for I/O, or those for control.
type permitClass struct {
	free    []int // a stack, so that a light load keeps to a few warm buffers
	waiting requestQueue
}

func (c *permitClass) fill(from, to int) {
	c.free = make([]int, 0, to-from)
	for slot := to - 1; slot >= from; slot-- {
		c.free = append(c.free, slot)
	}
}

func (c *permitClass) take() (slot int, ok bool) {
	if len(c.free) == 0 {
		return 0, false
	}
	slot, c.free = c.free[len(c.free)-1], c.free[:len(c.free)-1]
	return slot, true
}

// waiter is the outcome of an Acquire that had to queue.
type waiter struct {
	permit Permit
	err    error
}

// TryAcquire returns a permit if the session is up and one is free.
func (s *Session) TryAcquire(control bool) (Permit, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.cause == nil {
		if slot, ok := s.class(control).take(); ok {
			return s.issue(slot), true
		}
	}
	return Permit{}, false
}

// Acquire waits for a permit, in the same queue as [Session.Submit]. It fails
// with [ErrDown] if the session is or goes down.
func (s *Session) Acquire(ctx context.Context, control bool) (Permit, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.cause != nil {
		return Permit{}, s.downErr
	}
	class := s.class(control)
	if slot, ok := class.take(); ok {
		return s.issue(slot), nil
	}
	w := new(waiter)
	place := &Request{waiter: w}
	class.waiting.push(place)
	if err := s.mu.Await(ctx, func() bool { return w.permit.session != nil || w.err != nil }); err != nil {
		class.waiting.remove(place)
		return Permit{}, err
	}
	return w.permit, w.err
}

// Send is [Session.Submit] with a permit in hand. It ignores r.Control.
func (s *Session) Send(p Permit, r *Request, b *sched.Batch) { flushWith(b, s.redeem(p, r)) }

// Release gives back a permit that was not used.
func (s *Session) Release(p Permit) { flushWith(nil, s.redeem(p, nil)) }

func (s *Session) redeem(p Permit, r *Request) transport.Conn {
	s.mu.Lock()
	defer s.mu.Unlock()
	if p.session != s || s.slots[p.slot].ticket != p.ticket {
		panic("rtrs: a permit was used twice, or on another session")
	}
	if r != nil {
		err := s.admit(r)
		if err == nil {
			return s.launch(p.slot, r)
		}
		s.finish(r, err)
	}
	return s.vacate(p.slot)
}

// The methods below need s.mu.

func (s *Session) class(control bool) *permitClass {
	if control {
		return &s.control
	}
	return &s.io
}

func (s *Session) issue(slot int) Permit {
	s.seq++
	s.slots[slot].ticket = s.seq
	return Permit{session: s, slot: slot, ticket: s.seq}
}

// vacate passes a slot to whoever has waited longest, and returns the
// connection to flush, if any.
func (s *Session) vacate(slot int) transport.Conn {
	s.slots[slot] = permitSlot{}
	class := s.class(slot >= s.cfg.QueueDepth)
	switch r := class.waiting.pop(); {
	case r == nil:
		class.free = append(class.free, slot)
	case r.waiter != nil:
		r.waiter.permit = s.issue(slot)
		s.mu.Broadcast()
	default:
		return s.launch(slot, r)
	}
	return nil
}

func (s *Session) failWaiting(class *permitClass) {
	for r := class.waiting.pop(); r != nil; r = class.waiting.pop() {
		if r.waiter != nil {
			r.waiter.err = s.downErr
		} else {
			s.finish(r, s.downErr)
		}
	}
	s.mu.Broadcast()
}
