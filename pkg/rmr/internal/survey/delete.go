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
// forced, it changes nothing if one is out of reach, or if the pool is assigned.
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

// DeleteIf is Delete without force, and first asks check, with the census on which it then acts.
// The picture is nil for the remains of a creation.
func DeleteIf(ctx context.Context, cfg Config, check func(*Picture) error) error {
	return visit(ctx, cfg, func(s *Survey) error {
		ask := func(p *Picture) (err error) {
			s.Tasks.Unlocked(func() { err = check(p) })
			return err
		}
		c, err := s.look()
		if errors.Is(err, plan.ErrNoView) && !errors.Is(err, ErrNoPool) {
			if refusal := ask(nil); refusal != nil {
				return fmt.Errorf("%w: %w", refusal, err)
			}
			return s.deleteUnfinished(err, false)
		}
		if err != nil {
			return err
		}
		if err := ask(s.picture(c)); err != nil {
			return err
		}
		if err := s.checkNoneStays(c); err != nil {
			return err
		}
		return s.deletePool(c, false)
	})
}

// checkNoneStays refuses a pool with a store that would come back with its disk, and may have a newer view.
func (s *Survey) checkNoneStays(c *plan.Census) error {
	for id := range (c.View.All() &^ c.Present).All() {
		if m := &s.Roster.Members[id]; m.Node != nil && m.Node.hasUnusableStore() {
			return fmt.Errorf("%s: %s; bring it back, or remove the store on its node", s.Roster.Name(&c.View, id), m.Reason)
		}
	}
	return nil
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
	if hosts := v.Assignment.Names(); hosts != nil && !force {
		return fmt.Errorf("%w, to %s, which may still use it; delete its volume in Kubernetes, or force the deletion",
			plan.ErrAssigned, strings.Join(hosts, ", "))
	}
	for id := range (v.All() &^ c.Present).All() {
		if m := &s.Roster.Members[id]; !m.Faulty && !force {
			return fmt.Errorf("%s: %s; bring it back, or force the deletion and remove its store on its node", s.Roster.Name(v, id), m.Reason)
		}
	}
	// The stale stores go first, so that a deletion that is cut short leaves the newest view.
	remove := func(id int) error { return s.deleteStore(s.Roster.Target(v, id)) }
	stale := staleMembers(c)
	if _, err := s.Each(v, stale, remove); err != nil {
		return err
	}
	_, err := s.Each(v, c.Present&^stale, remove)
	return err
}

func staleMembers(c *plan.Census) (ids wire.Set) {
	for id := range c.Present.All() {
		if c.Reports[id].State.View.ID != c.View.ID {
			ids |= wire.One(id)
		}
	}
	return ids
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
			return fmt.Errorf("%s: %w", n.Link.Addr(), err)
		}
	}
	return nil
}

func (s *Survey) deleteStore(t Target) error {
	return s.Calls.Ask(t, Question{Op: wire.OpDelete, Body: &wire.Delete{}})
}
