package node

// An early write goes to a chunk that the member has yet to fetch. The chunk stays pending
// and in the own map, so after a crash it is fetched like any other.
//
// The danger is the fetch that follows. The peer may not have applied the write yet, and its
// older bytes would then replace the newer ones. So a fetch leaves out the blocks of each
// early write that may still be on its way to the peer. The gateway reuses a slot only when
// its write is on all active members, so the latest early write of each slot is enough.

import (
	"cmp"
	"iter"
	"slices"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/knockout"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// earlyWrites holds the latest early write of each of the gateway's slots. It does no I/O.
type earlyWrites struct {
	slots []earlyWrite
}

type earlyWrite struct {
	count   uint64
	chunks  span // empty if the member has refused it
	bytes   wire.Range
	running bool
}

func (e *earlyWrites) slot(h *wire.Header) earlyWrite {
	if h.Slot >= len(e.slots) {
		return earlyWrite{}
	}
	return e.slots[h.Slot]
}

// isRunning reports whether a request is an early write that has begun and not ended.
func (e *earlyWrites) isRunning(h *wire.Header) bool {
	w := e.slot(h)
	isChange := h.Op == wire.OpWrite || h.Op == wire.OpZero
	return isChange && w.running && w.count == h.Count
}

func (e *earlyWrites) begin(h *wire.Header, chunks span) {
	for h.Slot >= len(e.slots) {
		e.slots = append(e.slots, earlyWrite{})
	}
	e.slots[h.Slot] = earlyWrite{count: h.Count, chunks: chunks, bytes: wire.Range{Offset: h.Offset, Length: h.Length}, running: true}
}

// end forgets a write that has been refused. Its blocks are as old as before, and must be fetched.
func (e *earlyWrites) end(h *wire.Header, outcome error) {
	e.slots[h.Slot].running = false
	if outcome != nil && !knockout.Off(knockout.RefusedIsFetched) {
		e.slots[h.Slot] = earlyWrite{}
	}
}

// anyRunning reports whether an early write to some chunks has yet to end.
func (e *earlyWrites) anyRunning(chunks span) bool {
	return slices.ContainsFunc(e.slots, func(w earlyWrite) bool { return w.running && w.chunks.touches(chunks) })
}

// shorten cuts a claim of several chunks, which is fetched as a whole, so that no early write
// touches it. The first chunk is always left.
func (e *earlyWrites) shorten(claim span) span {
	if knockout.Off(knockout.RunsSpareEarlyWrites) {
		return claim
	}
	for _, w := range e.slots {
		if w.chunks.touches(claim) {
			claim.to = max(w.chunks.from, claim.from+1)
		}
	}
	return claim
}

// within returns what the early writes to some chunks have covered.
func (e *earlyWrites) within(chunks span) (written writtenRanges) {
	if knockout.Off(knockout.FetchSparesEarlyWrites) {
		return nil
	}
	for _, w := range e.slots {
		if w.chunks.touches(chunks) {
			written = append(written, w.bytes)
		}
	}
	slices.SortFunc(written, func(a, b wire.Range) int { return cmp.Compare(a.Offset, b.Offset) })
	return written
}

// writtenRanges are in the order of their offsets, and may overlap.
type writtenRanges []wire.Range

// piecesAround yields the offset and length of each piece of [off, end) that lies outside the ranges.
func (written writtenRanges) piecesAround(off, end int64) iter.Seq2[int64, int64] {
	return func(yield func(int64, int64) bool) {
		rest := written
		for at := off; at < end; {
			if len(rest) > 0 && rest[0].Offset <= at {
				at = max(at, rest[0].Offset+rest[0].Length)
				rest = rest[1:]
				continue
			}
			to := min(end, at+wire.MaxPiece)
			if len(rest) > 0 {
				to = min(to, rest[0].Offset)
			}
			if !yield(at, to-at) {
				return
			}
			at = to
		}
	}
}

// mayWriteEarly reports whether a write to chunks that the member lacks can do without them.
//
// A write to a part of a block cannot, since the block's new sum would make the old rest pass.
// Nor can one to a chunk whose fetch has begun, which would not leave its blocks out. An alternate
// never writes early: its copy must stay as it was until the source has resolved the chunk. Nor
// does a current member, which may have been an alternate for a source that had no space to heed it.
func (y *syncer) mayWriteEarly(h *wire.Header, chunks span) bool {
	s := y.current()
	v := y.meta.view()
	switch {
	case !y.lacks(chunks) || knockout.Off(knockout.WholeBlocksDoNotWait):
		return false
	case !isWholeBlocks(h.Offset, h.Length):
		return false
	case (v.Alternates | v.Current).Has(y.meta.self):
		return false
	case slices.ContainsFunc(s.claims, chunks.touches) && !knockout.Off(knockout.WriteAwaitsFetch):
		return false
	}
	return !s.early.slot(h).running
}

// beginEarly follows mayWriteEarly, with no wait in between.
func (y *syncer) beginEarly(h *wire.Header, chunks span) { y.current().early.begin(h, chunks) }

func (y *syncer) isEarly(h *wire.Header) bool {
	s := y.current()
	return s != nil && s.early.isRunning(h)
}

// endEarly takes the outcome of any request that has counted as running.
func (y *syncer) endEarly(h *wire.Header, outcome error) {
	if !y.isEarly(h) {
		return
	}
	s := y.current()
	s.early.end(h, outcome)
	if slices.ContainsFunc(s.claims, y.meta.chunksOf(h.Offset, h.Length).touches) {
		y.mon.Broadcast()
	}
}

// awaitEarlyWrites returns what a fetch of claimed chunks must leave out. It waits, since a
// running write may yet be refused. The list is taken before the peer is asked: a write that
// is acknowledged later may still be missing from the peer's answer.
func (y *syncer) awaitEarlyWrites(s *resync, claim span) writtenRanges {
	y.mon.Until(func() bool { return y.ended(s) || !s.early.anyRunning(claim) })
	return s.early.within(claim)
}
