package node

import (
	"slices"
	"time"
)

// urgency says whether a chunk must be resolved even if an alternate does not answer.
type urgency int

const (
	forClient urgency = iota
	forLater
)

// resolver resolves chunks: on demand, and one by one in the background.
type resolver struct {
	mon       *monitor
	meta      *metadata
	data      *checkedData
	admission *admission
	traffic   *traffic
	unsure    *unsure

	claims []int64 // chunks that are being resolved
}

// resolve returns when the chunks may be used. The caller counts as running.
func (r *resolver) resolve(chunks span, why urgency) error {
	for r.unsure.touches(chunks) {
		chunk := r.unsure.unresolved.NextSet(chunks.from)
		if slices.Contains(r.claims, chunk) {
			r.mon.Until(func() bool { return !slices.Contains(r.claims, chunk) })
			continue
		}
		if err := r.resolveOne(chunk, chunks.to, why); err != nil {
			return err
		}
	}
	return nil
}

// resolveOne resolves a chunk, and with it those before limit that lie in the same hole.
func (r *resolver) resolveOne(chunk, limit int64, why urgency) error {
	r.claims = append(r.claims, chunk)
	defer func() {
		r.claims = slices.DeleteFunc(r.claims, func(other int64) bool { return other == chunk })
		r.mon.Broadcast()
	}()
	shift := r.meta.shift
	stale := r.unsure.stale.Get(chunk)
	off := chunk << shift
	limit = min(limit, r.unsure.unresolved.NextClear(chunk))
	runEnd := min(limit<<shift, r.meta.shape.Size)
	done := span{chunk, chunk + 1}
	err := r.mon.unlocked(func() error {
		if holes := r.holesAt(off, runEnd); holes > 0 {
			done.to = chunk + holes
			return nil
		}
		blocksOfChunk := r.data.withoutOuterHoles(off, min(off+1<<shift, runEnd))
		return r.data.eachLocked(blocksOfChunk, func(b *blocks) error { return b.resolve(stale, why) })
	})
	if err != nil {
		return err
	}
	r.unsure.clear(done)
	return nil
}

// noteHole resolves the chunks that lie within a hole where the table expects zeros. The caller
// has counted as running since it looked, so no join has made them unsure meanwhile.
func (r *resolver) noteHole(off, end int64) {
	shift := r.meta.shift
	whole := span{(off + 1<<shift - 1) >> shift, end >> shift}
	if !whole.empty() {
		r.unsure.clear(whole)
	}
}

// holesAt counts the chunks of a run that lie in a hole at its start. It spares a single chunk
// the question, which withoutOuterHoles asks anyway. It is called without the lock.
func (r *resolver) holesAt(off, end int64) int64 {
	if end-off <= 1<<r.meta.shift {
		return 0
	}
	return r.data.holeAt(off, end-off) >> r.meta.shift
}

// start follows a join.
func (r *resolver) start() {
	if r.unsure.unresolved.Count() > 0 {
		incarnation := r.admission.incarnation
		r.mon.spawn(func() { r.sweep(incarnation) })
	}
}

// sweep resolves all chunks, so that the time in which rot would be excused is short. While
// clients are active it takes half of the time.
func (r *resolver) sweep(incarnation uint64) {
	unjoined := func() bool { return r.admission.incarnation != incarnation }
	r.mon.Until(func() bool { return unjoined() || r.meta.complete() })
	for next := int64(0); !unjoined() && r.unsure.unresolved.Count() > 0; {
		next = r.unsure.unresolved.NextSet(next)
		if next == r.unsure.unresolved.Len() {
			next = 0
			r.mon.Within(time.Second, unjoined) // what is left has failed, or is somebody else's
			continue
		}
		start := r.mon.rt.Now()
		r.sweepOne(next)
		next++
		now := r.mon.rt.Now()
		busy := r.traffic.look(now)
		if busy {
			r.mon.Within(min(now.Sub(start), busyFor), unjoined)
		}
	}
}

func (r *resolver) sweepOne(chunk int64) {
	if slices.Contains(r.claims, chunk) {
		return
	}
	r.admission.enter()
	defer r.admission.leave()
	_ = r.resolveOne(chunk, r.unsure.unresolved.Len(), forLater) // it is tried again in the next round
}
