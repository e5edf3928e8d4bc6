package control

import (
	"context"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/plan"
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
