package control

import (
	"context"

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
	return s.setWithNeed(ctx, "limits", func(v wire.View) (wire.View, error) {
		v.Limits = limits
		v.GatewayNeeds = v.GatewayNeeds.With(wire.KeepsLimits)
		return v, nil
	})
}
