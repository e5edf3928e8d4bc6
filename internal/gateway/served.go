package gateway

import (
	"context"
	"fmt"

	"github.com/rmr-nbd/rmr/internal/control"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

// Served is one of a gateway's pools, as seen from the gateway's own process. It may have ended.
type Served struct{ v *volume }

// Lookup fails with [ErrNotServed] if the gateway has no pool of that name.
func (g *Gateway) Lookup(pool string) (Served, error) {
	v := g.find(pool)
	if v == nil {
		return Served{}, fmt.Errorf("pool %s: %w", pool, ErrNotServed)
	}
	return Served{v}, nil
}

// Status never waits.
func (s Served) Status() Status { return s.v.status() }

// Socket takes the pool's commands.
func (s Served) Socket() control.Socket { return s.v.control.Socket }

// Pool is for reading past the kernel's cache. It must not be kept, since a hand-over replaces it.
func (s Served) Pool() *rmr.Pool { return s.v.pool.Present() }

// Survey asks the members about the pool of that name, whichever id it has.
func (s Served) Survey(ctx context.Context) (rmr.Status, error) {
	return s.v.client.Survey(ctx, s.v.config.Name, s.v.config.Members)
}

// Fit passes the pool's size on to its device, also if another gateway has grown the pool.
func (s Served) Fit(ctx context.Context) error { return s.v.wrap(s.v.fit(ctx)) }

// Done is closed once the gateway has let go of the pool.
func (s Served) Done() <-chan struct{} { return s.v.lifecycle.ended }

// HasEnded reports whether [Served.Done] is closed.
func (s Served) HasEnded() bool { return s.v.lifecycle.hasEnded() }

// Err says why the pool has ended. It is nil until then, and after a stop, a detach or a removal.
func (s Served) Err() error {
	if !s.HasEnded() {
		return nil
	}
	return s.v.lifecycle.err
}
