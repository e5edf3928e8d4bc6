package datapath

import (
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/invariant"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/knockout"
)

// slots holds the pieces in flight. Each member remembers the latest write of each
// slot, and a slot is used again only when all active members have its write. So the
// members' tables cover every range in which their copies may differ.
type slots struct {
	depth      int
	busy, idle []*slot
	index      index // of the busy ones

	writers      int // busy slots that may change data
	zeroings     int
	zeroingBytes int64
}

func (t *slots) full() bool { return len(t.busy) == t.depth }

// conflict reports whether a piece must wait for one in flight. Requests overtake
// each other on the way, so two overlapping writes could otherwise land on the
// members in different orders.
func (t *slots) conflict(piece span, changes bool) bool {
	if !changes && t.writers == 0 || knockout.Off(knockout.OverlapsWait) {
		return false
	}
	if isWide(piece) {
		return anyConflicts(t.busy, piece, changes)
	}
	first, last := t.index.binsOf(piece)
	return anyConflicts(*first, piece, changes) || anyConflicts(*last, piece, changes) || anyConflicts(t.index.wide, piece, changes)
}

func anyConflicts(slots []*slot, piece span, changes bool) bool {
	for _, s := range slots {
		if mustKeepOrder(s.span, s.changes, piece, changes) {
			return true
		}
	}
	return false
}

// mustKeepOrder reports whether two pieces conflict. A read also conflicts with a write to
// another part of its block. If the block is bad, the member mends it from a peer, and a peer
// that has taken the write no longer has the bytes that the checksum describes.
func mustKeepOrder(a span, aChanges bool, b span, bChanges bool) bool {
	if aChanges && bChanges {
		return a.overlaps(b)
	}
	if !aChanges && !bChanges {
		return false
	}
	return a.blocks().overlaps(b.blocks())
}

func (t *slots) take(p *Path, r *Request, part span) *slot {
	invariant.Check(!t.full(), "a piece starts only when a slot is free")
	var s *slot
	if last := len(t.idle) - 1; last >= 0 {
		s = t.idle[last]
		t.idle = t.idle[:last]
	} else {
		s = newSlot(p, len(t.busy))
	}
	s.piece = piece{req: r, span: part, changes: r.Op.Changes(), place: len(t.busy)}
	t.busy = append(t.busy, s)
	t.index.add(s)
	t.count(s, 1)
	return s
}

func (t *slots) free(s *slot) {
	invariant.Check(s.out == 0, "a slot is freed only when the transport has given back its calls")
	last := t.busy[len(t.busy)-1]
	last.place = s.place
	t.busy[s.place] = last
	t.busy = t.busy[:len(t.busy)-1]
	t.idle = append(t.idle, s)
	t.index.remove(s)
	t.count(s, -1)
	s.dropUndo()
	s.req = nil
}

func (t *slots) count(s *slot, by int) {
	if s.changes {
		t.writers += by
	}
	if s.req.Op.zeroes() {
		t.zeroings += by
		t.zeroingBytes += int64(by) * s.len()
	}
}

// ackedUpTo returns the number up to which all writes have ended, given that of the last.
func (t *slots) ackedUpTo(last uint64) uint64 {
	if knockout.Off(knockout.OnlyAckedAreRetired) {
		return last
	}
	for _, s := range t.busy {
		if s.first != 0 {
			last = min(last, s.first-1)
		}
	}
	return last
}
