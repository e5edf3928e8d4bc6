package control

import (
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/knockout"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/plan"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// standbyTimer measures how long each member has not heard from the pool's holder. It
// goes by its own clock and by the members' counts of beats, so it works with any release of them.
type standbyTimer struct {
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

// note takes in a census. g is what the assembler knows apart from the standbyTimer.
func (t *standbyTimer) note(c *plan.Census, g plan.Gateway) {
	grace := plan.Grace{Silence: t.Clock.Timeout, Lapse: 2 * t.Clock.Period}
	t.heard = 0
	var blocked wire.Set
	for id := range c.Present.All() {
		r := c.Reports[id]
		m := &t.members[id]
		if m.store != r.Store || m.beats != r.Beats {
			*m = silence{store: r.Store, beats: r.Beats, since: t.now()}
		}
		if t.now().Sub(m.since) < grace.For(r) {
			t.heard |= wire.One(id)
		}
		if r.Blocked {
			blocked |= wire.One(id)
		}
	}
	t.sawHolder = t.sawHolder || c.Holder() != ""

	// A holder that reaches too few members may still keep the one that a standby needs. It gets the
	// time-out to use the members that the standby sees.
	t.stranded.note(plan.CouldTake(c, g, t.heard&^blocked), t.now())
	if t.stranded.lasts(t.Clock.Timeout, t.now()) {
		t.heard &^= blocked
	}
	t.enough.note(plan.CouldTake(c, g, t.heard), t.now())
}

// inform adds what it knows. The members fall silent one after another, and one that is left out of the
// assembly has to resync. So the last get a little longer.
func (t *standbyTimer) inform(g *plan.Gateway) {
	g.Standby = t.cfg.Standby || t.cfg.Migratable
	g.Heard = t.heard
	g.Overdue = t.enough.lasts(2*t.Clock.Period, t.now())
	g.Idle = t.cfg.Migratable && !t.cfg.Standby && !t.claim.made && t.sawHolder && !knockout.Off(knockout.IdleTakesNothing)
}

// giveWay follows an attempt that has failed after it has asked for an epoch. Standbys that
// each kept a part of the members would wait for one another for ever.
func (t *standbyTimer) giveWay() {
	if knockout.Off(knockout.StandbyGivesWay) {
		return
	}
	t.Calls.Release(t.Nodes.All()...)
	t.Tasks.Sleep(time.Duration(t.Tasks.Runtime.Uint64() % uint64(t.Clock.Period)))
}
