package sim

import (
	"context"
	"slices"
	"time"
)

// play is the script of a run. Each step begins with healthy pools.
func (w *world) play() {
	w.drawPlan()
	p := &w.plan
	w.note("plan: %d pools, %d members, %d paths, depth %d, chunks of %d, %d bytes, preemption %v",
		p.pools, p.members, p.paths, p.depth, p.chunk, p.size, w.rt.Preemption)
	w.note("plan: share of format 1 %v, memory for checksums %d", p.oldShare, p.checksumMemory)
	steps := []func(*world){
		(*world).setUp,
		(*world).limitSyncRate,
		p.prelude,
		(*world).beginAlbums,
		(*world).imposeLimits,
		(*world).storm,
		(*world).finishOperations,
		(*world).lastBlackout,
		(*world).checkLimits,
		(*world).emptyAlbums,
	}
	for _, step := range steps {
		if step != nil && !w.failed() {
			step(w)
		}
	}
}

func (w *world) setUp() {
	for range w.plan.pools {
		w.addPool()
	}
	if len(w.pools) > 1 {
		w.count("schedules with several pools")
	}
	for range w.plan.members {
		w.addHost()
	}
	if w.plan.witnesses {
		w.addHost()
	}
	for _, p := range w.pools {
		p.create(w.chance(0.1))
	}
	w.converge()
}

func (w *world) limitSyncRate() {
	if w.plan.syncRate == 0 {
		return
	}
	for _, p := range w.pools {
		_ = p.current.open.SetSyncRate(context.Background(), w.plan.syncRate) // it is only for variety
	}
}

// storm spends the budget of faults under load.
func (w *world) storm() {
	if w.chance(0.12) {
		w.pickVictim()
	}
	w.stormy = true
	for w.plan.budget > 0 && !w.failed() {
		w.loadForSnapshots()
		w.load()
		w.rt.Sleep(w.span(20 * time.Millisecond))
		w.strike(pick(w, w.pools...), pick(w, w.hosts...))
		for range w.rng.IntN(4) {
			w.rt.Sleep(w.span(pick(w, time.Second, time.Second, 12*time.Second)))
			for _, p := range w.pools {
				p.compareCopies()
			}
			w.load()
		}
		w.keepServed()
	}
	w.rt.Sleep(w.span(10 * time.Second))
	w.converge()
	w.plan.victim = nil
}

func (w *world) pickVictim() {
	if slices.ContainsFunc(w.hosts, (*host).braked) {
		return
	}
	for _, p := range w.pools {
		if !p.hasSpareCopy() || p.causes.cachesLost {
			return
		}
	}
	w.count("schedules with one victim")
	if w.plan.severalHosts {
		pick(w, w.pools...).openElsewhere(standby) // which must leave the pool alone
	}
	w.plan.victim = pick(w, w.hosts...)
	w.plan.jitter = 0
	w.plan.tearing = false
	all := slices.Clone(faults)
	if w.plan.corrupting {
		all = append(all, corruptions...)
	}
	w.plan.faults = slices.DeleteFunc(all, func(f fault) bool { return f.reach == anywhere })
}

// lastBlackout checks, in half of the runs, that what has converged stays so
// through one more loss of all caches.
func (w *world) lastBlackout() {
	if w.chance(0.5) {
		return
	}
	for _, h := range w.hosts {
		h.powerCut()
	}
	for _, p := range w.pools {
		p.current.gateway.crash(false)
	}
	w.converge()
}

// calm stops all faults.
func (w *world) calm() {
	w.stormy = false
	w.cuts = nil
	for _, h := range w.hosts {
		h.brake = brake{}
		for _, s := range h.stores {
			s.mend()
		}
	}
	w.wake()
}
