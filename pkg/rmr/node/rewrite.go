package node

// A repair rewrites data that no client has asked to change, and that may have been durable
// for long. A power cut can leave garbage in a sector that is being written. The block is then
// within the intent map, where it would pass for a good write whose sum was lost, unless an
// alternate could tell. So a rewrite leaves alone what the disk holds already, and first records
// as bad each block that is to keep its sum, or has had none. After a crash such a block matches
// the sum, or fails.

import (
	"bytes"
	"cmp"
	"errors"
	"slices"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/knockout"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/store"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/sums"
)

// rewrite is a durable write of the bytes that the other members have.
func (c *checkedData) rewrite(p []byte, off int64) error {
	if c.table.Load() == nil {
		part, at := c.raw.withoutHeldEnds(p, off, 0)
		if len(part) == 0 {
			return nil
		}
		return c.raw.write(part, at, true)
	}
	return c.withLocked(sums.SpanOf(off, int64(len(p))), func(b *blocks) error {
		if err := b.table.Reserve(b.span); err != nil {
			return c.tableError(err)
		}
		return b.change(off, int64(len(p)), p, func(next []store.SumEntry) error { return b.rewrite(p, off, next) })
	})
}

// rewrite changes the data. next has the entries that the blocks are about to get.
func (b *blocks) rewrite(p []byte, off int64, next []store.SumEntry) error {
	part, at := b.data.raw.withoutHeldEnds(p, off, b.changingSums(next))
	if len(part) == 0 {
		return nil
	}
	if err := b.data.raw.reserve(at, int64(len(part))); err != nil {
		return err
	}
	written := sums.SpanOf(at, int64(len(part)))
	var restored blockMask
	for i := written.From - b.span.From; i < written.To-b.span.From; i++ {
		if restores(b.entries[i], next[i]) {
			restored |= 1 << i
		}
	}
	unpinned := slices.Clone(b.entries)
	if err := b.pinSums(restored, next); err != nil {
		return err
	}
	err := b.data.raw.write(part, at, true)
	if errors.Is(err, errNoSpace) {
		return cmp.Or(b.record(unpinned), err) // A file system that copies on write refuses only now.
	}
	return err
}

// changingSums returns the blocks that are to get another sum than they have. If the disk shows the
// new bytes for one of them already, it has not done as it was told, and is not to be believed.
func (b *blocks) changingSums(next []store.SumEntry) (m blockMask) {
	for i, old := range b.entries {
		if hasSum(old) && old.Sum != next[i].Sum {
			m |= 1 << i
		}
	}
	return m
}

func hasSum(e store.SumEntry) bool { return e.State == store.Summed || e.State == store.Bad }

// restores reports whether a write gives a block the only sum that is known for it.
func restores(old, next store.SumEntry) bool {
	return next.State == store.Summed && (old == next || !hasSum(old))
}

// pinSums durably records some blocks as bad, with the sums in right, so that no crash puts those in doubt.
func (b *blocks) pinSums(of blockMask, right []store.SumEntry) error {
	of &^= b.inState(of, store.Bad)
	if of == 0 || knockout.Off(knockout.RewritePinsSums) {
		return nil
	}
	// The data goes first, or a power cut could leave older bytes under these sums.
	if err := b.data.member.flush(); err != nil {
		return err
	}
	b.pinned |= of
	for i := range of.all() {
		// It is set here, because a failure to store it keeps the state Bad, which needs the right sum.
		b.entries[i] = store.SumEntry{Sum: right[i].Sum, State: store.Bad}
	}
	return b.recordDurably(b.entries)
}

// withoutHeldEnds returns the part of p, which lies at off, from the first to the last block that the disk
// cannot read or has otherwise, or that is in changing. One write then does, which is taken or refused as a whole.
func (a dataArea) withoutHeldEnds(p []byte, off int64, changing blockMask) (part []byte, at int64) {
	if knockout.Off(knockout.RewriteSparesHeld) {
		return p, off
	}
	buf := store.GetBuffer(1)
	defer buf.Free()
	end := off + int64(len(p))
	differing := span{end, end}
	for i, from := 0, off; from < end; i++ {
		to := min(end, from-from%store.SumBlock+store.SumBlock)
		held := buf.B[:to-from]
		err := a.read(held, from)
		if err != nil || changing.has(i) || !bytes.Equal(held, p[from-off:to-off]) {
			differing = span{min(differing.from, from), to}
		}
		from = to
	}
	return p[differing.from-off : differing.to-off], differing.from
}
