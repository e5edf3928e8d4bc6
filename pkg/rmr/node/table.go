package node

import (
	"github.com/rmr-nbd/rmr/pkg/bitmap"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/invariant"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// table holds the latest write of each of the gateway's slots. The gateway reuses
// a slot only after its write is on every active member, so these are the only
// writes that the members may disagree about. It is emptied at each join, and so
// holds one epoch.
type table struct {
	entries []entry
	// reliable says that it has seen every write since the last join, and that the
	// disk has lost none of them. A restart or a failure ends that.
	reliable bool
}

type entry struct {
	count  uint64
	seq    uint64 // of the view in which it was sent
	chunks span   // empty once retired
	mend   bool
}

// restart empties the table at a join.
func (t *table) restart() { *t = table{reliable: true} }

func (t *table) distrust() { t.reliable = false }

func (t *table) count(slot int) uint64 {
	if slot >= len(t.entries) {
		return 0
	}
	return t.entries[slot].count
}

func (t *table) record(h *wire.Header, chunks span) {
	invariant.Check(h.Count > t.count(h.Slot), "the numbers of a slot's writes rise")
	for h.Slot >= len(t.entries) {
		t.entries = append(t.entries, entry{})
	}
	t.entries[h.Slot] = entry{count: h.Count, seq: h.View.Seq, chunks: chunks, mend: h.Flags&wire.FlagMend != 0}
}

// retire forgets the ranges of the writes up to count, which are acknowledged.
func (t *table) retire(count uint64) {
	for i := range t.entries {
		if t.entries[i].count <= count {
			t.entries[i].chunks = span{}
		}
	}
}

// unretired yields the chunks of each write that is not known to be acknowledged.
func (t *table) unretired(yield func(span) bool) {
	for _, e := range t.entries {
		if e.chunks.empty() {
			continue
		}
		if !yield(e.chunks) {
			return
		}
	}
}

func (t *table) addTo(b *bitmap.Bitmap) {
	for chunks := range t.unretired {
		b.Set(chunks.from, chunks.to)
	}
}

// appendTouching lists, for a peer that joined in view seq, the writes to
// chunks that it has been sent too.
func (t *table) appendTouching(p []byte, chunks span, seq uint64) []byte {
	for slot, e := range t.entries {
		if e.chunks.touches(chunks) && e.seq >= seq && !e.mend {
			p = wire.AppendEntry(p, slot, e.count)
		}
	}
	return p
}

// hasAll reports whether the writes in a peer's list have been recorded.
func (t *table) hasAll(list []byte) bool {
	for ; len(list) >= wire.EntryLen; list = list[wire.EntryLen:] {
		if slot, count := wire.ParseEntry(list); t.count(slot) < count {
			return false
		}
	}
	return true
}
