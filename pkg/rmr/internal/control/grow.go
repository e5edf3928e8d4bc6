package control

import (
	"context"
	"errors"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/survey"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// Grow enlarges the pool. Members that are out follow when they join.
func (s *Settings) Grow(ctx context.Context, size int64) error {
	for {
		err := s.whenAlone(ctx, func() error { return s.grow(ctx, size) })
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
