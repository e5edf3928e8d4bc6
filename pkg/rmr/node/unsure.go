package node

// A crash loses the sums that were not saved. Within the intent map, a block that fails its
// sum may then be a good write, or rot. To take it for bad would fail reads after every
// power cut, and to sum it afresh would bless the rot.
//
// A member that joins compares those chunks with a complete peer anyway, and sums what it
// ends up with. The source of an assembly has no such peer, so it asks the alternates, whose
// copies stay as they were until it has answered their fetches. It resolves a chunk before
// anything else reads or writes it, so no client ever sees a value that is later overruled.

import (
	"bytes"
	"errors"
	"slices"
	"time"

	"github.com/rmr-nbd/rmr/pkg/bitmap"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/knockout"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/store"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// alternatePatience is how long a resync waits for an alternate that does not answer. One that is
// merely slow, as a disk is that spins up after a power cut, may have the only good copy.
const alternatePatience = 30 * time.Second

var errAlternateSilent = wire.Refuse(wire.Refused, "it is waiting for another member's copy of blocks that a crash has left in doubt")

// urgency says whether a chunk must be resolved even if an alternate does not answer.
type urgency int

const (
	forClient urgency = iota
	forLater
)

// unsure holds the chunks that must be resolved before they are used. Its maps are empty
// in format 1.
type unsure struct {
	// stale chunks may have sums that are out of date. Each is in the intent map or the
	// own map, so the next crash does not lose it.
	stale *bitmap.Bitmap
	// unresolved holds those and, on a source, the chunks of the writes that were in flight.
	// If such a block is bad, an alternate may have a good one from before the write.
	unresolved *bitmap.Bitmap
	leads      bool // the member is the source of its epoch
	// silentSince is zero if all alternates have answered the last question.
	silentSince time.Time
}

func newUnsure(meta *metadata) *unsure {
	return &unsure{stale: meta.noChunks(), unresolved: meta.noChunks()}
}

// noteCrash follows the loss of the sums in memory. A fetch sets no intent, so a member that
// may have fetched is unsure of its own map too.
func (u *unsure) noteCrash(meta *metadata) {
	if !meta.store.Header().Checksums || knockout.Off(knockout.CrashLeavesSumsUnsure) {
		return
	}
	u.stale.Or(meta.intent())
	if !meta.complete() || meta.state.Untrusted {
		u.stale.Or(meta.own())
	}
	u.unresolved.Or(u.stale)
}

func (u *unsure) add(meta *metadata, chunks span) {
	if meta.store.Header().Checksums {
		u.stale.Set(chunks.from, chunks.to)
		u.unresolved.Set(chunks.from, chunks.to)
	}
}

// lead makes the member the source of an assembly, in which writes to inFlight may have been cut short.
func (u *unsure) lead(meta *metadata, inFlight *bitmap.Bitmap) {
	u.leads = true
	u.silentSince = time.Time{}
	if meta.store.Header().Checksums {
		u.unresolved.Or(inFlight)
	}
}

// noteSilence takes the alternates that have not answered, and reports whether to wait for them.
func (u *unsure) noteSilence(silent wire.Set, now time.Time) (worthWaiting bool) {
	if silent == 0 {
		u.silentSince = time.Time{}
		return false
	}
	if u.silentSince.IsZero() {
		u.silentSince = now
	}
	return now.Sub(u.silentSince) < alternatePatience
}

func (u *unsure) touches(chunks span) bool {
	return u.unresolved.Count() > 0 && u.unresolved.Any(chunks.from, chunks.to)
}

func (u *unsure) clear(chunks span) {
	u.stale.Clear(chunks.from, chunks.to)
	u.unresolved.Clear(chunks.from, chunks.to)
}

func (u *unsure) grow(chunks int64) {
	u.stale.Grow(chunks)
	u.unresolved.Grow(chunks)
}

// staleRuns yields the runs of stale chunks.
func (u *unsure) staleRuns(yield func(span) bool) {
	for from := u.stale.NextSet(0); from < u.stale.Len(); {
		to := u.stale.NextClear(from)
		if !yield(span{from, to}) {
			return
		}
		from = u.stale.NextSet(to)
	}
}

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
	runEnd := min(min(limit, r.unsure.unresolved.NextClear(chunk))<<shift, r.meta.shape.Size)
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

// resolve gives each failing block the value that the alternates vote for. If they cannot
// tell and the sum may be stale, the sum counts as lost.
func (b *blocks) resolve(stale bool, why urgency) error {
	b.read()
	failing := b.failing() &^ b.inState(b.unreadable, store.Unsummed)
	if failing == 0 {
		return nil
	}
	whom := alternates
	if knockout.Off(knockout.SourceAsksAlternates) {
		whom = nobody
	}
	found, err := b.data.member.ask(whom, b.offset(0), int64(len(b.bytes)))
	if err != nil {
		return err
	}
	defer found.free()
	if stale && why == forLater && found.worthWaiting {
		return errAlternateSilent
	}
	next := slices.Clone(b.entries)
	for i := range failing.all() {
		next[i], err = b.heedVote(i, found, stale)
		if err != nil {
			return err
		}
	}
	if err := b.record(next); err != nil {
		return err
	}
	if b.inState(failing, store.Unknown) == 0 {
		return nil
	}
	return b.examine()
}

func (b *blocks) heedVote(i int, found *evidence, stale bool) (store.SumEntry, error) {
	entry := b.entries[i]
	own := b.block(i)
	if b.unreadable.has(i) {
		own = nil
	}
	winner := found.vote(i, own, entry, stale)
	switch {
	case winner == nil && stale && entry.State == store.Summed:
		return store.SumEntry{State: store.Unknown}, nil
	case winner == nil:
		return entry, nil
	}
	next := store.SumEntry{Sum: store.SumOf(winner)}
	if !stale {
		err := b.expect(i, next.Sum)
		if errors.Is(err, errNoSpace) {
			return b.entries[i], nil
		}
		if err != nil {
			return entry, err
		}
	}
	if own != nil && bytes.Equal(winner, own) {
		return next, nil
	}
	mayBeIntact := stale && own != nil && entry.State != store.Bad
	if mayBeIntact {
		return b.replaceIfThereIsSpace(i, winner)
	}
	err := b.overwrite(i, winner)
	if errors.Is(err, errNoSpace) {
		return store.SumEntry{Sum: next.Sum, State: store.Bad}, nil
	}
	return next, err
}

// replaceIfThereIsSpace lets a block stand on a full disk. Most likely it holds a write that the
// alternate never got. To call it bad would fail its reads as soon as that alternate is away.
func (b *blocks) replaceIfThereIsSpace(i int, winner []byte) (store.SumEntry, error) {
	own := slices.Clone(b.block(i))
	err := b.overwrite(i, winner)
	if errors.Is(err, errNoSpace) {
		copy(b.block(i), own)
		err = nil
	}
	return store.SumEntry{Sum: store.SumOf(b.block(i))}, err
}

// expect durably records that block i is bad, and should have another sum. It precedes a
// change that no intent covers. A crash would otherwise leave the new bytes with the old
// sum, which no member's copy matches.
func (b *blocks) expect(i int, sum uint32) error {
	if !b.unreadable.has(i) && b.entries[i].State == store.Summed {
		b.data.bad.noteFound(b.offset(i))
	}
	next := slices.Clone(b.entries)
	next[i] = store.SumEntry{Sum: sum, State: store.Bad}
	return b.recordDurably(next)
}
