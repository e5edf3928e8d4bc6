package control

// A member that is set aside is simply out: a view drops it, and it later joins and
// resyncs like any other. Only this gateway's memory keeps it from joining at once. So an
// assembly takes it back, and no store or other gateway needs to know of any of this.

import (
	"context"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/knockout"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/plan"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/survey"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// sidelines sets aside a member that drags the pool down, for as long as it is slow and
// its copy can be spared.
type sidelines struct {
	*state
	times *timekeeper
	views *committer

	lastSpells [wire.MaxMembers + 1]spell
}

// spell is one time that a store has spent aside.
type spell struct {
	store wire.ID
	least time.Duration
	ended time.Time
}

func (s *sidelines) run() {
	for !s.Tasks.Stopped() {
		s.Tasks.Until(func() bool { return s.Tasks.Stopped() || s.candidate() != 0 })
		_ = s.views.inTurn(context.Background(), s.setAside) // it fails only when the pool has ended
	}
}

// candidate returns the member that is to be set aside now, or 0.
func (s *sidelines) candidate() int {
	id := s.times.dragging()
	if id == 0 || !s.serving || s.closing || !s.canSpare(id) {
		return 0
	}
	return id
}

func (s *sidelines) canSpare(id int) bool { return plan.CanSpare(&s.view, id, s.ailing()) }

// ailing returns the members that have failed, or may soon need the slow member's copy.
func (s *sidelines) ailing() wire.Set {
	ailing := s.suspects
	for id := range s.view.Active.All() {
		if s.Roster.Members[id].Ailing() {
			ailing |= wire.One(id)
		}
	}
	return ailing
}

// setAside runs in turn, so that no other change takes a copy away at the same time.
func (s *sidelines) setAside() error {
	s.views.watch.takeNews()
	id := s.candidate()
	if id == 0 {
		return nil
	}
	next, err := plan.Drop(s.view, wire.One(id))
	if err != nil {
		return err
	}
	member := s.Roster.Target(&s.view, id)
	s.aside |= wire.One(id)
	s.views.commit(next)
	s.Tasks.Go(func() { s.keepAside(id, member) })
	return nil
}

// keepAside ends by letting the recruiter have the member.
func (s *sidelines) keepAside(id int, member survey.Target) {
	last := s.lastSpells[id]
	if last.store != member.Store {
		last = spell{}
	}
	least := plan.TimeAside(last.least, s.now().Sub(last.ended))
	t := trial{state: s.state, id: id, member: member, abort: func() bool { return !s.mayStayAside(id, member) }}
	t.run(s.now().Add(least))

	s.lastSpells[id] = spell{store: member.Store, least: least, ended: s.now()}
	s.aside &^= wire.One(id)
	s.times.setSlow(id, "")
	s.views.news.announce()
}

func (s *sidelines) mayStayAside(id int, member survey.Target) bool {
	stillAside := s.aside &^ s.view.Active &^ s.view.Disabled
	if !s.serving || !stillAside.Has(id) || s.Roster.Target(&s.view, id) != member {
		return false
	}
	return s.canSpare(id) || knockout.Off(knockout.NeededCopyReturns)
}
