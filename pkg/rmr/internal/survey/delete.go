package survey

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/plan"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// Delete removes a pool that is not being served from all its members. Unless
// forced, it changes nothing if one is out of reach.
func Delete(ctx context.Context, cfg Config, force bool) error {
	return visit(ctx, cfg, func(s *Survey) error {
		c, err := s.look()
		if errors.Is(err, plan.ErrNoView) {
			return s.deleteUnfinished(err, force)
		}
		if err != nil {
			return err
		}
		return s.deletePool(c, force)
	})
}

// DeleteUnfinishedClone leaves any other pool alone. It fails if the clone is still being filled.
func DeleteUnfinishedClone(ctx context.Context, cfg Config) error {
	return visit(ctx, cfg, func(s *Survey) error {
		c, err := s.look()
		unfinished := err == nil && c.View.GatewayNeeds.Has(wire.UnfinishedClone)
		if !unfinished {
			return nil // Creating a pool reports whatever else is wrong with its nodes.
		}
		// An absent member may have a newer view, in which the clone is finished.
		if c.View.All()&^c.Present != 0 {
			return fmt.Errorf("%w, and not all of its members answer; bring them back, or delete the pool", plan.ErrUnfinished)
		}
		return s.deletePool(c, false)
	})
}

func (s *Survey) deletePool(c *plan.Census, force bool) error {
	if holder := c.Holder(); holder != "" {
		return fmt.Errorf("%w, %s; stop it first", plan.ErrHeld, holder)
	}
	v := &c.View
	for id := range (v.All() &^ c.Present).All() {
		if m := &s.Roster.Members[id]; !m.Faulty && !force {
			why := strings.TrimPrefix(m.Reason, s.Roster.Address(v, id)+": ")
			return fmt.Errorf("%s: %s; bring it back, or force the deletion and remove its store on its node", s.Roster.Name(v, id), why)
		}
	}
	_, err := s.Each(v, c.Present, func(id int) error { return s.deleteStore(s.Roster.Target(v, id)) })
	return err
}

// deleteUnfinished removes the remains of a creation. If there are none, it returns noView.
func (s *Survey) deleteUnfinished(noView error, force bool) error {
	nodes := s.Nodes.All()
	silent := slices.ContainsFunc(nodes, func(n *Node) bool { return n.report == nil && !n.lacksStore() })
	remains := slices.DeleteFunc(slices.Clone(nodes), func(n *Node) bool { return n.report == nil })
	if silent && !force || len(remains) == 0 {
		return noView
	}
	for _, n := range remains {
		if err := s.deleteStore(Target{n, n.report.Store}); err != nil {
			return err
		}
	}
	return nil
}

func (s *Survey) deleteStore(t Target) error {
	return s.Calls.Ask(t, Question{Op: wire.OpDelete, Body: &wire.Delete{}})
}
