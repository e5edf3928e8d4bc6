package node

import (
	"bytes"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/link"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/store"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// evidenceTimeout is short, since a client's request is waiting.
const evidenceTimeout = time.Second

// audience is the active members that are asked for their copies.
type audience int

const (
	nobody audience = iota
	everyPeer
	completePeers
	alternates // of the assembly that this member has led, if it has
)

// evidence is other members' copies of some blocks. Its methods decide, and do no I/O.
type evidence struct {
	asked, complete wire.Set
	answered        wire.Set
	// tooOld run a release that cannot be asked.
	tooOld wire.Set
	// worthWaiting says that an alternate has not answered, and may do so if it is asked again.
	worthWaiting bool

	copies  [wire.MaxMembers + 1]wire.Blocks
	buffers []*link.Buffer
}

// free gives the bytes back. The verdicts stay.
func (e *evidence) free() {
	for _, buf := range e.buffers {
		buf.Free()
	}
	e.buffers = nil
}

// find returns the first copy of block i, among those of some members, that match accepts.
func (e *evidence) find(among wire.Set, i int, match func(block []byte, v wire.Verdict) bool) []byte {
	for id := range (among & e.answered).All() {
		if block, verdict, _ := e.copies[id].Block(i); verdict != wire.Missing && match(block, verdict) {
			return block
		}
	}
	return nil
}

// isGoodElsewhere reports whether a complete member's copy of block i passes its own sum.
func (e *evidence) isGoodElsewhere(i int) bool {
	for id := range (e.complete & e.answered).All() {
		if e.copies[id].Verdict(i) == wire.Good {
			return true
		}
	}
	return false
}

// menders returns the members whose copies may mend block i. If a complete one has a good
// copy, the syncing ones have no say: the sum here may be an old one, and their block too.
func (e *evidence) menders(i int) wire.Set {
	if e.isGoodElsewhere(i) {
		return e.complete & e.answered
	}
	return e.answered
}

// withSum returns a copy of block i that has the sum and may mend it, or nil.
func (e *evidence) withSum(i int, sum uint32) []byte {
	return e.find(e.menders(i), i, func(block []byte, _ wire.Verdict) bool { return store.SumOf(block) == sum })
}

// bearsOut reports whether a block whose sum is lost may be believed: a complete member has
// the same bytes or expects them, or none knows better.
func (e *evidence) bearsOut(i int, own []byte) bool {
	same := func(block []byte, v wire.Verdict) bool { return v != wire.Bad && bytes.Equal(block, own) }
	if e.find(e.complete, i, same) != nil {
		return true
	}
	for id := range (e.complete & e.answered).All() {
		if _, verdict, sum := e.copies[id].Block(i); verdict == wire.Bad {
			return store.SumOf(own) == sum
		}
	}
	return e.complete&^e.answered == 0 && !e.completeHasShown(i)
}

// completeHasShown reports whether a complete member has shown any copy of block i.
func (e *evidence) completeHasShown(i int) bool {
	for id := range (e.complete & e.answered).All() {
		if e.copies[id].Verdict(i) != wire.Missing {
			return true
		}
	}
	return false
}

// confirmsBad reports whether all have answered, and the complete ones know block i to be bad.
func (e *evidence) confirmsBad(i int) bool {
	if e.asked&^e.answered&^(e.tooOld&^e.complete) != 0 {
		return false
	}
	for id := range e.complete.All() {
		if e.copies[id].Verdict(i) != wire.Bad {
			return false
		}
	}
	return true
}

// vote picks the value of block i, which fails its entry on the source of an assembly. Each
// alternate could have been the source, so any of their values is as right as the source's own,
// if it is intact. stale says that a crash may have left the sum out of date. own is nil if
// the block cannot be read. The result is own, an alternate's copy, or nil for no decision.
func (e *evidence) vote(i int, own []byte, entry store.SumEntry, stale bool) []byte {
	mayBeIntact := stale && own != nil && entry.State != store.Bad
	passing := func(_ []byte, v wire.Verdict) bool { return v == wire.Good }
	sameAsOwn := func(block []byte, v wire.Verdict) bool { return v != wire.Bad && bytes.Equal(block, own) }

	// A copy that passes a sum beats any number that fail.
	if mayBeIntact && e.find(e.asked, i, func(block []byte, v wire.Verdict) bool { return passing(block, v) && sameAsOwn(block, v) }) != nil {
		return own
	}
	// A stale sum may be that of an old block, which an alternate has kept by losing a write.
	sumIsRight := !stale || entry.State == store.Bad
	expected := func(block []byte, v wire.Verdict) bool {
		return store.SumOf(block) == entry.Sum && (sumIsRight || v != wire.Bad)
	}
	if block := e.find(e.asked, i, expected); block != nil && entry.State != store.Unknown {
		return block
	}
	if block := e.find(e.asked, i, passing); block != nil {
		return block
	}
	if !stale {
		return nil
	}
	// Where none passes, two that agree beat one.
	if mayBeIntact && e.find(e.asked, i, sameAsOwn) != nil {
		return own
	}
	if block := e.agreed(i); block != nil {
		return block
	}
	if mayBeIntact && e.answered != 0 {
		return own
	}
	return nil
}

// agreed returns a copy of block i that two members have, or nil.
func (e *evidence) agreed(i int) []byte {
	for id := range e.answered.All() {
		first, verdict, _ := e.copies[id].Block(i)
		same := func(block []byte, v wire.Verdict) bool { return v != wire.Bad && bytes.Equal(block, first) }
		if verdict == wire.Unchecked && e.find(e.asked&^wire.One(id), i, same) != nil {
			return first
		}
	}
	return nil
}
