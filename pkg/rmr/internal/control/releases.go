package control

import (
	"context"
	"errors"
	"fmt"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/survey"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// askInReach asks the members whose nodes are connected, whether they are active or not.
func (s *state) askInReach(ids wire.Set, ask func(id int) error) error {
	for id := range ids.All() {
		if node := s.Roster.Members[id].Node; node == nil || node.Link.Err() != nil {
			ids &^= wire.One(id)
		}
	}
	return errors.Join(s.Tasks.Each(ids, ask)[:]...)
}

// checkReleases names each member that is too old to hold a view with needs, such as the pool would
// have with what. It returns the view whose active members it has all found new enough, or none.
func (s *state) checkReleases(what string) (checked wire.ViewID, err error) {
	v := s.view
	if v.HasNeeds() {
		return v.ID, nil
	}
	var able wire.Set
	err = s.askInReach(v.All(), func(id int) error {
		report, err := s.Calls.Probe(s.Roster.Members[id].Node)
		if err != nil {
			return nil //nolint:nilerr // it is not found new enough
		}
		if !report.Can.Has(wire.WholeViews) {
			return fmt.Errorf("%s: %w", s.Roster.Name(&v, id), survey.TooOld(what))
		}
		able |= wire.One(id)
		return nil
	})
	if err == nil && v.Active&^able == 0 {
		checked = v.ID
	}
	return checked, err
}

// mayGainNeed reports whether the active members of v can hold a view with needs, given the result of checkReleases.
func mayGainNeed(v *wire.View, checked wire.ViewID) bool { return v.HasNeeds() || v.ID == checked }

// setWithNeed commits a step that leaves the view with a need. It first makes sure that the
// members can hold such a view, and what names the step for one that cannot.
func (c commands) setWithNeed(ctx context.Context, what string, step func(wire.View) (wire.View, error)) error {
	return c.whenSteady(ctx, func() error {
		for {
			checked, err := c.checkReleases(what)
			if err != nil {
				return c.Errorf("%w", err)
			}
			err = c.views.change(ctx, func(v wire.View) (wire.View, error) {
				if !mayGainNeed(&v, checked) {
					return v, errMembersChanged
				}
				return step(v)
			})
			if !errors.Is(err, errMembersChanged) {
				return err
			}
			c.Tasks.Sleep(c.Clock.Period)
		}
	})
}
