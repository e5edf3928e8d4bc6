package control

// The members change one step at a time, each in a view of its own: first a member is
// taken out of the active set, and only then is its id freed or given to another store.
// Each command can be run again after it was cut short, and goes on from where it stood.

import (
	"context"
	"errors"
	"fmt"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/plan"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/survey"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// Members adds, replaces, removes, disables and enables members.
type Members struct {
	commands
	patrol *patrol
	// enlisting admits one caller at a time, since a store that one has made would look
	// to the next like the remains of a failed attempt.
	enlisting bool
}

// Add makes a store on a node, and adds it to the pool. For a node that is a member it
// returns that id.
func (m *Members) Add(ctx context.Context, paths []rtrs.Addr) (id int, err error) {
	err = m.enlist(ctx, paths, m.mayAdd, func(c *candidate, v wire.View) (wire.View, error) {
		id = v.Find(c.member.Store)
		if id != 0 {
			return v, nil
		}
		if c.id != 0 {
			return v, errMembersChanged
		}
		if err := checkFreeID(&v); err != nil {
			return v, err
		}
		id = (wire.Everyone &^ v.All()).First()
		m.vacate(id, c.node)
		return plan.StepReplace(v, id, c.member)
	})
	return id, err
}

func (m *Members) mayAdd(c *candidate) error {
	if m.view.Witnesses().Has(c.id) {
		return fmt.Errorf("that node is the witness, member %d, and can hold no copy; remove the witness first", c.id)
	}
	if c.id != 0 {
		return nil
	}
	return checkFreeID(&m.view)
}

func checkFreeID(v *wire.View) error {
	if v.All() == wire.Everyone {
		return fmt.Errorf("it has %d members, which is the most; replace or remove one", wire.MaxMembers)
	}
	return nil
}

// Replace gives a member's id to a new store.
func (m *Members) Replace(ctx context.Context, id int, paths []rtrs.Addr) error {
	if err := m.whenSteady(ctx, func() error { return m.checkID(id) }); err != nil {
		return err
	}
	mayReplace := func(c *candidate) error {
		c.witness = id == m.view.Witness
		switch {
		case !m.view.All().Has(id):
			return fmt.Errorf("there is no member %d any more", id)
		case c.id == id:
			return nil
		case c.id != 0:
			return fmt.Errorf("that node holds member %d, and can hold only one copy", c.id)
		}
		_, err := plan.StepOut(m.view, id)
		return cannot("replace", id, err)
	}
	return m.enlist(ctx, paths, mayReplace, func(c *candidate, v wire.View) (wire.View, error) {
		if v.Members[id].Store == c.member.Store {
			v.Members[id].Addr = c.member.Addr
			v.Disabled &^= wire.One(id)
			return v, nil
		}
		if c.id != 0 || c.witness != (id == v.Witness) {
			return v, errMembersChanged
		}
		if plan.IsReplaceable(&v, id) {
			m.vacate(id, c.node)
		}
		next, err := plan.StepReplace(v, id, c.member)
		return next, cannot("replace", id, err)
	})
}

// enlist makes sure of a store at paths, if check allows, and then commits the views
// that step returns. After errMembersChanged it looks at the node again: a store that has
// left the pool must never return, since nobody has noted what it missed.
func (m *Members) enlist(ctx context.Context, paths []rtrs.Addr, check func(*candidate) error, step func(*candidate, wire.View) (wire.View, error)) error {
	return m.whenSteady(ctx, func() error {
		if err := m.await(ctx, func() bool { return !m.enlisting }); err != nil {
			return err
		}
		m.enlisting = true
		defer func() {
			m.enlisting = false
			m.Tasks.Broadcast()
		}()
		for {
			c, err := m.prepare(paths, check)
			if err != nil {
				return err
			}
			err = m.views.change(ctx, func(v wire.View) (wire.View, error) { return step(c, v) })
			if !errors.Is(err, errMembersChanged) {
				return err
			}
		}
	})
}

// vacate forgets what is known of an id that is not active. next is where its new store
// is, or nil.
func (m *Members) vacate(id int, next *survey.Node) {
	old := m.Roster.Members[id].Node
	m.Roster.Members[id] = survey.Member{Node: next}
	m.views.watch.forget(id)
	m.edits.addr[id] = ""
	if old != nil && old != next {
		m.patrol.remember(old.Link.Addr())
		m.Roster.Forget(old)
	}
}

// Remove takes a member out of the pool.
func (m *Members) Remove(ctx context.Context, id int) error {
	return m.whenSteady(ctx, func() error {
		if err := m.checkID(id); err != nil {
			return err
		}
		store := m.view.Members[id].Store
		return m.views.change(ctx, func(v wire.View) (wire.View, error) {
			if v.Members[id].Store == store {
				next, err := plan.StepRemove(v, id)
				return next, cannot("remove", id, err)
			}
			if !v.All().Has(id) {
				m.vacate(id, nil)
			}
			return v, nil
		})
	})
}

// Disable keeps a member out until it is enabled.
func (m *Members) Disable(ctx context.Context, id int) error {
	return m.whenSteady(ctx, func() error {
		if err := m.checkID(id); err != nil {
			return err
		}
		err := m.views.change(ctx, func(v wire.View) (wire.View, error) {
			if !v.All().Has(id) {
				return v, nil
			}
			next, err := plan.StepOut(v, id)
			return next, cannot("disable", id, err)
		})
		if err != nil {
			return err
		}
		if node := m.Roster.Members[id].Node; node != nil {
			m.Calls.Release(node)
		}
		return nil
	})
}

// Enable lets a member join that is disabled or set aside. A pool that is waiting may use it at once.
func (m *Members) Enable(ctx context.Context, id int) error {
	return m.edit(ctx, id, func() error {
		m.edits.enable |= wire.One(id)
		m.aside &^= wire.One(id)
		m.views.watch.members[id].backoff.reset(m.now())
		return nil
	})
}

func cannot(doing string, id int, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("cannot %s member %d: %w; first bring another member back, add one, or lower min-copies", doing, id, err)
}
