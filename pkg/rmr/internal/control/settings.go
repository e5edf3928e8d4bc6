package control

import (
	"context"
	"errors"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/plan"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/survey"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// Settings changes what a view records beside its members.
type Settings struct{ commands }

// SetMinCopies sets W.
func (s *Settings) SetMinCopies(ctx context.Context, copies int) error {
	return s.set(ctx, func(v wire.View) (wire.View, error) {
		v.AutoW = false
		return plan.StepW(v, copies)
	})
}

// SetSync has change alter the limits on resync.
func (s *Settings) SetSync(ctx context.Context, change func(*wire.SyncSettings)) error {
	return s.set(ctx, func(v wire.View) (wire.View, error) {
		change(&v.Sync)
		return v, nil
	})
}

// SetLimits commits the limits on clients.
func (s *Settings) SetLimits(ctx context.Context, limits wire.Limits) error {
	step := func(v wire.View) (wire.View, error) {
		v.SetLimits(limits)
		return v, nil
	}
	if limits.IsZero() {
		return s.set(ctx, step)
	}
	return s.setWithNeed(ctx, "limits", step)
}

// SetProperty commits one property, or with an empty value removes it.
func (s *Settings) SetProperty(ctx context.Context, key, value string) error {
	step := func(v wire.View) (wire.View, error) {
		values := v.Properties.Map()
		values[key] = value
		properties, err := wire.NewProperties(values)
		v.SetProperties(properties)
		return v, err
	}
	if value == "" {
		return s.set(ctx, step)
	}
	return s.setWithNeed(ctx, "properties", step)
}

// DropNeed lets gateways without a feature serve the pool.
func (s *Settings) DropNeed(ctx context.Context, need wire.Features) error {
	return s.set(ctx, func(v wire.View) (wire.View, error) {
		v.GatewayNeeds = v.GatewayNeeds.Without(need)
		return v, nil
	})
}

func (s *Settings) set(ctx context.Context, step func(wire.View) (wire.View, error)) error {
	return s.whenSteady(ctx, func() error { return s.views.change(ctx, step) })
}

var errMembersChanged = errors.New("the members have changed meanwhile")

// Grow enlarges the pool. Members that are out follow when they join.
func (s *Settings) Grow(ctx context.Context, size int64) error {
	for {
		err := s.whenSteady(ctx, func() error { return s.grow(ctx, size) })
		if !errors.Is(err, errMembersChanged) {
			return err
		}
	}
}

// grow enlarges the active stores, and only then lets a view say so.
func (s *Settings) grow(ctx context.Context, size int64) error {
	start := s.view
	if size < start.Size {
		return s.Errorf("it has %d bytes, and cannot shrink to %d", start.Size, size)
	}
	shape := s.shape
	shape.Size = size
	if err := shape.Check(); err != nil {
		return s.Errorf("%w", err)
	}
	// No store grows unless all have room.
	if err := s.growStores(&start, &wire.Grow{Size: size, Check: true}); err != nil {
		return err
	}
	if err := s.growStores(&start, &wire.Grow{Size: size}); err != nil {
		return err
	}
	return s.views.change(ctx, func(v wire.View) (wire.View, error) {
		if v.Size >= size {
			return v, nil
		}
		for id := range v.Active.All() {
			grown := start.Active.Has(id) && v.Members[id].Store == start.Members[id].Store
			if !grown {
				return v, errMembersChanged
			}
		}
		v.Size = size
		return v, nil
	})
}

func (s *Settings) growStores(v *wire.View, request *wire.Grow) error {
	watch := s.views.watch
	refused := false
	_, err := s.Each(v, v.Active, func(id int) error {
		if !s.serving || s.view.ID != v.ID {
			return errMembersChanged
		}
		over := watch.whenDeactivated(id)
		err := s.Calls.Ask(s.Roster.Target(v, id), survey.Question{Op: wire.OpGrow, View: v.ID, Body: request, Abort: over})
		switch {
		case refusesSize(err):
			refused = true
		case err != nil && !over():
			watch.suspect(id, err)
		}
		return err
	})
	if refused {
		return s.Errorf("cannot grow: %w", err)
	}
	if err != nil {
		return errMembersChanged
	}
	return nil
}

// refusesSize tells a member that cannot grow from one that has left the view.
func refusesSize(err error) bool {
	r, ok := errors.AsType[*wire.Refusal](err)
	return ok && r.Code != wire.Unjoined && r.Code != wire.Stale && r.Code != wire.NoStore
}
