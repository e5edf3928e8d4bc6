package rmr

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/plan"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// change commits the views that step returns, until it returns the one that it
// was given. After a failure it goes on from whichever view holds then.
func (p *Pool) change(ctx context.Context, step func(wire.View) (wire.View, error)) error {
	for {
		if err := p.takeTurn(ctx); err != nil {
			return err
		}
		next, err := step(p.view)
		done := err != nil || next == p.view
		if !done {
			p.commit(next)
		}
		if p.endTurn(); err != nil {
			return p.errorf("%w", err)
		}
		if done {
			return nil
		}
	}
}

// locked runs f with the lock held, once the pool serves.
func (p *Pool) locked(ctx context.Context, f func() error) error {
	p.mon.Lock()
	defer p.mon.Unlock()
	if err := cmp.Or(p.await(ctx, p.settled), ctx.Err()); err != nil {
		return err
	}
	return f()
}

// enlisting is locked for one caller at a time, since a store that one has made
// would look to the next like the remains of a failed attempt.
func (p *Pool) enlisting(ctx context.Context, f func() error) error {
	return p.locked(ctx, func() error {
		if err := p.await(ctx, func() bool { return !p.enlistBusy }); err != nil {
			return err
		}
		p.enlistBusy = true
		defer func() {
			p.enlistBusy = false
			p.mon.Broadcast()
		}()
		for {
			if err := f(); !errors.Is(err, errLeft) {
				return err
			}
		}
	})
}

// errLeft sends the caller back for a new store. One that has left the pool must
// never return, since nobody has noted what it missed.
var errLeft = errors.New("the member has been removed meanwhile")

func (p *Pool) checkID(id int) error {
	switch all := p.view.All(); {
	case all == 0:
		return p.errorf("%s", p.assembly.reason)
	case !all.Has(id):
		return p.errorf("there is no member %d; it has %s", id, all)
	}
	return nil
}

func cannot(doing string, id int, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("cannot %s member %d: %w; add a member, wait for one to resync, or lower the least number of copies", doing, id, err)
}

// AddMember makes a store on a node, and adds it to the pool. It returns before
// the new member has resynced. For a node that is a member it returns that id.
func (p *Pool) AddMember(ctx context.Context, paths []rtrs.Addr) (id int, err error) {
	err = p.enlisting(ctx, func() error {
		full := func(v *wire.View) error {
			if v.All() == wire.Everyone {
				return fmt.Errorf("it has %d members, which is the most; replace or remove one", wire.MaxMembers)
			}
			return nil
		}
		known := false
		m, c, err := p.enlist(paths, func(existing int) error {
			if known = existing != 0; known {
				return nil
			}
			return full(&p.view)
		})
		if err != nil {
			return err
		}
		return p.change(ctx, func(v wire.View) (wire.View, error) {
			if id = v.Find(m.Store); id != 0 {
				return v, nil
			}
			if known {
				return v, errLeft
			}
			if err := full(&v); err != nil {
				return v, err
			}
			id = (wire.Everyone &^ v.All()).First()
			p.vacate(id, c)
			return plan.StepReplace(v, id, m)
		})
	})
	return id, err
}

// ReplaceMember gives a member's id to a new store. The old store is left as it
// is, and never counts again.
func (p *Pool) ReplaceMember(ctx context.Context, id int, paths []rtrs.Addr) error {
	return p.enlisting(ctx, func() error {
		if err := p.checkID(id); err != nil {
			return err
		}
		known := false
		m, c, err := p.enlist(paths, func(existing int) error {
			if known = existing == id; known {
				return nil
			}
			if existing != 0 {
				return fmt.Errorf("that node holds member %d, and can hold only one copy", existing)
			}
			_, err := plan.StepOut(p.view, id)
			return cannot("replace", id, err)
		})
		if err != nil {
			return err
		}
		return p.change(ctx, func(v wire.View) (wire.View, error) {
			if v.Members[id].Store == m.Store {
				v.Members[id].Addr, v.Disabled = m.Addr, v.Disabled&^wire.One(id)
				return v, nil
			}
			if known {
				return v, errLeft
			}
			if !v.Active.Has(id) {
				p.vacate(id, c)
			}
			v, err := plan.StepReplace(v, id, m)
			return v, cannot("replace", id, err)
		})
	})
}

// vacate forgets what is known of an id that is not active.
func (p *Pool) vacate(id int, next *contact) {
	l := &p.legs[id]
	old := l.contact
	*l = leg{contact: next, tenure: l.tenure + 1, joining: l.joining, reads: l.reads}
	p.edits.addr[id] = ""
	p.forget(old)
}

