package control

import (
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/knockout"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/plan"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// lookout times, for a standby, how long each member has not heard from the pool's holder. It
// goes by its own clock and by the members' counts of beats, so it works with any release of them.
type lookout struct {
	*state
	members [wire.MaxMembers + 1]silence

	heard wire.Set
	// enough runs while the silent members are enough for an assembly. stranded runs while they are
	// together with those whose holder says that it cannot serve.
	enough, stranded streak
	sawHolder        bool
}

// streak is when a condition began to hold, or zero while it does not.
type streak struct{ since time.Time }

func (s *streak) note(holds bool, now time.Time) {
	switch {
	case !holds:
		s.since = time.Time{}
	case s.since.IsZero():
		s.since = now
	}
}

func (s *streak) lasts(d time.Duration, now time.Time) bool {
	return !s.since.IsZero() && now.Sub(s.since) >= d
}

type silence struct {
	store wire.ID
	beats uint64
	since time.Time
}

// note takes in a census. g is what the assembler knows apart from the lookout.
func (l *lookout) note(c *plan.Census, g plan.Gateway) {
	grace := plan.Grace{Silence: l.Clock.Timeout, Lapse: 2 * l.Clock.Period}
	l.heard = 0
	var blocked wire.Set
	for id := range c.Present.All() {
		r := c.Reports[id]
		m := &l.members[id]
		if m.store != r.Store || m.beats != r.Beats {
			*m = silence{store: r.Store, beats: r.Beats, since: l.now()}
		}
		if l.now().Sub(m.since) < grace.For(r) {
			l.heard |= wire.One(id)
		}
		if r.Blocked {
			blocked |= wire.One(id)
		}
	}
	l.sawHolder = l.sawHolder || c.Holder() != ""

	// A holder that reaches too few members may still keep the one that a standby needs. It gets the
	// time-out to use the members that the standby sees.
	l.stranded.note(plan.CouldTake(c, g, l.heard&^blocked), l.now())
	if l.stranded.lasts(l.Clock.Timeout, l.now()) {
		l.heard &^= blocked
	}
	l.enough.note(plan.CouldTake(c, g, l.heard), l.now())
}

// inform adds what it knows. The members fall silent one after another, and one that is left out of the
// assembly has to resync. So the last get a little longer.
func (l *lookout) inform(g *plan.Gateway) {
	g.Standby = l.cfg.Standby || l.cfg.Migratable
	g.Heard = l.heard
	g.Overdue = l.enough.lasts(2*l.Clock.Period, l.now())
	g.Idle = l.cfg.Migratable && !l.cfg.Standby && !l.claim.made && l.sawHolder && !knockout.Off(knockout.IdleTakesNothing)
}

// giveWay follows an attempt that has failed after it has asked for an epoch. Standbys that
// each kept a part of the members would wait for one another for ever.
func (l *lookout) giveWay() {
	if knockout.Off(knockout.StandbyGivesWay) {
		return
	}
	l.Calls.Release(l.Nodes.All()...)
	l.Tasks.Sleep(time.Duration(l.Tasks.Runtime.Uint64() % uint64(l.Clock.Period)))
}
