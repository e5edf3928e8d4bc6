package sim

// In this scenario everything crashes while resync is paused. The pool must not be left with
// the one complete copy that an assembly starts from.

import (
	"context"
	"slices"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr"
)

// maxTimeWithOneCopy counts from the assembly.
const maxTimeWithOneCopy = 3 * time.Second

func (w *world) regainSecondCopy() {
	w.count("crashes of everything with resync paused")
	p := pick(w, w.pools...)
	p.must(p.current.open.SetSyncRate(context.Background(), 0))
	p.must(p.current.open.PauseSync(context.Background(), true))
	// A member that misses an assembly, as over a session that has yet to time out, misses writes too.
	allTookPart := true
	for range 1 + w.rng.IntN(2) {
		p.writeScattered()
		p.crashEverything()
		p.awaitAssembly()
		allTookPart = allTookPart && p.membersIn(rmr.MemberNormal, rmr.MemberSyncing) == len(w.hosts)
	}
	twoCopies := w.poll(maxTimeWithOneCopy, func() bool { return p.membersIn(rmr.MemberNormal) > 1 })
	if allTookPart && !twoCopies {
		p.fail("too slow: one copy is complete %v after the assembly", maxTimeWithOneCopy)
	}
	w.converge()
}

// writeScattered changes single blocks, and does not wait for the last of them.
func (p *pool) writeScattered() {
	w := p.w
	a := p.current
	for range 2 + w.rng.IntN(8) {
		first := w.rng.IntN(a.sectors()/blockSectors) * blockSectors
		if w.chance(0.7) {
			a.write(first, blockSectors, false)
		} else {
			a.trim(first, blockSectors, false)
		}
		w.rt.Sleep(w.span(time.Millisecond))
	}
}

func (p *pool) awaitAssembly() {
	w := p.w
	w.startAll()
	serves := w.poll(time.Minute, func() bool {
		w.keepServed()
		return p.current.alive()
	})
	if !serves {
		p.stuck("it does not assemble")
	}
}

func (p *pool) membersIn(states ...rmr.MemberState) (n int) {
	for _, m := range p.current.status().Members {
		if slices.Contains(states, m.State) {
			n++
		}
	}
	return n
}
