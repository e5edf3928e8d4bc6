package sim

import "time"

// load has every gateway that thinks it serves submit some requests.
func (w *world) load() {
	for _, p := range w.pools {
		for _, a := range p.attachments {
			if a.alive() && a.serving {
				a.burst()
			}
		}
	}
}

// burst submits a few requests over a short time.
func (a *attachment) burst() {
	w := a.w
	w.spawn(func() {
		for range 1 + w.rng.IntN(12) {
			if !a.alive() || w.failed() || a.inFlight > 24 {
				return
			}
			a.drawRequest()
			if w.chance(0.6) {
				w.rt.Sleep(w.span(8 * time.Millisecond))
			}
		}
	})
}

func (a *attachment) drawRequest() {
	w := a.w
	first, n := a.drawRange()
	fua := w.chance(w.plan.flushes)
	roll := w.rng.Float64()
	switch {
	case roll < w.plan.flushes:
		a.flush()
	case roll < 0.45:
		a.read(first, n)
	case roll < 0.88:
		a.write(first, n, fua)
	case roll < 0.96:
		a.zero(first, n, fua)
	default:
		a.trim(first, n, fua)
	}
}

func (a *attachment) drawRange() (first, n int) {
	w := a.w
	first = w.rng.IntN(a.sectors())
	if w.chance(0.4) {
		first %= hotSectors
	}
	n = 1 + w.rng.IntN(pick(w, 2, 8, 8, 40, w.plan.longest))
	return first, min(n, a.sectors()-first)
}

// drain waits for the requests in flight, for at most d.
func (a *attachment) drain(d time.Duration) {
	a.w.within(d, func() bool { return a.inFlight == 0 })
}
