package control

import (
	"context"
	"errors"
	"fmt"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/survey"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// candidate is a node that is to hold a member.
type candidate struct {
	node   *survey.Node
	member wire.Member
	// id is that of the member whose store the node has already, or 0.
	id int
	// occupant is the store, if any, that a new one would overwrite.
	occupant *wire.Report
	witness  bool // it is to hold no data
}

// WouldOverwrite describes the copy that a new store at paths would overwrite, or returns "".
func (m *Members) WouldOverwrite(ctx context.Context, paths []rtrs.Addr) (what string, err error) {
	addr := rtrs.FormatPaths(paths)
	err = m.whenSteady(ctx, func() error {
		var c candidate
		err := m.Nodes.Briefly(addr, func(n *survey.Node) error {
			c.node = n
			return m.examine(&c)
		})
		if err != nil {
			return m.Errorf("%s: %w", addr, err)
		}
		if c.occupant != nil && !c.occupant.State.View.ID.IsZero() {
			old := &c.occupant.State.View
			what = fmt.Sprintf("the node at %s holds an old copy of pool %s, from when it was member %d",
				addr, m.Name, old.Find(c.occupant.Store))
		}
		return nil
	})
	return what, err
}

// prepare returns the store at paths, which it makes unless it is a member's already.
// It first lets check refuse.
func (m *Members) prepare(paths []rtrs.Addr, check func(*candidate) error) (_ *candidate, err error) {
	addr := rtrs.FormatPaths(paths)
	c := new(candidate)
	defer func() {
		if err != nil {
			err = m.Errorf("%s: %w", addr, err)
			m.Roster.Forget(c.node)
		}
	}()
	c.member.Addr, err = survey.RecordedForm(paths)
	if err != nil {
		return nil, err
	}
	c.node, err = m.Nodes.At(addr)
	if err != nil {
		return nil, err
	}
	if err := m.examine(c); err != nil {
		return nil, err
	}
	if err := check(c); err != nil {
		return nil, err
	}
	if c.id != 0 {
		return c, nil
	}
	return c, m.makeStore(c)
}

// examine finds out what the candidate's node holds, and refuses what must not be overwritten.
func (m *Members) examine(c *candidate) error {
	report, err := m.probeFresh(c.node)
	if wire.CodeOf(err) == wire.NoStore {
		return nil
	}
	if err != nil {
		return err
	}
	c.id = m.view.Find(report.Store)
	switch {
	case c.id != 0:
		c.member.Store = report.Store
		return nil
	case report.Shape.Pool != m.shape.Pool && !report.State.View.ID.IsZero():
		return errors.New("the node has another pool of this name; check the address, or remove that store if it is not wanted")
	case report.Holder != "":
		return fmt.Errorf("gateway %s is using the store there", report.Holder)
	case m.views.last.Less(report.State.View.ID):
		return errors.New("the store there may hold newer data, since another gateway has served the pool from it; choose another node")
	}
	c.occupant = report
	return nil
}

// probeFresh allows for a session that was between two attempts to connect, and so
// has not seen the node start.
func (m *Members) probeFresh(n *survey.Node) (*wire.Report, error) {
	n.Link.Retry()
	for retries := 5; ; retries-- {
		report, err := m.Calls.Probe(n)
		if retries == 0 || !errors.Is(err, rtrs.ErrDown) {
			return report, err
		}
		m.Tasks.Sleep(m.Clock.Period / 2)
	}
}

func (m *Members) makeStore(c *candidate) error {
	create := wire.Create{Shape: m.shape}
	create.Shape.Size = m.view.Size
	if c.witness {
		create.Shape = m.shape.OfWitness()
	}
	if c.occupant != nil {
		create.Over = c.occupant.Store
		create.Seen = c.occupant.Mark()
	}
	c.member.Store = wire.NewID(m.Tasks.Runtime.Uint64)
	to := survey.Target{Node: c.node, Store: c.member.Store}
	err := m.Calls.Ask(to, survey.Question{Op: wire.OpCreate, Body: &create})
	if err != nil || !c.witness {
		return err
	}
	err = m.Calls.Require(c.node, wire.KnowsWitness, "a witness")
	if err != nil {
		// What cannot be undone now is overwritten by the next attempt.
		_ = m.Calls.Ask(to, survey.Question{Op: wire.OpDelete, Body: &wire.Delete{Undo: true}})
	}
	return err
}
