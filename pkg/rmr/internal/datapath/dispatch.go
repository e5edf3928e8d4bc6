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
	noSlot              // which holds for every request
	blocked             // other requests may be able to start
)

// dispatch starts as many pieces as can start. Blocked requests have the first choice of the slots.
func (p *Path) dispatch(b *sched.Batch) {
	if !p.gate.open {
		return
	}
	q := &p.queue
	for i := 0; i < len(q.blocked); {
		stop := p.startPieces(q.blocked[i], q.blocked[:i], b)
		switch stop {
		case noObstacle:
			p.release(q.takeBlocked(i))
		case noSlot:
			return
		case blocked:
			i++
		}
	}
	for q.waiting.head != nil {
		stop := p.startPieces(q.waiting.head, q.blocked, b)
		switch {
		case stop == noObstacle:
			p.release(q.waiting.pop())
		case stop == blocked && len(q.blocked) < maxBlocked:
			q.blocked = append(q.blocked, q.waiting.pop())
		default:
			return
		}
	}
}

// startPieces starts a request's pieces, until none is left or one cannot start. earlier are
// the requests that it would pass.
func (p *Path) startPieces(r *Request, earlier []*Request, b *sched.Batch) obstacle {
	if r.err == nil && r.sent == 0 {
		r.err = p.check(r)
	}
	for !p.hasNothingToSend(r) {
		piece := p.nextPiece(r)
		if stop := p.obstacleTo(r, piece, earlier); stop != noObstacle {
			return stop
		}
		s := p.slots.take(p, r, piece)
		r.pieces++
		r.sent += piece.len()
		s.start(b)
		if r.sent == r.Length {
			break
		}
	}
	return noObstacle
}

// check comes only when a request's turn has come, since the pool may grow until then.
func (p *Path) check(r *Request) error {
	if err := p.checkRange(r); err != nil {
		return err
	}
	if r.Op == Zero && r.Fast && p.mustWriteZeros(r) {
		return p.errorf("a member's disk would have to write the zeros: %w", syscall.ENOTSUP)
	}
	return nil
}

func (p *Path) checkRange(r *Request) error {
	size := p.route.View.PoolSize()
	if r.Beyond {
		size = p.route.View.Size
	}
	if r.Op != barrier && (r.Offset < 0 || r.Length < 0 || r.Length > size-r.Offset) {
		return p.errorf("%d bytes at offset %d: %w", r.Length, r.Offset, ErrRange)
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
	case r.Inquiry != nil, r.Op == barrier:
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

func (p *Path) obstacleTo(r *Request, piece span, earlier []*Request) obstacle {
	changes := r.Op.Changes()
	switch {
	case p.slots.full():
		return noSlot
	case changes && p.gate.paused,
		r.Op.zeroes() && p.zeroingsAreFull(r),
		p.slots.conflict(piece, changes),
		!mayPass(earlier, r, piece):
		return blocked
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

// release follows a request's leaving the queue.
func (p *Path) release(r *Request) {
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
