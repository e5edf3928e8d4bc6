package datapath

// A slot takes one piece through one or more steps. In each step it sends the same
// message to some members, which then owe an answer. The step is over when the
// transport has given back every call, and each of those members has either answered
// or been dropped by a committed view. advance then picks the next step, or finishes
// the piece.

import (
	"syscall"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/invariant"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/knockout"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/link"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// maxDiskFailures is how many assemblies one piece may cause because no member could write it,
// or a syncing one could not fetch its chunk.
const maxDiskFailures = 3

type step uint8

const (
	stepRead      step = iota // one complete member reads, or tells an extent
	stepMend                  // what was read is written to members that could not read it
	stepHash                  // the complete members hash
	stepSum                   // they sum
	stepChange                // the active members write or zero
	stepFlush                 // the active members flush
	stepUndoRead              // a member that refused a write reads the old bytes
	stepUndoWrite             // the members that took it write them back
)

// slot carries one piece of a request to the members and back.
type slot struct {
	piece
	path  *Path
	index int
	out   wire.Set // calls that the transport has not given back
	calls [wire.MaxMembers]call
}

type piece struct {
	span
	req     *Request
	changes bool
	place   int // in the busy list

	attempt
	void         bool // a suspension has voided the attempt
	diskFailures int
}

// attempt is what a piece has come to under one assembly.
type attempt struct {
	step   step
	sentAt int64    // the step's tick
	owed   wire.Set // must answer the step, or be dropped
	ok     wire.Set // have done the step

	// The numbers of its first and its latest write. Members must remember the first until an undo has replaced it.
	first, number uint64
	covers        uint64   // the acknowledged writes that a flush makes durable
	unreadable    wire.Set // could not read it
	readError     error    // the last of theirs
	change        change
	trouble       trouble
}

// trouble is what a voided attempt has met, and the next would meet again.
type trouble struct {
	lackOfSpace bool
	writeFailed bool // on some member's disk
	unfetchable bool // a syncing member needs the chunk, and no peer can read it
}

// call is a slot's message to one member.
type call struct {
	rtrs.Request
	slot   *slot
	id     int
	link   *link.Link
	header [wire.HeaderLen]byte
	moved  int64 // the tick at which it was sent, or a request ahead of it was answered
}

func newSlot(p *Path, index int) *slot {
	s := &slot{path: p, index: index}
	for i := range s.calls {
		c := &s.calls[i]
		c.slot = s
		c.id = i + 1
		c.Header = c.header[:]
		c.Share = p.share
		c.Done = c.done
	}
	return s
}

// data returns the piece's part of the request's buffer.
func (s *slot) data() []byte { return s.req.Data[s.from-s.req.Offset : s.to-s.req.Offset] }

func (s *slot) start(b *sched.Batch) {
	switch s.req.Op {
	case Write, Zero, Trim:
		s.startChange(b)
	case Flush:
		s.startFlush(b)
	case Hash:
		s.send(stepHash, s.path.route.View.Complete, message{op: wire.OpHash, data: s.req.Inquiry.Key[:]}, b)
	case Sum:
		s.startSum(b)
	case barrier:
		s.path.finish(s, nil)
	default:
		s.startRead(b)
	}
}

// message is what a step sends.
type message struct {
	op         wire.Op
	flags      wire.Flags
	data, into []byte
}

// send begins a step. Suspects are not sent the message, and owe the answer all the same.
func (s *slot) send(next step, to wire.Set, m message, b *sched.Batch) {
	p := s.path
	v := &p.route.View
	invariant.Check(p.gate.open && s.out == 0 && to&^v.Active == 0, "a step begins after the last, and goes only to active members")
	s.step = next
	s.sentAt = p.clock.Tick
	s.owed = to
	s.ok = 0
	h := wire.Header{Op: m.op, Flags: m.flags, Slot: s.index, View: v.ID, Count: s.number, Offset: s.from, Length: s.len()}
	for id := range (to &^ p.members.suspects).All() {
		c := &s.calls[id-1]
		c.link = p.route.Links[id]
		c.Data = m.data
		c.Into = m.into
		switch next {
		case stepRead:
			p.reader.sent(c, p.rt)
		case stepHash:
			c.Into = s.req.Inquiry.Hashes[id]
		}
		h.Store = v.Members[id].Store
		h.Put(&c.header)
		c.link.Submit(&c.Request, b)
		s.out |= wire.One(id)
	}
	p.meter.sent(s, p.rt)
}

// done runs on the transport's goroutine when it gives a call back.
func (c *call) done(header []byte, n int, err error, b *sched.Batch) {
	var reply wire.Reply
	if err == nil {
		reply, err = wire.ParseReply(header)
	}
	if err == nil && n != len(c.Into) {
		err = wire.ErrMalformed
	}
	s := c.slot
	p := s.path
	p.mon.Lock()
	defer p.unlockAndTell(b)
	defer invariant.Catch(p.rt, p.panicked)
	c.Data, c.Into = nil, nil
	s.out &^= wire.One(c.id)
	if s.step == stepRead {
		p.reader.returned(c, err, p.rt)
	}
	p.meter.returned(c, p.rt)
	if !s.void && (s.owed &^ p.members.suspects).Has(c.id) {
		s.takeAnswer(c.id, reply, err)
	} else {
		p.noteLostCache(c.id, err)
	}
	if s.out == 0 {
		s.advance(b)
		p.dispatch(b)
	}
}

// takeAnswer settles what a member owes, or makes it a suspect.
func (s *slot) takeAnswer(id int, reply wire.Reply, err error) {
	p := s.path
	member := wire.One(id)
	code := wire.CodeOf(err)
	switch {
	case code == wire.OK:
		p.route.Activity[id].NoteAnswer(s.sentAt, p.clock.Tick)
		s.ok |= member
		if q := s.req.Inquiry; q != nil {
			q.Replies[id] = reply
		}
	case code == wire.NoSpace && s.step == stepChange:
		s.change.refused |= member
		p.members.full |= member
	case (code == wire.NoSpace || code == wire.ReadFailed) && (s.step == stepMend || s.step == stepSum):
		// It is no worse off than before.
	case code == wire.ReadFailed && (s.step == stepRead || s.step == stepUndoRead):
		s.unreadable |= member
		s.readError = err
	default:
		s.trouble.writeFailed = s.trouble.writeFailed || code == wire.WriteFailed
		s.trouble.unfetchable = s.trouble.unfetchable || code == wire.ReadFailed
		p.suspect(id, err)
		return
	}
	s.owed &^= member
}

// advance takes the piece on, if its step is over.
func (s *slot) advance(b *sched.Batch) {
	if s.out != 0 {
		return
	}
	if s.void {
		s.restart(b)
		return
	}
	if s.waitsForView() {
		return
	}
	switch s.step {
	case stepRead:
		s.afterRead(b)
	case stepMend, stepHash, stepSum:
		s.finishInquiry()
	case stepChange:
		s.afterChange(b)
	case stepFlush:
		s.afterFlush()
	case stepUndoRead:
		s.afterUndoRead(b)
	case stepUndoWrite:
		s.failForLackOfSpace()
	}
}

// waitsForView reports whether a suspect still owes an answer. A write must not be
// acknowledged until a committed view has dropped that member: after a crash it could
// otherwise count as complete without the write. A read can just ask another.
func (s *slot) waitsForView() bool {
	return s.owed != 0 && s.step != stepRead && !knockout.Off(knockout.AckAwaitsDrop)
}

// restart deals with a voided piece. The next assembly makes the members agree on
// whatever became of it, so it may as well fail as go again.
func (s *slot) restart(b *sched.Batch) {
	p := s.path
	if !p.gate.open {
		if err := p.gate.refusal(); err != nil {
			p.finish(s, err)
		}
		return
	}
	nobodyTookIt := s.ok|s.change.took == 0
	if s.trouble.writeFailed && nobodyTookIt || s.trouble.unfetchable {
		s.diskFailures++
	}
	switch {
	case s.trouble.lackOfSpace:
		s.failForLackOfSpace()
	case s.diskFailures == maxDiskFailures:
		p.finish(s, p.errorf("the disks of too many members have failed the request: %w", syscall.EIO))
	default:
		p.ledger.retries++
		s.dropUndo()
		s.attempt = attempt{}
		s.void = false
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
