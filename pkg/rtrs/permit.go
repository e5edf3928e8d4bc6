package rtrs

import (
	"context"

	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/transport"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// Permit is the right to send one request without waiting. Pass it to
// [Session.Send] or [Session.Release], once. It outlasts reconnects.
type Permit struct {
	session *Session
	slot    int
	serial  uint64
}

// permitPool holds the free slots, and those who wait for one.
type permitPool struct {
	ioDepth     int // the slots below it are for I/O, the others for control
	io, control permitClass
}

func newPermitPool(cfg *SessionConfig) permitPool {
	return permitPool{
		ioDepth: cfg.QueueDepth,
		io:      newPermitClass(0, cfg.QueueDepth, cfg.Shares, cfg.ShareReserve),
		control: newPermitClass(cfg.QueueDepth, cfg.ControlDepth, 1, cfg.ControlDepth),
	}
}

func (p *permitPool) class(control bool) *permitClass {
	if control {
		return &p.control
	}
	return &p.io
}

func (p *permitPool) classOf(slot int) *permitClass { return p.class(slot >= p.ioDepth) }

// withdraw takes r out of its queue, and reports whether it was in one.
func (p *permitPool) withdraw(r *Request) bool {
	removed := p.io.withdraw(r)
	if removed {
		return true
	}
	return p.control.withdraw(r)
}

// waiter is the outcome of an Acquire that had to queue.
type waiter struct {
	permit Permit
	err    error
}

func (w *waiter) done() bool { return w.permit.session != nil || w.err != nil }

// TryAcquire returns a permit if the session is up and one is free.
func (s *Session) TryAcquire(control bool) (Permit, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	class := s.permits.class(control)
	if !s.up() || !class.mayTake(0) {
		return Permit{}, false
	}
	return s.issue(class.take(0)), true
}

// Acquire waits for a permit, in the same queue as [Session.Submit]. It fails
// with [ErrDown] if the session is or goes down.
func (s *Session) Acquire(ctx context.Context, control bool) (Permit, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.up() {
		return Permit{}, s.downErr
	}
	class := s.permits.class(control)
	if class.mayTake(0) {
		return s.issue(class.take(0)), nil
	}
	w := new(waiter)
	place := &Request{waiter: w}
	class.wait(0, place)
	if err := s.mu.Await(ctx, w.done); err != nil {
		class.withdraw(place)
		return Permit{}, err
	}
	return w.permit, w.err
}

// Send is [Session.Submit] with a permit in hand. It ignores r.Control and r.Share.
func (s *Session) Send(p Permit, r *Request, b *sched.Batch) {
	out := s.spend(p, r)
	flushWith(b, out)
}

// Release gives back a permit that was not used.
func (s *Session) Release(p Permit) {
	out := s.spend(p, nil)
	flushWith(nil, out)
}

// Held returns how many I/O permits a share holds, with those of canceled requests that the server has not answered.
func (s *Session) Held(share int) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	if share < 0 || share >= len(s.permits.io.shares) {
		return 0
	}
	return s.permits.io.shares[share].held
}

// spend uses up a permit on r, or on nothing if r is nil. It returns the
// connection to flush, if any.
func (s *Session) spend(p Permit, r *Request) transport.Conn {
	s.mu.Lock()
	defer s.mu.Unlock()
	if p.session != s || s.slots[p.slot].serial != p.serial {
		panic("rtrs: a permit was used twice, or on another session")
	}
	if r == nil {
		return s.freeSlot(p.slot)
	}
	if err := s.check(r); err != nil {
		s.completer.add(r, err)
		return s.freeSlot(p.slot)
	}
	return s.start(p.slot, r)
}

// The methods below need s.mu.

func (s *Session) issue(slot int) Permit {
	serial := s.nextSeq()
	s.slots[slot].serial = serial
	return Permit{session: s, slot: slot, serial: serial}
}

// freeSlot passes a slot to the request whose turn it is, and returns the
// connection to flush, if any. Nobody waits while the session is down.
func (s *Session) freeSlot(slot int) transport.Conn {
	s.slots[slot] = clientSlot{}
	class := s.permits.classOf(slot)
	class.put(slot)
	r, slot := class.serveNext()
	if r == nil {
		return nil
	}
	if r.waiter != nil {
		r.waiter.permit = s.issue(slot)
		s.mu.Broadcast()
		return nil
	}
	return s.start(slot, r)
}

func (s *Session) failWaiting(class *permitClass) {
	for class.hasWaiting() {
		r := class.pop(0)
		if r.waiter != nil {
			r.waiter.err = s.downErr
		} else {
			s.completer.add(r, s.downErr)
		}
	}
	s.mu.Broadcast()
}
