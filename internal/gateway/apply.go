package gateway

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"sync"
)

// Changes is what [Gateway.Apply] has done, by the names of the pools.
type Changes struct {
	Added, Removed []string
	// Outdated pools have other settings in the list, and go on with those that they had.
	Outdated []string
	// Failed says why some pools could not be added or removed, or were removed without a last flush.
	Failed error
}

// Apply adds and removes pools until the gateway has those of the list. It leaves alone
// the pools that it serves already, and those whose end was [Final]. If it finds a
// mistake in the list, it returns that and changes nothing.
func (g *Gateway) Apply(ctx context.Context, wanted []PoolConfig) (Changes, error) {
	if !g.config.Dynamic {
		return Changes{}, errNotDynamic
	}
	if err := CheckPools(wanted); err != nil {
		return Changes{}, err
	}
	d := g.compare(wanted)
	if err := g.rehearse(ctx, d); err != nil {
		return Changes{}, err
	}
	c := Changes{Outdated: d.outdated}
	for i, err := range g.removeAll(ctx, d.leaving) {
		c.record(&c.Removed, d.leaving[i].Name, err)
	}
	for _, p := range d.coming {
		c.record(&c.Added, p.Name, g.add(ctx, p))
	}
	return c, nil
}

func (c *Changes) record(done *[]string, pool string, err error) {
	c.Failed = errors.Join(c.Failed, err)
	if err == nil || errors.Is(err, ErrUnflushed) {
		*done = append(*done, pool)
	}
}

// difference is how a list of pools differs from those that a gateway has.
type difference struct {
	staying, leaving []PoolConfig // with their present settings
	coming           []PoolConfig
	outdated         []string
}

func (g *Gateway) compare(wanted []PoolConfig) (d difference) {
	for _, v := range g.list() {
		isWanted := slices.ContainsFunc(wanted, func(p PoolConfig) bool { return p.Name == v.config.Name })
		if !isWanted {
			d.leaving = append(d.leaving, v.config)
		}
	}
	for _, p := range wanted {
		v := g.find(p.Name)
		if v == nil || v.lifecycle.hasEnded() && !v.lifecycle.isFinal() {
			d.coming = append(d.coming, p)
			continue
		}
		d.staying = append(d.staying, v.config)
		p.Takeover = v.config.Takeover // It matters only at the start.
		if !reflect.DeepEqual(p, v.config) {
			d.outdated = append(d.outdated, p.Name)
		}
	}
	return d
}

// rehearse checks the coming pools, and disturbs nobody.
func (g *Gateway) rehearse(ctx context.Context, d difference) error {
	g.changing.Lock()
	defer g.changing.Unlock()
	for _, p := range d.coming {
		if err := checkBeside(d.staying, p); err != nil {
			return err
		}
		inherits := slices.ContainsFunc(d.leaving, func(old PoolConfig) bool { return clash(old, p) != nil })
		if inherits {
			continue // Its address or device is not free yet.
		}
		if _, err := g.plan(ctx, p); err != nil {
			return err
		}
	}
	return nil
}

// removeAll removes pools side by side, so that one that waits holds up no other. It returns an error for each.
func (g *Gateway) removeAll(ctx context.Context, pools []PoolConfig) []error {
	ctx, cancel := context.WithTimeout(ctx, detachPatience)
	defer cancel()
	errs := make([]error, len(pools))
	var removing sync.WaitGroup
	for i, p := range pools {
		removing.Go(func() { errs[i] = g.Remove(ctx, p.Name, false) })
	}
	removing.Wait()
	return errs
}
