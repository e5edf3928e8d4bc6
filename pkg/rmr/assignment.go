package rmr

import (
	"context"
	"errors"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/plan"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// The errors of assignments.
var (
	// ErrNotAssigned ends a pool that is not assigned to [PoolConfig.Assignee].
	ErrNotAssigned = plan.ErrNotAssigned
	// ErrAssigned means that [Pool.Assign] has met another assignment.
	ErrAssigned = plan.ErrAssigned
)

// Assign records in the pool that a host may serve it; see [PoolConfig.Assignee]. A pool is assigned
// to one host, or is shared by up to four whose gateways are migratable. Repeating it changes nothing.
// Daemons of release 1 refuse a pool while it is assigned.
func (p *Pool) Assign(ctx context.Context, host string, shared bool) error {
	if err := wire.CheckAssignee(host); err != nil {
		return p.errorf("%w", err)
	}
	return p.control.Settings.Assign(ctx, host, shared)
}

// Unassign undoes Assign. No gateway of that host acknowledges a write that is submitted after its return.
// A host cannot unassign itself: open the pool elsewhere, with [PoolConfig.Evict].
func (p *Pool) Unassign(ctx context.Context, host string) error {
	if err := wire.CheckAssignee(host); err != nil {
		return p.errorf("%w", err)
	}
	return p.control.Settings.Unassign(ctx, host)
}

// SetProperty keeps a short text in the pool, which [Status] shows. An empty value removes it. A key has
// the rule of [CheckName], and a pool has at most 8 properties, with 384 bytes in all. Daemons of
// release 1 refuse a pool while it has any.
func (p *Pool) SetProperty(ctx context.Context, key, value string) error {
	return p.control.Settings.SetProperty(ctx, key, value)
}

func (cfg PoolConfig) checkAssignee() error {
	switch {
	case cfg.Assignee == "":
		return nil
	case cfg.Evict != "":
		return errors.New("the gateway of an assigned host cannot evict another")
	}
	return wire.CheckAssignee(cfg.Assignee)
}