// enlist returns the store at paths, which it makes unless it is a member's
// already. It first passes that member's id, or 0, to check.
func (p *Pool) enlist(paths []rtrs.Addr, check func(existing int) error) (m wire.Member, c *contact, err error) {
	defer func() {
		if err != nil {
			err = p.errorf("%s: %w", rtrs.FormatPaths(paths), err)
			p.forget(c)
		}
	}()
	if m.Addr, err = storedForm(paths); err != nil {
		return m, nil, err
	}
	if c, err = p.contact(rtrs.FormatPaths(paths)); err != nil {
		return m, nil, err
	}
	c.link.Retry()
	shape := p.shape
	create := wire.Create{Shape: shape}
	report, err := p.probe(c, p.timeout, func() bool { return p.err != nil })
	// A session that was resting between attempts may not have seen the node start.
	for i := 0; i < 5 && errors.Is(err, rtrs.ErrDown) && p.sleep(p.clock.period/2); i++ {
		report, err = p.probe(c, p.timeout, func() bool { return p.err != nil })
	}
	switch {
	case wire.CodeOf(err) == wire.NoStore:
	case err != nil:
		return m, c, err
	case p.view.Find(report.Store) != 0:
		m.Store = report.Store
		return m, c, check(p.view.Find(m.Store))
	case report.Shape.Pool != shape.Pool && !report.State.View.ID.IsZero():
		return m, c, errors.New("the node has another pool of this name; remove that store first")
	case report.Holder != "":
		return m, c, fmt.Errorf("gateway %s is using the store there", report.Holder)
	case p.next.Less(report.State.View.ID):
		return m, c, errors.New("the store there is newer than this gateway knows; another gateway has served the pool")
	default:
		create.Over, create.Seen = report.Store, report.Mark()
	}
	if err := check(0); err != nil {
		return m, c, err
	}
	m.Store, create.Shape.Size = wire.NewID(p.rt.Uint64), p.view.Size
	return m, c, p.ask(target{c, m.Store}, wire.OpCreate, wire.ViewID{}, &create, nil, nil)
}

// RemoveMember takes a member out of the pool. Its store is left as it is, and
// never counts again.
func (p *Pool) RemoveMember(ctx context.Context, id int) error {
	return p.locked(ctx, func() error {
		if err := p.checkID(id); err != nil {
			return err
		}
		store := p.view.Members[id].Store
		return p.change(ctx, func(v wire.View) (wire.View, error) {
			if v.Members[id].Store != store {
				if !v.All().Has(id) {
					p.vacate(id, nil)
				}
				return v, nil
			}
			v, err := plan.StepRemove(v, id)
			return v, cannot("remove", id, err)
		})
	})
}

// DisableMember keeps a member out until it is enabled, across restarts too.
func (p *Pool) DisableMember(ctx context.Context, id int) error {
	return p.locked(ctx, func() error {
		if err := p.checkID(id); err != nil {
			return err
		}
		err := p.change(ctx, func(v wire.View) (wire.View, error) {
			if !v.All().Has(id) {
				return v, nil
			}
			v, err := plan.StepOut(v, id)
			return v, cannot("disable", id, err)
		})
		if c := p.legs[id].contact; err == nil && c != nil {
			p.release(c)
		}
		return err
	})
}

// EnableMember lets a disabled member join. A pool that is waiting may use it at once.
func (p *Pool) EnableMember(ctx context.Context, id int) error {
	return p.edit(ctx, id, func() error {
		p.edits.enable |= wire.One(id)
		p.legs[id].retryAt, p.legs[id].delay = p.rt.Now(), 0
		return nil
	})
}

// edit has f add to the edits, and waits until they are recorded or the pool is seen to wait.
func (p *Pool) edit(ctx context.Context, id int, f func() error) error {
	p.mon.Lock()
	defer p.mon.Unlock()
	quiet := func() bool { return p.settled() || !p.assembled && p.assembly.blocked }
	if err := p.await(ctx, quiet); err != nil {
		return err
	}
	if err := p.checkID(id); err != nil {
		return err
	}
	if err := f(); err != nil {
		return p.errorf("member %d: %w", id, err)
	}
	p.mon.Broadcast()
	heard := p.assembly.heard
	return p.await(ctx, func() bool { return quiet() && (p.assembled || p.assembly.heard > heard+2*uint64(len(p.contacts))) })
}
