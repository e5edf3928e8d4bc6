package gateway

import (
	"context"

	"github.com/rmr-nbd/rmr/internal/control"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

// The calls with which an orchestrator keeps its records in a pool. No gateway of release 1 knows them.
const (
	Assign      = control.Method[Assignment, control.None]("assign")
	Unassign    = control.Method[string, control.None]("unassign")
	SetProperty = control.Method[Property, control.None]("property set")
)

// Assignment holds the arguments of [rmr.Pool.Assign].
type Assignment struct {
	Host   string
	Shared bool
}

// Property holds the arguments of [rmr.Pool.SetProperty].
type Property struct{ Key, Value string }

func registerAssignmentCommands(v *volume, mux *control.Mux) {
	handle(v, mux, Assign, serving(v, func(ctx context.Context, a Assignment) error {
		return v.pool.Present().Assign(ctx, a.Host, a.Shared)
	}))
	handle(v, mux, Unassign, serving(v, onPresent(v, (*rmr.Pool).Unassign)))
	handle(v, mux, SetProperty, serving(v, func(ctx context.Context, p Property) error {
		return v.pool.Present().SetProperty(ctx, p.Key, p.Value)
	}))
}
