package rmr

import (
	"errors"
	"syscall"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/link"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// maxFailures is how many assemblies one write may cause by disk errors.
const maxFailures = 3

// slot carries one piece of a request to the members and back.
type slot struct {
	piece
	pool  *Pool
	index int
	out   wire.Set // calls that the transport has not given back
	calls [wire.MaxMembers]call
}

type piece struct {
	req      *Request
	off, end int64
	writes   bool
	place    int // in the busy list

	op      wire.Op // of the calls
	count   uint64
	tick    int64
	covers  uint64   // the acknowledged writes that a flush makes durable
	owed    wire.Set // must answer, or be dropped
	ok      wire.Set
	noSpace wire.Set
	bad     wire.Set // could not read it

	void    bool // an assembly has voided the answers
	refused bool // for lack of space, by some members only
	failed  bool // on some member's disk
	// unfetchable says that a syncing member needs its chunk, which no peer can read.
	unfetchable bool
	failures    int
}

type call struct {
	rtrs.Request
	slot   *slot
	id     int
	link   *link.Link
	header [wire.HeaderLen]byte
	moved  int64 // the tick at which it was sent, or a request ahead of it was answered
}

func newSlot(p *Pool, index int) *slot {
	s := &slot{pool: p, index: index}
	for i := range s.calls {
		c := &s.calls[i]
		c.slot, c.id, c.Header, c.Done = s, i+1, c.header[:], c.done
	}
	return s
}

func (s *slot) data() []byte { return s.req.Data[s.off-s.req.Offset : s.end-s.req.Offset] }

func (s *slot) start(b *sched.Batch) {
	p, r := s.pool, s.req
	var flags wire.Flags
	if r.FUA {
		flags = wire.FlagFUA
	}
	switch {
	case r.Op == OpWrite:
		s.send(wire.OpWrite, flags, p.view.Active, b)
	case r.Op == OpZero && r.NoHole:
		s.send(wire.OpZero, flags|wire.FlagNoHole, p.view.Active, b)
	case r.Op == OpZero:
		s.send(wire.OpZero, flags, p.view.Active, b)
	case r.Op == OpFlush:
		s.covers = p.io.acked
		s.send(wire.OpFlush, 0, p.view.Active, b)
	case r.inquiry != nil && r.inquiry.op == wire.OpHash:
		s.send(wire.OpHash, 0, p.view.Complete, b)
	default:
		s.read(b)
	}
}

// read asks one complete member that has not failed to read the piece.
func (s *slot) read(b *sched.Batch) {
	p, op := s.pool, wire.OpRead
	from := p.view.Complete &^ s.bad
	if q := s.req.inquiry; q != nil {
		if op = q.op; q.from != 0 {
			from &= q.from
		}
	}
	switch {
	case from == 0:
		p.finish(s, p.errorf("no member can read %d bytes at offset %d: %w", s.end-s.off, s.off, syscall.EIO))
	case from&^p.suspects == 0:
		s.send(op, 0, from, b) // to nobody; it waits for the next view
	default:
		s.send(op, 0, wire.One(p.pickReader(from&^p.suspects, s.end-s.off)), b)
	}
}

func (s *slot) send(op wire.Op, flags wire.Flags, to wire.Set, b *sched.Batch) {
	p := s.pool
	s.op, s.owed, s.ok, s.noSpace, s.tick, s.count = op, to, 0, 0, p.clock.tick, 0
	var data, into []byte
	switch op {
	case wire.OpWrite:
		data = s.data()
	case wire.OpRead:
		into = s.data()
	}
	if op == wire.OpWrite || op == wire.OpZero {
		p.io.count++
		s.count = p.io.count
	}
	h := wire.Header{Op: op, Flags: flags, Slot: s.index, View: p.view.ID, Count: s.count, Offset: s.off, Length: s.end - s.off}
	if op == wire.OpFlush {
		h.Offset = 0
	}
	s.out = to &^ p.suspects
	for id := range s.out.All() {
		c := &s.calls[id-1]
		c.link, c.Data, c.Into = p.legs[id].contact.link, data, into
		switch op {
		case wire.OpRead:
			p.legs[id].reads++
		case wire.OpHash:
			c.Data, c.Into = s.req.inquiry.key[:], s.req.inquiry.sums[id]
		}
		h.Store = p.view.Members[id].Store
		h.Put(&c.header)
		c.link.Submit(&c.Request, b)
	}
}

func (c *call) done(header []byte, n int, err error, b *sched.Batch) {
	var reply wire.Reply
	if err == nil {
		if reply, err = wire.ParseReply(header); err == nil && n != len(c.Into) {
			err = wire.ErrMalformed
		}
	}
	s, p := c.slot, c.slot.pool
	p.mon.Lock()
	c.Data, c.Into = nil, nil
	if s.out &^= wire.One(c.id); s.op == wire.OpRead {
		p.legs[c.id].reads--
	}
	if !s.void && (s.owed &^ p.suspects).Has(c.id) {
		s.judge(c.id, reply, err)
	} else {
		p.noteLoss(c.id, err)
	}
	if s.out == 0 {
		s.advance(b)
		p.dispatch(b)
	}
	p.unlock(b)
}

// judge takes an active member's answer.
func (s *slot) judge(id int, reply wire.Reply, err error) {
	p, member := s.pool, wire.One(id)
	switch code := wire.CodeOf(err); {
	case code == wire.OK:
		p.legs[id].contact.noteAnswer(s.tick, p.clock.tick)
		if s.ok |= member; s.req.inquiry != nil {
			s.req.inquiry.replies[id] = reply
		}
	case code == wire.NoSpace && s.count != 0:
		s.noSpace |= member
	case code == wire.ReadFailed && (s.op == wire.OpRead || s.op == wire.OpExtent):
		s.bad |= member
		p.countReadError(id, err)
	default:
		s.failed = s.failed || code == wire.WriteFailed
		s.unfetchable = s.unfetchable || code == wire.ReadFailed
		p.suspect(id, err)
		return
	}
	s.owed &^= member
}

var errFull = wire.Refuse(wire.NoSpace, "no space left for its store")

// advance finishes the piece, or sends it again, if its answers allow.
func (s *slot) advance(b *sched.Batch) {
	p := s.pool
	switch {
	case s.out != 0:
	case s.void:
		s.restart(b)
	case s.op == wire.OpRead || s.op == wire.OpExtent:
		s.advanceRead(b)
	case s.owed != 0:
	case s.req.Op == OpRead: // hashes, or the mending that follows a read
		if q := s.req.inquiry; q != nil {
			q.answered = s.ok
		}
		p.finish(s, nil)
	case s.noSpace&p.view.Active == 0:
		if s.op == wire.OpFlush {
			p.io.flushed = max(p.io.flushed, s.covers)
		} else if !s.req.FUA {
			p.io.acked++
		}
		p.finish(s, nil)
	case s.ok&p.view.Active == 0:
		p.finish(s, p.errorf("%w on any member", syscall.ENOSPC))
	default:
		s.refused = true
		for id := range (s.noSpace & p.view.Active).All() {
			p.suspect(id, errFull)
		}
	}
}

func (s *slot) advanceRead(b *sched.Batch) {
	p, q := s.pool, s.req.inquiry
	mend := s.bad
	if q != nil {
		mend = q.to
	}
	switch mend &= p.view.Complete; {
	case s.ok == 0:
		p.io.retries++
		s.read(b)
	case mend != 0:
		// The slot still keeps writes away, so the data is current.
		s.send(wire.OpWrite, wire.FlagFUA|wire.FlagMend, mend, b)
	default:
		if q != nil && q.op == wire.OpExtent {
			q.answered = s.ok
		}
		p.finish(s, nil)
	}
}

// restart deals with a voided piece. An assembly has made the members agree on
// whatever became of it, so it may as well fail as go again.
func (s *slot) restart(b *sched.Batch) {
	p := s.pool
	if !p.assembled {
		if err := errors.Join(p.err, p.assembly.expired); err != nil {
			p.finish(s, err)
		}
		return
	}
	if s.failed && s.ok == 0 || s.unfetchable {
		s.failures++
	}
	switch {
	case s.refused:
		p.finish(s, p.errorf("%w on too many members", syscall.ENOSPC))
	case s.failures == maxFailures:
		p.finish(s, p.errorf("disk errors keep the request from enough members: %w", syscall.EIO))
	default:
		p.io.retries++
		s.void, s.failed, s.unfetchable, s.bad = false, false, false, 0
		s.start(b)
	}
}

// cancel asks the transport to give back the calls to some members.
func (s *slot) cancel(to wire.Set) {
	for id := range (s.out & to).All() {
		c := &s.calls[id-1]
		c.link.Cancel(&c.Request)
	}
}
