package node

// These carry out what the alternates vote for (see unsure.go and evidence.vote). They are called
// without the lock, on blocks that are locked.

import (
	"bytes"
	"errors"
	"slices"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/knockout"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/store"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

var errAlternateSilent = wire.Refuse(wire.Refused, "it is waiting for another member's copy of blocks that a crash has left in doubt")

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
