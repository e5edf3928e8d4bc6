package datapath

// A write or a zeroing must end up on all active members or on none. Nearly always it
// is sent to all at once, and all take it. The rest of this file is for full disks.

import (
	"cmp"
	"syscall"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/invariant"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/knockout"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/link"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/plan"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

var errFull = wire.Refuse(wire.NoSpace, "no space left for its store")

// change is what has become of a write or a zeroing.
type change struct {
	took    wire.Set
	refused wire.Set     // for lack of space, and so changed nothing
	syncing wire.Set     // when it was sent; such a member can fetch what it has refused
	old     *link.Buffer // the bytes with which it is undone
}

func (s *slot) takeNumber() {
	s.path.ledger.last++
	s.number = s.path.ledger.last
	s.first = cmp.Or(s.first, s.number)
}

func (s *slot) startChange(b *sched.Batch) {
	p := s.path
	s.takeNumber()
	to := plan.AskFirst(&p.route.View, p.members.full)
	if to == 0 {
		to = p.route.View.Active
	}
	s.sendChange(to, b)
}

func (s *slot) sendChange(to wire.Set, b *sched.Batch) {
	r := s.req
	m := message{op: wire.OpZero}
	if r.Op == Write {
		m = message{op: wire.OpWrite, data: s.data()}
	}
	if r.FUA {
		m.flags |= wire.FlagFUA
	}
	if r.Op == Zero && r.NoHole {
		m.flags |= wire.FlagNoHole
	}
	v := &s.path.route.View
	s.change.syncing |= v.Active &^ v.Complete
	s.send(stepChange, to, m, b)
}

// afterChange looks only at the members that are still active. One that has been
// dropped meanwhile compares the range when it joins again.
func (s *slot) afterChange(b *sched.Batch) {
	p := s.path
	active := p.route.View.Active
	s.change.took |= s.ok
	took := s.change.took & active
	refused := s.change.refused & active
	unasked := active &^ took &^ refused
	if knockout.Off(knockout.AckAwaitsDrop) {
		unasked &^= s.owed
	}
	switch {
	case refused == 0 && unasked != 0:
		s.sendChange(unasked, b)
	case refused == 0, took != 0 && knockout.Off(knockout.RefusedIsNotAcked):
		s.acknowledge()
	case took == 0 && s.change.took != 0 && s.change.syncing&active != 0 && !knockout.Off(knockout.DroppedMayPassOn):
		// Those that took it have been dropped, but may have passed it on first.
		s.remedy(plan.Remedy{Drop: s.change.syncing & active}, b)
	case took == 0:
		p.finish(s, p.errorf("%w for the write", syscall.ENOSPC))
	default:
		s.remedy(plan.ForLackOfSpace(&p.route.View, took, refused, s.change.syncing), b)
	}
}

func (s *slot) acknowledge() {
	p := s.path
	v := &p.route.View
	invariant.Check(v.Active&^s.change.took == 0 && v.Active.Len() >= v.W, "an acknowledged write is on all active members, and on W")
	if !s.req.FUA && !s.req.Expendable {
		p.ledger.acked++
	}
	p.finish(s, nil)
}

// remedy makes the copies agree again when only some members had space for a write.
// After a drop, afterChange looks at the write anew.
func (s *slot) remedy(r plan.Remedy, b *sched.Batch) {
	s.trouble.lackOfSpace = true
	from := r.UndoFrom &^ s.unreadable
	if from == 0 || s.len() > wire.MaxPiece {
		s.step = stepChange
		for id := range (r.Drop | r.UndoFrom&s.change.refused).All() {
			s.path.suspect(id, errFull)
		}
		return
	}
	if knockout.Off(knockout.RefusedIsUndone) {
		s.failForLackOfSpace()
		return
	}
	if s.change.old == nil {
		s.change.old = link.NewBuffer()
	}
	s.send(stepUndoRead, wire.One(from.First()), message{op: wire.OpRead, into: s.change.old[:s.len()]}, b)
}

// afterUndoRead writes the old bytes back. The slot's entry in each member's table
// covers the range throughout, so a crash leaves it in doubt like any write in flight.
func (s *slot) afterUndoRead(b *sched.Batch) {
	if s.ok == 0 {
		s.afterChange(b)
		return
	}
	took := s.change.took & s.path.route.View.Active
	if took == 0 {
		s.failForLackOfSpace()
		return
	}
	s.rewrite(stepUndoWrite, took, s.change.old[:s.len()], b)
}

func (s *slot) dropUndo() {
	if s.change.old != nil {
		s.change.old.Free()
		s.change.old = nil
	}
}

func (s *slot) failForLackOfSpace() {
	s.path.finish(s, s.path.errorf("%w on too many members", syscall.ENOSPC))
}

func (s *slot) startFlush(b *sched.Batch) {
	s.covers = s.path.ledger.acked
	s.send(stepFlush, s.path.route.View.Active, message{op: wire.OpFlush}, b)
}

func (s *slot) afterFlush() {
	l := &s.path.ledger
	l.flushed = max(l.flushed, s.covers)
	s.path.finish(s, nil)
}
