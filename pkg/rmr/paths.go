package rmr

import (
	"context"

	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// AddPath gives a member another address, for this gateway and for its peers.
// It works while the pool waits too, so that a member that has moved can be found.
func (p *Pool) AddPath(ctx context.Context, id int, addr rtrs.Addr) error {
	return p.control.Paths.Add(ctx, id, addr)
}

// RemovePath takes an address from a member. An address without a source stands
// for all that differ from it only in that.
func (p *Pool) RemovePath(ctx context.Context, id int, addr rtrs.Addr) error {
	return p.control.Paths.Remove(ctx, id, addr)
}

// DisconnectPath closes a path until ReconnectPath or the next start.
func (p *Pool) DisconnectPath(id int, addr rtrs.Addr) error {
	return p.control.Paths.Each(id, addr, (*rtrs.Session).DisconnectPath)
}

// ReconnectPath connects a path anew.
func (p *Pool) ReconnectPath(id int, addr rtrs.Addr) error {
	return p.control.Paths.Each(id, addr, (*rtrs.Session).ReconnectPath)
}

// SetPathPolicy sets how requests are spread over a member's paths, until the next start.
func (p *Pool) SetPathPolicy(policy rtrs.Policy) {
	for _, d := range p.client.seats.dialers {
		d.Configure(func(cfg *rtrs.SessionConfig) { cfg.Policy = policy })
		for _, l := range d.Links() {
			l.SetPolicy(policy)
		}
	}
}

// SetMaxReconnects sets how often a path tries in a row, or with 0 for ever, until the next start.
func (p *Pool) SetMaxReconnects(attempts int) {
	for _, d := range p.client.seats.dialers {
		d.Configure(func(cfg *rtrs.SessionConfig) { cfg.MaxReconnects = attempts })
		for _, l := range d.Links() {
			l.SetMaxReconnects(attempts)
		}
	}
}

// ResetStats zeroes the counters of the pool and its paths.
func (p *Pool) ResetStats() {
	p.data.ResetStats()
	p.limiter.ResetStats()
	p.control.Paths.ResetStats()
}
