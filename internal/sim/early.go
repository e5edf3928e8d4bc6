package sim

// In this scenario a member has missed writes to the whole pool. Writes of whole blocks must
// not make it fetch. Its resync then races with writes that reach it long before its peers.

import (
	"context"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

func (w *world) writeDuringResync() {
	p := pick(w, w.pools...)
	if !p.hasSpareCopy() || w.plan.size > longResyncChunks*8192 {
		return
	}
	w.count("resyncs with early writes")
	behind := pick(w, w.hosts...)
	p.outdate(behind)
	p.expectNoFetchForWrites(behind)
	if w.chance(0.3) {
		p.writeToFullDisks()
	}
	p.raceResync(behind)
	w.converge()
}

// outdate leaves a member syncing with every chunk to fetch, some as holes, and resync paused.
func (p *pool) outdate(h *host) {
	a := p.current
	p.must(a.open.PauseSync(context.Background(), true))
	h.kill(false)
	a.write(0, a.sectors(), false)
	if p.w.chance(0.5) {
		a.trim(0, a.sectors()/2/blockSectors*blockSectors, false)
	}
	p.quieten()
	h.start()
	p.awaitSyncing(h)
}

func (p *pool) expectNoFetchForWrites(h *host) {
	s := p.storeOn(h)
	before := s.info()
	p.writeBlocks()
	p.quieten()
	after := s.info()
	if after.SyncedBytes != before.SyncedBytes || after.DirtyBytes != before.DirtyBytes {
		p.fail("too slow: writes of whole blocks have waited for %s to fetch their chunks", s.name)
	}
}

// writeBlocks submits a few writes and zeroings of whole blocks.
func (p *pool) writeBlocks() {
	w := p.w
	a := p.current
	for range 1 + w.rng.IntN(4) {
		first := w.rng.IntN(a.sectors()/blockSectors) * blockSectors
		if w.chance(0.85) {
			a.write(first, blockSectors, w.chance(0.2))
		} else {
			a.zero(first, blockSectors, false)
		}
	}
}

// writeToFullDisks has members refuse writes, whose blocks must then still be fetched.
func (p *pool) writeToFullDisks() {
	p.causes.filled = true
	if p.w.plan.copyOnWrite {
		p.causes.ioErrors = true
		p.causes.cachesLost = true
	}
	for _, h := range p.w.hosts {
		p.storeOn(h).medium.SetLimit(1)
	}
	p.writeBlocks()
	p.w.rt.Sleep(time.Second)
	for _, h := range p.w.hosts {
		p.storeOn(h).medium.SetLimit(0)
	}
	p.current.drain(time.Minute)
}

// raceResync resumes the resync while the gateway's messages to the other members are late.
func (p *pool) raceResync(behind *host) {
	w := p.w
	usual := w.plan.weather
	w.plan.weather = weather{}
	w.stormy = true
	for _, h := range w.hostsBut(behind) {
		late := rtrs.MemFate{Delay: w.span(20 * time.Millisecond)}
		w.cuts = append(w.cuts, cut{from: p.current.gateway.name, to: h.name, fate: late, until: forever})
	}
	open := p.current.open
	w.spawn(func() { _ = open.PauseSync(context.Background(), false) }) // converge tries again
	for i := 0; i < 8 && p.current.alive(); i++ {
		p.writeBlocks()
		w.rt.Sleep(w.span(4 * time.Millisecond))
	}
	p.current.drain(time.Minute)
	w.calm()
	w.plan.weather = usual
}
