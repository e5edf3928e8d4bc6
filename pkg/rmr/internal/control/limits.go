package control

import (
	"context"
	"errors"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// SetLimits commits the limits on clients. While it has any, the pool keeps away every
// gateway that would not heed them.
func (s *Settings) SetLimits(ctx context.Context, limits wire.Limits) error {
	if limits.IsZero() {
		return s.set(ctx, func(v wire.View) (wire.View, error) {
			v.Limits = limits
			v.GatewayNeeds = v.GatewayNeeds.Without(wire.KeepsLimits)
			return v, nil
		})
	}
	return s.whenSteady(ctx, func() error {
		for {
			err := s.impose(ctx, limits)
			if !errors.Is(err, errMembersChanged) {
				return err
			}
			s.Tasks.Sleep(s.Clock.Period)
		}
	})
}

func (s *Settings) impose(ctx context.Context, limits wire.Limits) error {
	checked, err := s.checkReleases("limits")
	if err != nil {
		return s.Errorf("%w", err)
	}
	return s.views.change(ctx, func(v wire.View) (wire.View, error) {
		if !v.HasNeeds() && v.ID != checked {
			return v, errMembersChanged
		}
		v.Limits = limits
		v.GatewayNeeds = v.GatewayNeeds.With(wire.KeepsLimits)
		return v, nil
	})
}
