package sim

import (
	"time"

	"github.com/rmr-nbd/rmr/internal/sim/simdisk"
)

func failDisk(p *pool, h *host) {
	w := p.w
	s := p.storeOn(h)
	op := pick(w, simdisk.OpSync, simdisk.OpSync, simdisk.OpWrite, simdisk.OpWriteDurable, simdisk.OpRead, simdisk.OpZero, simdisk.OpReserve)
	p.causes.ioErrors = true
	p.causes.cachesLost = true
	s.failing[op] += pick(w, 1, 1, 1, 2, 8)
	w.note("the next calls of %v fail on %s", op, s.name)
	if w.chance(0.3) {
		w.trap = trap{on: onDurableWrite, left: 1 + w.rng.IntN(3)}
	}
}

func spoilSector(p *pool, h *host) {
	s := p.storeOn(h)
	p.causes.ioErrors = true
	s.badSector = dataOffset + int64(p.w.rng.IntN(hotSectors))*sectorSize
	p.w.note("bad sector on %s at %d", s.name, s.badSector-dataOffset)
}

func stickDisk(p *pool, h *host) {
	w := p.w
	s := p.storeOn(h)
	until := w.rt.Elapsed() + w.span(9*time.Second) + pick(w, 0, 5*time.Second)
	if w.plan.victim == nil && w.chance(0.3) {
		w.note("slow disk on %s until %v", s.name, until)
		s.slowUntil = until
		return
	}
	w.note("stuck disk on %s until %v", s.name, until)
	s.stuckUntil = until
}

func fillDisk(p *pool, h *host) {
	w := p.w
	p.causes.filled = true
	if w.plan.copyOnWrite {
		p.causes.ioErrors = true
		p.causes.cachesLost = true
	}
	hosts := []*host{h}
	if w.plan.victim == nil && w.chance(0.3) {
		hosts = w.hosts
	}
	for _, h := range hosts {
		s := p.storeOn(h)
		w.note("fill %s", s.name)
		s.medium.SetLimit(max(1, s.medium.Used()+int64(w.rng.IntN(3))*4096))
		w.later(20*time.Second, func() {
			w.note("free %s", s.name)
			s.medium.SetLimit(0)
		})
	}
}
