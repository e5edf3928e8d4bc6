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
	// couldTakeSince is when the silent members became enough for an assembly, or zero.
	couldTakeSince time.Time
	sawHolder      bool
}

type silence struct {
	store wire.ID
	beats uint64
	since time.Time
}

// note takes in a census. g is what the assembler knows apart from the lookout.
func (l *lookout) note(c *plan.Census, g plan.Gateway) {
	patience := plan.Patience{Silence: l.Clock.Timeout, Lapse: 2 * l.Clock.Period}
	l.heard = 0
	for id := range c.Present.All() {
		r := c.Reports[id]
		m := &l.members[id]
		if m.store != r.Store || m.beats != r.Beats {
			*m = silence{store: r.Store, beats: r.Beats, since: l.now()}
		}
		if l.now().Sub(m.since) < patience.For(r) {
			l.heard |= wire.One(id)
		}
	}
	l.sawHolder = l.sawHolder || c.Holder() != ""

	g.Heard = l.heard
	switch {
	case !plan.CouldTake(c, g):
		l.couldTakeSince = time.Time{}
	case l.couldTakeSince.IsZero():
		l.couldTakeSince = l.now()
	}
}

// inform adds what it knows. The members fall silent one after another, and one that is left out of the
// assembly has to resync. So the last get a little longer.
func (l *lookout) inform(g *plan.Gateway) {
	g.Standby = l.cfg.Standby || l.cfg.Migratable
	g.Heard = l.heard
	g.Overdue = !l.couldTakeSince.IsZero() && l.now().Sub(l.couldTakeSince) >= 2*l.Clock.Period
	g.Idle = l.cfg.Migratable && !l.claim.made && l.sawHolder && !knockout.Off(knockout.IdleTakesNothing)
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
