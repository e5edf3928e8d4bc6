package control

import (
	"context"
	"fmt"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/plan"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// Assign commits that a host may serve the pool.
func (s *Settings) Assign(ctx context.Context, host string, shared bool) error {
	return s.setWithNeed(ctx, "assignments", func(v wire.View) (wire.View, error) { return plan.StepAssign(v, host, shared) })
}

// Unassign commits that a host may not serve the pool. This gateway's epoch has fenced
// that host's, and the view keeps it from starting another.
func (s *Settings) Unassign(ctx context.Context, host string) error {
	return s.set(ctx, func(v wire.View) (wire.View, error) {
		if host == s.cfg.Assignee {
			return v, fmt.Errorf("host %s holds it, and must be evicted before it is unassigned", host)
		}
		return plan.StepUnassign(v, host), nil
	})
}
