package datapath

import (
	"syscall"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// These bound the bytes being zeroed at once, so that other requests find the disks free.
const (
	maxFastZeroing = 2 * wire.MaxZero
	maxSlowZeroing = 8 << 20
	slowZeroPiece  = 2 << 20
)

// obstacle is what keeps the next piece of a request from starting.
type obstacle int

const (
	noObstacle obstacle = iota
	mustWait
	zeroingsFull // the zeroings in flight have their share
)

// dispatch starts as many pieces as can start.
func (p *Path) dispatch(b *sched.Batch) {
	if !p.gate.open {
		return
	}
	q := &p.queue
	p.startFrom(&q.setAside, b)
	for {
		stop := p.startFrom(&q.waiting, b)
		if stop != zeroingsFull || q.setAside.len == maxSetAside {
			return
		}
		q.setAside.push(q.waiting.pop())
	}
}

// startFrom starts the pieces of a list's requests, until it is empty or one cannot start.
func (p *Path) startFrom(l *list, b *sched.Batch) obstacle {
	for l.head != nil {
		r := l.head
		if r.err == nil && r.sent == 0 {
			r.err = p.check(r)
		}
		if p.hasNothingToSend(r) {
			p.dequeue(l)
			continue
		}
		piece := p.nextPiece(r)
		if l == &p.queue.waiting && r.Op.zeroes() && p.queue.setAside.len > 0 {
			return zeroingsFull // zeroings keep their order, or a slow one could wait for ever
		}
		if stop := p.obstacleTo(r, piece); stop != noObstacle {
			return stop
		}
		if l == &p.queue.waiting && p.queue.overlapsSetAside(piece) {
			return mustWait
		}
		s := p.slots.take(p, r, piece)
		r.pieces++
		r.sent += piece.len()
		if r.sent == r.Length {
			p.dequeue(l)
		}
		s.start(b)
	}
	return noObstacle
}

// check comes only when a request's turn has come, since the pool may grow until then.
func (p *Path) check(r *Request) error {
	if r.Offset < 0 || r.Length < 0 || r.Length > p.route.View.Size-r.Offset {
		return p.errorf("%d bytes at offset %d: %w", r.Length, r.Offset, ErrRange)
	}
	if r.Op == Zero && r.Fast && p.mustWriteZeros(r) {
		return p.errorf("a member's disk would have to write the zeros: %w", syscall.ENOTSUP)
	}
	return nil
}

func (p *Path) hasNothingToSend(r *Request) bool {
	switch {
	case r.err != nil:
		return true
	case r.Op == Trim && p.gate.slowPunch:
		return true // on every member alike, so that the copies stay identical
	}
	return r.Op != Flush && r.sent == r.Length
}

func (p *Path) mustWriteZeros(r *Request) bool {
	if r.NoHole {
		return p.gate.slowZero
	}
	return p.gate.slowPunch
}

// zeroesSlowly reports whether a zeroing may have to be written out, or its chunks fetched first.
func (p *Path) zeroesSlowly(r *Request) bool {
	v := &p.route.View
	return r.NoHole || p.gate.slowPunch || v.Active != v.Complete
}

func (p *Path) nextPiece(r *Request) span {
	piece := r.unsent()
	var limit int64
	switch {
	case r.Inquiry != nil:
		return piece
	case !r.Op.zeroes() || r.NoHole: // it needs space, and so may have to be undone
		limit = wire.MaxPiece
	case p.zeroesSlowly(r):
		limit = slowZeroPiece
	default:
		limit = wire.MaxZero
	}
	if piece.len() > limit {
		piece.to = piece.from + limit - piece.from%limit
	}
	return piece
}

func (p *Path) obstacleTo(r *Request, piece span) obstacle {
	changes := r.Op.changes()
	switch {
	case r.Op.zeroes() && p.zeroingsAreFull(r):
		return zeroingsFull
	case p.slots.full(), changes && p.gate.paused, p.slots.conflict(piece, changes):
		return mustWait
	}
	return noObstacle
}

func (p *Path) zeroingsAreFull(r *Request) bool {
	limit := int64(maxFastZeroing)
	if p.zeroesSlowly(r) {
		limit = maxSlowZeroing
	}
	return p.slots.zeroingBytes >= limit || p.slots.zeroings >= max(1, p.slots.depth/2)
}

func (p *Path) dequeue(l *list) {
	r := l.pop()
	r.queued = false
	if r.pieces == 0 {
		p.outbox.finished.push(r)
	}
	if p.gate.closing != nil {
		p.notify()
	}
}

// finish frees a slot that has no call outstanding.
func (p *Path) finish(s *slot, err error) {
	r := s.req
	p.slots.free(s)
	if r.err == nil {
		r.err = err
	}
	r.pieces--
	if r.pieces == 0 && !r.queued {
		p.outbox.finished.push(r)
	}
	if p.gate.open {
		p.gate.stalled = false
	}
	awaited := p.gate.paused || p.gate.closing != nil || p.gate.ended != nil
	if awaited && p.slots.writers == 0 {
		p.notify()
	}
}

// advanceAll follows anything that may let waiting requests go on.
func (p *Path) advanceAll() {
	var b sched.Batch
	// Backwards, since a slot that finishes is replaced by the last.
	for i := len(p.slots.busy) - 1; i >= 0; i-- {
		p.slots.busy[i].advance(&b)
	}
	p.dispatch(&b)
	b.Flush()
}
