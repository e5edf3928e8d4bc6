package sim

import "time"

// load has every gateway that thinks it serves submit some requests.
func (w *world) load() {
	for _, p := range w.pools {
		for _, a := range p.attachments {
			if a.alive() && a.serving {
				a.burst()
				a.tendAlbum()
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
	case roll < 0.45 && a.pool.album.begun && w.chance(0.5):
		a.readSomeSnapshot(first, n)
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
	first = w.drawSector(a.sectors())
	n = 1 + w.rng.IntN(pick(w, 2, 8, 8, 40, w.plan.longest))
	if w.chance(w.plan.wholeBlocks) {
		first -= first % blockSectors
		n += -n & (blockSectors - 1)
	}
	return first, min(n, a.sectors()-first)
}

// drawSector favours the start of a pool and, in a large one, the places where the table's pages meet.
func (w *world) drawSector(sectors int) int {
	const pageSectors = pageSpan / sectorSize
	sector := w.rng.IntN(sectors)
	switch {
	case w.chance(0.4):
		return sector % hotSectors
	case sectors > pageSectors/2 && w.chance(0.8):
		border := (sector/pageSectors + 1) * pageSectors
		return min(border+hotSectors, sectors) - 1 - w.rng.IntN(2*hotSectors)
	}
	return sector
}

// drain waits for the requests in flight, for at most d.
func (a *attachment) drain(d time.Duration) {
	a.w.within(d, func() bool { return a.inFlight == 0 })
}
