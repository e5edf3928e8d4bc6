package rmr

import (
	"context"
	"fmt"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/plan"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// edits are changes that an operator has asked for, and that a waiting pool must
// act on before a view can record them.
type edits struct {
	enable wire.Set
	addr   [wire.MaxMembers + 1]string
}

// steer makes the changes of view that nobody has to ask for.
func (p *Pool) steer() {
	for {
		p.mon.Until(func() bool { return p.err != nil || !p.turn && !p.settled() })
		if p.err != nil {
			return
		}
		p.turn = true
		switch {
		case !p.assembled:
			p.assembleOrWait()
		case p.assembly.due:
			p.unassemble("another gateway has asked for a member")
		case p.suspects != 0:
			if next, err := plan.Drop(p.view, p.suspects); err != nil {
				p.unassemble(fmt.Sprintf("%s: %s; without it %v", p.nameOf(p.suspects.First()), p.legs[p.suspects.First()].reason, err))
			} else {
				p.commit(next)
			}
		default:
			asked := p.edits
			if next, _ := p.upkeep(); p.commit(next) && p.edits == asked {
				p.edits = edits{}
			}
		}
		p.endTurn()
	}
}

// troubled reports whether clients are waiting for a change of view.
func (p *Pool) troubled() bool { return !p.assembled || p.suspects != 0 }

// settled reports whether steer has nothing to do.
func (p *Pool) settled() bool {
	if p.troubled() {
		return false
	}
	_, due := p.upkeep()
	return !due
}

// upkeep returns the next view that a serving pool needs.
func (p *Pool) upkeep() (next wire.View, due bool) {
	next = p.view
	for id := range (next.Active &^ next.Complete).All() {
		if p.legs[id].pulse.Synced {
			next.Complete |= wire.One(id)
		}
	}
	if next.Complete != p.view.Complete || p.edits != (edits{}) {
		next.Disabled &^= p.edits.enable
		for id := range next.All().All() {
			if addr := p.edits.addr[id]; addr != "" {
				next.Members[id].Addr = addr
			}
		}
		return next, true
	}
	return plan.StepAutoW(next)
}

// takeTurn waits until the pool serves and nobody else is changing its view.
func (p *Pool) takeTurn(ctx context.Context) error {
	if err := p.await(ctx, func() bool { return !p.turn && p.settled() }); err != nil {
		return err
	}
	p.turn = ctx.Err() == nil
	return ctx.Err()
}

func (p *Pool) endTurn() {
	p.turn = false
	p.announce()
	p.mon.Broadcast()
	p.deliver()
}

// number gives a view its place in the order.
func (p *Pool) number(v *wire.View) {
	p.next.Seq++
	v.ID, v.Gateway, v.Host = p.next, p.gateway, p.client.cfg.Name
}

// commit numbers and installs a view, and reports whether that very view was
// committed. If not, the pool has fallen back on a smaller one, or must assemble.
func (p *Pool) commit(next wire.View) bool {
	p.number(&next)
	return p.commitNumbered(next)
}

func (p *Pool) commitNumbered(next wire.View) bool {
	for first := true; ; first = false {
		failed, err := p.install(&next, next.Active)
		switch {
		case !p.assembled:
			return false
		case failed == 0:
			p.adopt(&next)
			return first
		case p.assembly.due || plan.Reconfigures(&p.view, &next):
			p.unassemble(err.Error())
			return false
		}
		var cannot error
		if next, cannot = plan.Retreat(&p.view, &next, failed|p.suspects); cannot != nil {
			p.unassemble(fmt.Sprintf("%v; without it %v", err, cannot))
			return false
		}
		p.number(&next)
	}
}

func (p *Pool) install(v *wire.View, on wire.Set) (failed wire.Set, err error) {
	v.Members.Raise(&p.view.Members)
	asked := p.clock.tick
	return p.each(on, func(id int) error {
		var pulse wire.Pulse
		err := p.ask(p.target(v, id), wire.OpInstall, v.ID, v, &pulse, func() bool { return p.suspects.Has(id) })
		if err != nil {
			p.suspect(id, err)
			return err
		}
		p.hear(id, &pulse, asked)
		return nil
	})
}

// adopt follows a commit.
func (p *Pool) adopt(v *wire.View) {
	before := p.view.Active
	v.Members.Raise(&p.view.Members)
	p.view = *v
	p.suspects &= v.Active
	for _, s := range p.io.busy {
		s.owed &= v.Active
	}
	for id := range (before &^ v.Active).All() {
		p.dismiss(id)
	}
	for id := range (v.Active &^ before).All() {
		p.welcome(id)
	}
	p.advanceAll()
}

// unassemble stops all I/O until the pool has assembled again.
func (p *Pool) unassemble(why string) {
	a := &p.assembly
	if !a.stuck {
		a.since = p.rt.Now()
	}
	a.reason, a.heard, a.shun, a.stuck = why, p.serial, 0, len(p.io.busy) > 0
	for id := range p.suspects.All() {
		if p.legs[id].faulty {
			a.shun |= wire.One(id)
		}
	}
	p.halt()
}

// halt voids every answer.
func (p *Pool) halt() {
	p.assembled, p.suspects, p.assembly.due = false, 0, false
	for _, s := range p.io.busy {
		s.void = true
	}
	for id := range wire.Everyone.All() {
		p.dismiss(id)
	}
	p.mon.Broadcast()
}
