package gateway

// Pools that come and go, one at a time. apply.go makes a whole list of changes.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
)

var (
	// ErrServed refuses to add a pool whose name the gateway serves already.
	ErrServed = errors.New("this gateway serves a pool of that name already")
	// ErrNotServed means that the gateway has no pool of that name.
	ErrNotServed = errors.New("this gateway does not serve it")
	// ErrUnflushed means that a pool has been removed, and that its last flush has failed.
	ErrUnflushed = errors.New("it was removed, and its last writes may be lost, so check its file system")

	errResuming   = errors.New("it is still resuming its device, which may be in use; try again in a moment")
	errNotDynamic = errors.New("this gateway serves only the pools that it was started with")
)

// Add takes on a pool, in a gateway that is [Config.Dynamic]. It checks what can be
// checked without the members, and then serves in the background; see [Gateway.Await].
// The pool takes the place of one of its name that has ended, for whatever reason.
func (g *Gateway) Add(ctx context.Context, p PoolConfig) error {
	if !g.config.Dynamic {
		return errNotDynamic
	}
	return g.add(ctx, p)
}

func (g *Gateway) add(ctx context.Context, p PoolConfig) error {
	g.changing.Lock()
	defer g.changing.Unlock()
	if g.life.Err() != nil {
		return fmt.Errorf("pool %s: %w", p.Name, ErrStopping)
	}
	old := g.find(p.Name)
	if old != nil && !old.lifecycle.hasEnded() {
		return old.wrap(ErrServed)
	}
	if err := checkBeside(configsOf(g.live()), p); err != nil {
		return err
	}
	v, err := g.plan(ctx, p)
	if err != nil {
		return err
	}
	if err := v.open(g.client); err != nil {
		v.closePool()
		return v.wrap(err)
	}
	g.noteTenant(v)
	g.launch(v)
	g.enlist(v, old)
	return nil
}

// enlist lists v, in the place of old unless that is nil. A list that is full gives up a volume that has ended.
func (g *Gateway) enlist(v, old *volume) {
	g.mu.Lock()
	if old == nil && len(g.volumes) >= MaxPools {
		ended := slices.IndexFunc(g.volumes, func(v *volume) bool { return v.lifecycle.hasEnded() })
		old = g.volumes[ended]
	}
	if old == nil {
		g.volumes = append(g.volumes, v)
	} else {
		g.volumes[slices.Index(g.volumes, old)] = v
	}
	g.mu.Unlock()
	if old != nil {
		g.discard(old)
	}
}

// discard closes what a volume has kept open since its end. It is no longer listed.
func (g *Gateway) discard(v *volume) {
	v.closeControl()
	shared := slices.ContainsFunc(g.list(), func(other *volume) bool { return other.front == v.front })
	if !shared {
		v.front.shutDown()
	}
}

// Await waits until a pool's socket or device can be used, and returns the way to command
// it. The status names both. If the pool has ended, Await says why.
func (g *Gateway) Await(ctx context.Context, pool string) (Remote, error) {
	v := g.find(pool)
	if v == nil {
		return Remote{}, fmt.Errorf("pool %s: %w", pool, ErrNotServed)
	}
	select {
	case <-v.lifecycle.usable:
	case <-v.lifecycle.ended:
	case <-ctx.Done():
		return Remote{}, fmt.Errorf("%s: %w", v.status().Summary(), ctx.Err())
	}
	if v.lifecycle.hasEnded() {
		return Remote{}, v.wrap(cmp.Or(v.lifecycle.err, ErrNotServed))
	}
	return v.remote(), nil
}

// Remove lets go of a pool, in a gateway that is [Config.Dynamic]. It detaches the devices of
// the pool and its snapshots, answers what the sockets' clients have sent, disconnects them, and flushes.
//
// If a device is in use, is being resumed, or cannot be flushed before ctx ends, the pool stays. With force
// it goes regardless, and the device's users get I/O errors.
//
// If the last flush fails, the pool goes all the same, and the error wraps [ErrUnflushed] and the cause.
// A pool that had ended before the call has had its error reported by [Gateway.Await] and the status.
func (g *Gateway) Remove(ctx context.Context, pool string, force bool) error {
	if !g.config.Dynamic {
		return errNotDynamic
	}
	v := g.find(pool)
	if v == nil {
		return fmt.Errorf("pool %s: %w", pool, ErrNotServed)
	}
	if g.life.Err() != nil {
		return v.wrap(ErrStopping) // Its device is for the successor.
	}
	if v.device.resuming.Load() && !force {
		return v.wrap(errResuming)
	}
	hadEnded := v.lifecycle.hasEnded()
	if err := v.detach(ctx, force); err != nil {
		return v.wrap(err)
	}
	v.lifecycle.stop()
	<-v.lifecycle.ended
	// A pool that was only starting may have attached its device meanwhile.
	err := v.detach(ctx, force)
	g.delist(v)
	if loss := v.lifecycle.loss(); loss != nil && !hadEnded {
		err = errors.Join(fmt.Errorf("%w; %w", loss, ErrUnflushed), err)
	}
	return v.wrap(err)
}

func (g *Gateway) delist(v *volume) {
	g.changing.Lock()
	defer g.changing.Unlock()
	g.mu.Lock()
	g.volumes = slices.DeleteFunc(g.volumes, func(other *volume) bool { return other == v })
	g.mu.Unlock()
	g.discard(v)
}

// find returns nil if no volume has that name.
func (g *Gateway) find(pool string) *volume {
	for _, v := range g.list() {
		if v.config.Name == pool {
			return v
		}
	}
	return nil
}

// live returns the volumes that have not ended.
func (g *Gateway) live() []*volume {
	return slices.DeleteFunc(g.list(), func(v *volume) bool { return v.lifecycle.hasEnded() })
}

func configsOf(volumes []*volume) []PoolConfig {
	var configs []PoolConfig
	for _, v := range volumes {
		configs = append(configs, v.config)
	}
	return configs
}
