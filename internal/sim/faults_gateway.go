package sim

import (
	"slices"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// targetGateway is usually the one that serves the pool, and otherwise the newest.
func (p *pool) targetGateway() *gateway {
	if p.current.alive() && p.w.chance(0.8) {
		return p.current.gateway
	}
	return p.w.newestGateway()
}

func crashGateway(p *pool, _ *host) {
	w := p.w
	p.targetGateway().crash(w.chance(0.3))
	w.later(2*time.Second, w.keepServed)
}

// stopGateway closes the pool in order, and in half of the cases the gateway's other pools too.
func stopGateway(p *pool, _ *host) {
	w := p.w
	g := p.targetGateway()
	if len(g.attachments) == 0 {
		g.crash(w.chance(0.3))
	}
	all := w.chance(0.5)
	for _, a := range slices.Clone(g.attachments) {
		if a.alive() && (all || a.pool == p) {
			a.stop()
		}
	}
	w.later(2*time.Second, w.keepServed)
}

// halfSend has writes reach only one member, perhaps while another is resyncing,
// and then ends the gateway.
func halfSend(p *pool, h *host) {
	w := p.w
	a := p.current
	if !a.alive() {
		return
	}
	other := pick(w, w.hosts...)
	if other != h && w.chance(0.7) {
		a.makeResync(other)
	}
	if !w.stormy || !a.alive() {
		return
	}
	w.note("only %s hears from %s", h.name, a.name)
	for _, deaf := range w.hostsBut(h) {
		w.cuts = append(w.cuts, cut{from: a.gateway.name, to: deaf.name, fate: rtrs.MemFate{Lose: true}, until: w.rt.Elapsed() + 3*time.Second})
	}
	a.write(0, hotSectors, false)
	w.rt.Sleep(w.span(time.Second) + pick(w, 0, 2*time.Second))
	if w.stormy {
		a.gateway.crash(false)
		w.later(time.Second, w.keepServed)
	}
}

// makeResync has a host miss a write, and returns just after it has joined again.
func (a *attachment) makeResync(h *host) {
	w := a.w
	h.kill(false)
	a.write(0, hotSectors, false)
	w.rt.Sleep(10 * time.Millisecond)
	if !w.stormy {
		return
	}
	h.start()
	for i := 0; i < 100 && w.stormy && !a.pool.storeOn(h).info().Joined; i++ {
		w.rt.Sleep(10 * time.Millisecond)
	}
	w.rt.Sleep(5 * time.Millisecond)
}

// startRival starts a second gateway for the pool, or for all pools, often across a partition.
func startRival(p *pool, _ *host) {
	w := p.w
	if w.creating {
		return
	}
	if p.current.alive() && w.chance(0.7) {
		w.severFromSome(p.current.gateway, 0.6)
	}
	g := w.newGateway("")
	r := pick(w, takeover, takeover, sole)
	for _, other := range w.pools {
		if other == p || w.chance(0.5) {
			other.causes.rivals = true
			g.attach(other, nil, r)
		}
	}
	w.severFromSome(g, 0.25)
}

func (w *world) severFromSome(g *gateway, share float64) {
	for _, h := range w.hosts {
		if w.chance(share) {
			w.sever(g.name, h.name, 0)
		}
	}
}
