package sim

import (
	"slices"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// cut affects the traffic from one host to another. An empty name or port 0 stands for any.
type cut struct {
	from, to string
	port     int
	fate     rtrs.MemFate
	until    time.Duration
}

func (c *cut) affects(from, to rtrs.Addr) bool {
	fromMatches := c.from == "" || c.from == from.Host
	toMatches := c.to == "" || c.to == to.Host
	portMatches := c.port == 0 || c.port == from.Port || c.port == to.Port
	return fromMatches && toMatches && portMatches
}

// fate decides what becomes of each frame.
func (w *world) fate(from, to rtrs.Addr) rtrs.MemFate {
	fate := rtrs.MemFate{Delay: time.Duration(20+w.rng.IntN(300)) * time.Microsecond}
	fate.Delay += w.brakeDelay(to)
	if !w.stormy {
		return fate
	}
	w.stepTrap(onFrame, nil)
	now := w.rt.Elapsed()
	w.cuts = slices.DeleteFunc(w.cuts, func(c cut) bool { return c.until <= now })
	for _, c := range w.cuts {
		if c.affects(from, to) {
			return c.fate
		}
	}
	roll := w.rng.Float64()
	switch {
	case roll < w.plan.jitter/50:
		fate.Delay = w.span(6 * time.Second)
	case roll < w.plan.jitter:
		fate.Delay = w.span(40 * time.Millisecond)
	case roll > 1-w.plan.jitter/5:
		fate.Repeat = true
	}
	return fate
}

// partition cuts a host off from the newest gateway, or from everyone.
func partition(p *pool, h *host) {
	g := p.w.newestGateway()
	p.w.sever(h.name, pick(p.w, "", g.name, g.name), 0)
}

func partitionPeers(p *pool, h *host) {
	p.w.sever(h.name, pick(p.w, p.w.hosts...).name, 0)
}

// cutPath cuts one of the paths, of a host or of all.
func cutPath(p *pool, h *host) {
	w := p.w
	w.sever(pick(w, "", h.name), "", 1+w.rng.IntN(w.plan.paths))
}

// sever cuts a link for a while: silently, loudly, or by holding its traffic back.
func (w *world) sever(a, b string, port int) {
	d := w.span(12*time.Second) + pick(w, 0, 5*time.Second)
	c := cut{from: a, to: b, port: port, until: w.rt.Elapsed() + d}
	c.fate = pick(w, rtrs.MemFate{Lose: true}, rtrs.MemFate{Break: true}, rtrs.MemFate{Break: true}, rtrs.MemFate{Delay: d})
	oneWay := w.chance(0.2)
	w.note("cut %q-%q port %d for %v: %+v, one way: %v", a, b, port, d, c.fate, oneWay)
	w.cuts = append(w.cuts, c)
	if !oneWay {
		c.from, c.to = b, a
		w.cuts = append(w.cuts, c)
	}
}
