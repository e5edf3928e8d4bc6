package sim

// In some schedules an operator takes, reads and deletes snapshots, changes their space and grows
// the pool, beside the load and under the faults. Faults are often aimed at those calls.

import (
	"context"
	"errors"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// maxShots is the most snapshots that a pool is given at once.
const maxShots = 4

func (w *world) drawSnapshots() {
	p := &w.plan
	p.snapshots = w.chance(0.3) && p.size < longResyncChunks*8192
	if !p.snapshots {
		return
	}
	w.count("schedules with snapshots")
	p.budget += 3
	p.faults = append(p.faults, faults[powerCuts+1])
	if p.prelude == nil && w.chance(0.25) {
		p.waitTimeout = 2 * time.Second
		p.faults = append(p.faults, unansweredFault, unansweredFault)
	}
}

// beginAlbums often gives a pool data, and a budget that is ample or tight.
func (w *world) beginAlbums() {
	for _, p := range w.pools {
		if p.album.begun || !w.plan.snapshots || w.failed() {
			continue
		}
		p.album = album{begun: true, tight: true}
		a := p.current
		if w.chance(0.8) {
			a.write(0, min(a.sectors(), 1400), false)
			a.drain(time.Minute)
		}
		if w.chance(0.6) && w.plan.size < pageSpan/2 {
			const largestGrain = 16 << 10
			p.must(a.open.SetSnapshotSpace(context.Background(), (maxShots+1)*(w.plan.maxSize+largestGrain)))
			p.album.tight = false
		}
	}
}

// takeEarlySnapshots gives a scenario some snapshots to preserve.
func (w *world) takeEarlySnapshots() {
	w.beginAlbums()
	for _, p := range w.pools {
		for i := 0; i < 2 && w.plan.snapshots && !w.failed(); i++ {
			p.current.takeSnapshot()
			p.current.burst()
			w.rt.Sleep(w.span(time.Second))
		}
	}
}

// loadForSnapshots gives the operator time to get something done between two faults.
func (w *world) loadForSnapshots() {
	for w.plan.snapshots && w.chance(0.6) {
		w.load()
		w.rt.Sleep(pick(w, 30*time.Millisecond, 300*time.Millisecond))
	}
}

// tendAlbum perhaps starts a call of the operator.
func (a *attachment) tendAlbum() {
	w := a.w
	b := &a.pool.album
	if !b.begun || !w.stormy || a.pool.recovery != nil || a.doomed() || b.undecided || b.calls > 1 || w.chance(0.4) {
		return
	}
	a.operate(pick(w,
		a.takeSnapshot, a.takeSnapshot, a.takeSnapshot, a.takeSnapshot, a.takeSnapshot,
		a.deleteSnapshot, a.deleteSnapshot, a.rollBackToSnapshot, a.rollBackToSnapshot, a.growUnderSnapshots, a.tuneSnapshots))
}

func (a *attachment) operate(call func()) {
	w := a.w
	b := &a.pool.album
	b.calls++
	w.spawn(func() {
		w.rt.Sleep(w.span(20 * time.Millisecond))
		if a.alive() && !a.doomed() && !b.undecided {
			call()
		}
		b.calls--
		w.wake()
	})
}

// aim often has the next fault strike within the next few calls to the disks.
func (w *world) aim(calls int) {
	if w.chance(0.3) {
		w.trap = trap{on: pick(w, onDiskCall, onDurableWrite), left: 1 + w.rng.IntN(calls*len(w.hosts))}
	}
}

// call runs a command, and demands a cause for its failure.
func (a *attachment) call(what string, command func(context.Context) error) error {
	a.w.note("%s > %s", a.name, what)
	err := command(context.Background())
	a.w.note("%s < %s: %v", a.name, what, err)
	if err != nil && !a.isRefusedForSnapshots(err) {
		a.explain(err)
	}
	return err
}

// isRefusedForSnapshots reports whether an error is one that the snapshots may cause.
func (a *attachment) isRefusedForSnapshots(err error) bool {
	p := a.pool
	has := func(words string) bool { return strings.Contains(err.Error(), words) }
	switch {
	case has("snapshot space is full"):
		a.w.count("errors: the snapshot space is full")
		return p.album.tight && (p.album.mayFail || p.album.rolledBack)
	case has("which a snapshot needs"), has("is damaged"), has("which is in the way"):
		return p.mayBeUnreadable()
	case has("delete some first"), has("for the newer snapshots"):
		return p.album.tight
	case has("does not say whether it has room"):
		a.w.count("errors: a member's room is not known")
		return true // any fault can keep a member from answering
	case has("cannot grow"):
		return p.causes.filled || p.causes.ioErrors
	}
	return errors.Is(err, rmr.ErrNoSnapshot) || has("is being rolled back") || has("cannot shrink")
}

func (a *attachment) takeSnapshot() {
	w := a.w
	b := &a.pool.album
	present := slices.DeleteFunc(b.having(beingTaken, kept, perhaps), func(s *shot) bool { return s.missed && b.tight })
	if len(present) >= maxShots {
		a.deleteSnapshot()
		return
	}
	if len(b.having(beingTaken)) > 0 {
		return // the album could not tell which is the older
	}
	s := b.begin(a)
	a.burst()
	w.aim(12)
	err := a.call("take snapshot "+s.name, func(ctx context.Context) error { return a.open.CreateSnapshot(ctx, s.name) })
	s.answer(err == nil && !a.gateway.dead)
	if s.standing != kept {
		return
	}
	w.count("snapshots taken")
	a.burst()
	if w.chance(0.7) {
		a.readSnapshot(s, 0, int(s.leastSize/sectorSize))
	}
	w.aim(8)
}

func (a *attachment) deleteSnapshot() {
	shots := a.pool.album.having(kept, perhaps)
	if len(shots) == 0 {
		return
	}
	s := pick(a.w, shots...)
	s.standing = perhaps
	a.w.aim(6)
	err := a.call("delete snapshot "+s.name, func(ctx context.Context) error { return a.open.DeleteSnapshot(ctx, s.name) })
	if errors.Is(err, rmr.ErrNoSnapshot) {
		s.missed = true
	}
	if err == nil && !a.gateway.dead {
		a.w.count("snapshots deleted")
		s.standing = gone
		a.burst()
	}
}

func (a *attachment) growUnderSnapshots() {
	size := min(a.status().Size+int64(1+a.w.rng.IntN(64))*sectorSize, a.w.plan.maxSize)
	a.w.aim(40)
	err := a.call(a.w.label("grow to %d", size), func(ctx context.Context) error { return a.open.Grow(ctx, size) })
	if err == nil && !a.gateway.dead {
		a.w.count("growths under snapshots")
		a.size = a.status().Size
		a.w.aim(2)
	}
}

func (a *attachment) tuneSnapshots() {
	w := a.w
	b := &a.pool.album
	if b.tight && w.chance(0.5) {
		space := int64(w.rng.IntN(20)) * blockSize
		_ = a.call(w.label("set the snapshot space to %d", space), func(ctx context.Context) error { return a.open.SetSnapshotSpace(ctx, space) })
		return
	}
	b.mayFail = true
	policy := pick(w, rmr.FailWrites, rmr.FailWrites, rmr.DropOldest)
	_ = a.call("set the policy "+string(policy), func(ctx context.Context) error { return a.open.SetSnapshotPolicy(ctx, policy) })
}

// readSomeSnapshot is a request of the load.
func (a *attachment) readSomeSnapshot(first, n int) {
	shots := a.pool.album.having(kept, perhaps)
	if len(shots) == 0 {
		return
	}
	s := pick(a.w, shots...)
	a.readSnapshot(s, first, min(n, int(s.leastSize/sectorSize)-first))
}

func (a *attachment) readSnapshot(s *shot, first, n int) {
	if n <= 0 || s.doubtful {
		return
	}
	w := a.w
	open, err := a.open.OpenSnapshot(context.Background(), s.name)
	if err != nil {
		return // the next list says whether it should be there
	}
	r := &rmr.Request{Offset: int64(first) * sectorSize, Data: w.buffers.get(n * sectorSize)}
	spoil(r.Data)
	w.note("%s > read sectors %d+%d of %s", a.name, first, n, s.name)
	a.inFlight++
	r.Done = func(err error, _ *sched.Batch) {
		w.note("%s < read sectors %d+%d of %s: %v", a.name, first, n, s.name, err)
		a.judgeSnapshotRead(s, first, r.Data, err)
		w.buffers.put(r.Data)
		a.inFlight--
		w.wake()
	}
	open.Submit(r, nil)
}

func (a *attachment) judgeSnapshotRead(s *shot, first int, data []byte, err error) {
	switch {
	case a.gateway.dead || s.doubtful:
	case err == nil && a.doomed():
	case err == nil:
		a.w.count("reads of snapshots")
		if err := s.read(first, data); err != nil {
			a.fail("%w", err)
		}
	case errors.Is(err, syscall.EIO) && a.pool.mayBeUnreadable(), errors.Is(err, rmr.ErrNoSnapshot):
	default:
		a.explain(err)
	}
}
