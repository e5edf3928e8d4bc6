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
	"time"

	"github.com/rmr-nbd/rmr/pkg/bitmap"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/knockout"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// alternatePatience is how long a resync waits for an alternate that does not answer. One that is
// merely slow, as a disk is that spins up after a power cut, may have the only good copy.
const alternatePatience = 30 * time.Second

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
