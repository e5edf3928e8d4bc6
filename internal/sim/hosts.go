package sim

// In some schedules a pool has more than one compute host: standbys wait for it, and migratable
// gateways ask each other for it. A pool of two members may have a witness. All those hosts have
// one name, so that nothing can rest on that.

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr"
)

// role is how a gateway opens a pool.
type role string

const (
	sole       role = "sole"
	takeover   role = "taking over"
	standby    role = "standby"
	migratable role = "migratable"
)

var (
	standbyFault   = fault{"standby", anywhere, startStandby}
	migrationFault = fault{"migration", anywhere, migrate}
	witnessFault   = fault{"new witness", anywhere, func(p *pool, h *host) {
		if p.current.alive() {
			p.startOperation(addWitness(p.w.newHostOr(h)))
		}
	}}
)

// drawHosts comes before the scenarios and the corruption are drawn, which take every host for a copy.
func (w *world) drawHosts() {
	p := &w.plan
	p.severalHosts = w.chance(0.2)
	if !p.severalHosts {
		return
	}
	w.count("schedules with several compute hosts")
	p.witnesses = w.chance(0.55)
	if p.witnesses {
		w.count("schedules with witnesses")
		p.members = 2
		p.faults = append(p.faults, witnessFault, pick(w, faults...), operationFault)
	}
	p.migrating = w.chance(0.4)
	if p.migrating {
		p.faults = append(p.faults, migrationFault, migrationFault)
	}
	p.faults = append(p.faults, standbyFault)
	p.budget += 2
}

func (w *world) drawHostsPrelude() {
	p := &w.plan
	switch {
	case p.pools > 1 || w.chance(0.4):
	case w.chance(0.25):
		p.prelude = (*world).orchestrate
	case p.witnesses && w.chance(0.5):
		p.prelude = (*world).startWithAnyTwo
	case p.migrating && !p.witnesses && p.members > 1 && w.chance(0.6):
		p.prelude = (*world).recoverBetweenTurns
	case p.migrating && w.chance(0.7):
		p.prelude = (*world).moveThereAndBack
	default:
		p.prelude = (*world).failOver
	}
}

func startStandby(p *pool, _ *host) {
	w := p.w
	if w.creating {
		return
	}
	g := p.openElsewhere(standby).gateway
	w.severFromSome(g, 0.1)
	if p.current.alive() && w.chance(0.5) {
		w.later(3*time.Second, func() { w.severFromSome(p.current.gateway, 0.7) })
	}
}

// migrate has another host ask for the pool, perhaps after it has stood by for a while.
func migrate(p *pool, _ *host) {
	w := p.w
	if w.creating {
		return
	}
	a := p.openElsewhere(migratable)
	w.later(time.Second, func() {
		w.aim(12)
		a.claim()
	})
}

func (p *pool) openElsewhere(r role) *attachment {
	p.causes.rivals = true
	return p.w.newGateway("").attach(p, nil, r)
}

// claim sends a migratable gateway its first request.
func (a *attachment) claim() {
	a.claimed = true
	a.w.spawn(func() {
		_, err := a.open.ReadAt(make([]byte, sectorSize), 0)
		if err != nil && !a.pool.causes.corrupted {
			a.explain(err)
		}
	})
}

// idle reports whether it will not take the pool by itself.
func (a *attachment) idle() bool { return a.role == migratable && !a.claimed && !a.serving }

// standsBy reports whether it rightly leaves the pool to another gateway.
func (a *attachment) standsBy() bool { return !a.claimed && !a.serving && a.status().Standby }

// beginHandOver notes what the client is owed, if the hand-over succeeds.
func (a *attachment) beginHandOver() {
	a.w.note("%s hands over", a.name)
	if a.pool.current != a {
		return // the floors are still those of an earlier client
	}
	o := a.pool.oracle // a rollback replaces it
	floors := o.floors(0, len(o.sectors))
	a.noteFlushed = func() { o.flushed(floors) }
}

// endHandOver takes a hand-over for a flush.
func (a *attachment) endHandOver(why error) {
	if !errors.Is(why, rmr.ErrHandedOver) || a.gateway.dead {
		return
	}
	a.w.count("hand-overs")
	if a.pool.current == a && a.noteFlushed != nil {
		a.noteFlushed()
	}
}

func addWitness(h *host) operation {
	return operation{
		name: "add witness",
		run: func(ctx context.Context, p *rmr.Pool) error {
			_, err := p.AddWitness(ctx, h.paths())
			return err
		},
		done: func(s rmr.Status) bool { return memberOn(s, h).Witness },
	}
}

// dataMembers leaves the witness out.
func dataMembers(s rmr.Status) []rmr.MemberStatus {
	return slices.DeleteFunc(slices.Clone(s.Members), func(m rmr.MemberStatus) bool { return m.Witness })
}
