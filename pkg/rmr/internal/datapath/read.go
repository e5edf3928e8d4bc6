package datapath

import (
	"syscall"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// startRead asks one complete member that has not failed to read the piece.
func (s *slot) startRead(b *sched.Batch) {
	p := s.path
	from := p.route.View.Complete &^ s.unreadable
	if s.req.Op == Repair {
		from &= s.req.Inquiry.From
	}
	if from == 0 {
		p.finish(s, p.errorf("no member can read %d bytes at offset %d: %w", s.len(), s.from, syscall.EIO))
		return
	}
	m := message{op: wire.OpExtent}
	if s.req.Op != Extent {
		m = message{op: wire.OpRead, into: s.data()}
	}
	// If all are suspects it is sent to nobody, and waits for the next view.
	if well := from &^ p.members.suspects; well != 0 {
		from = wire.One(p.reader.pick(well, s.len()))
	}
	s.send(stepRead, from, m, b)
}

func (s *slot) afterRead(b *sched.Batch) {
	p := s.path
	if s.ok == 0 {
		p.ledger.retries++
		s.startRead(b)
		return
	}
	// A block that no member can read speaks against none of them.
	for id := range s.unreadable.All() {
		p.noteReadError(id, s.readError)
	}
	var mend wire.Set
	switch s.req.Op {
	case Read:
		mend = s.unreadable & p.route.View.Complete
	case Repair:
		mend = s.req.Inquiry.To & p.route.View.Complete
	case Extent:
		s.req.Inquiry.Answered = s.ok
	}
	if mend == 0 {
		p.finish(s, nil)
		return
	}
	// The slot still keeps writes away, so the data is current.
	s.rewrite(stepMend, mend, s.data(), b)
}

// rewrite gives some members the bytes that the others have.
func (s *slot) rewrite(next step, to wire.Set, data []byte, b *sched.Batch) {
	s.takeNumber()
	s.send(next, to, message{op: wire.OpWrite, flags: wire.FlagFUA | wire.FlagMend, data: data}, b)
}

func (s *slot) startSum(b *sched.Batch) {
	q := s.req.Inquiry
	m := message{op: wire.OpSum}
	if q.Skip {
		m.flags |= wire.FlagSkip
	}
	if s.req.FUA {
		m.flags |= wire.FlagFUA
	}
	s.send(stepSum, q.To&s.path.route.View.Complete, m, b)
	s.advance(b) // in case that is nobody
}

func (s *slot) finishInquiry() {
	if q := s.req.Inquiry; q != nil {
		q.Answered = s.ok
	}
	s.path.finish(s, nil)
}
