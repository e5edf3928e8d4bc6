package sim

import (
	"context"
	"time"
)

// survivorKind is a state in which a disaster can find the member that outlives it.
type survivorKind struct {
	name    string
	prepare func(r *recovery)
}

// survivorKinds returns the kinds that the pool can have.
func (r *recovery) survivorKinds() []survivorKind {
	var kinds []survivorKind
	if len(r.w.hosts) < 4 {
		kinds = append(kinds, survivorKind{"newly added", (*recovery).addSurvivor})
	}
	if len(r.w.hosts) > 1 {
		kinds = append(kinds,
			survivorKind{"complete", (*recovery).writeDurably},
			survivorKind{"old image", (*recovery).rollSurvivorBack})
	}
	if r.pool.hasSpareCopy() {
		kinds = append(kinds,
			survivorKind{"syncing", (*recovery).resyncSurvivor},
			survivorKind{"syncing", (*recovery).resyncSurvivor},
			survivorKind{"dropped", (*recovery).dropSurvivor},
			survivorKind{"disabled", (*recovery).disableSurvivor})
	}
	return kinds
}

func (r *recovery) prepareSurvivor() {
	w := r.w
	// With resync paused, what the survivor holds changes only by what clients write.
	r.pool.must(r.pool.current.open.PauseSync(context.Background(), true))
	r.survivor = r.pool.storeOn(pick(w, w.hosts...))
	r.id = r.survivor.info().Member
	r.writeDurably()
	kind := pick(w, r.survivorKinds()...)
	w.note("the survivor will be %s", kind.name)
	w.count("disasters: the survivor is " + kind.name)
	kind.prepare(r)
}

func (r *recovery) writeDurably() {
	a := r.pool.current
	for range 1 + r.w.rng.IntN(4) {
		first, n := a.drawRange()
		a.write(first, n, true)
	}
	a.drain(time.Minute)
}

func (r *recovery) dropSurvivor() {
	r.survivor.host.kill(false)
	r.writeDurably()
}

func (r *recovery) disableSurvivor() {
	r.pool.must(r.pool.current.open.DisableMember(context.Background(), r.id))
	r.writeDurably()
}

func (r *recovery) resyncSurvivor() {
	r.dropSurvivor()
	r.survivor.host.start()
	r.awaitJoin()
}

// addSurvivor makes a new member the survivor. Sometimes it dies before it can join.
func (r *recovery) addSurvivor() {
	w := r.w
	h := w.addHost()
	w.startAll()
	r.survivor = r.pool.storeOn(h)
	id, err := r.pool.current.open.AddMember(context.Background(), h.paths())
	r.pool.must(err)
	r.id = id
	if w.chance(0.2) {
		h.kill(false)
		return
	}
	r.awaitJoin()
}

// awaitJoin returns when the survivor has been told of all that it has missed so far.
func (r *recovery) awaitJoin() {
	r.told = r.pool.oracle.durableFloors()
	r.pool.awaitSyncing(r.survivor.host)
	if r.w.chance(0.5) {
		r.writeDurably() // it fetches the chunks that these touch, or writes them early
	}
}

func (r *recovery) rollSurvivorBack() {
	r.oldImage = true
	r.survivor.restore(r.survivor.takeOldImage())
}
