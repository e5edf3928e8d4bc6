package node

// A write locks its blocks, changes the data, and then gives them their new sums, in
// memory. The sums reach the disk later, but before the region's intent is cleared. So a
// write pays for no journal, and after a crash the intent map says where they may be stale.

import (
	"encoding/binary"
	"errors"
	"math"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/knockout"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/store"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/sums"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// claim is the right to write a piece to the raw data without waiting.
type claim struct {
	table *sums.Table // nil in format 1, and once it has ended
	span  sums.Span
}

// tryClaim takes a write of whole blocks that needs nothing but memory.
func (c *checkedData) tryClaim(off, n int64) (_ claim, ok bool) {
	t := c.table.Load()
	if t == nil {
		return claim{}, true
	}
	span := sums.SpanOf(off, n)
	if !isWholeBlocks(off, n) {
		return claim{}, false
	}
	locked := t.TryLock(span)
	if !locked {
		return claim{}, false
	}
	return claim{t, span}, true
}

// end follows the attempt to write p. It does nothing for a claim that has ended.
func (cl *claim) end(p []byte, outcome error) {
	t := cl.table
	if t == nil {
		return
	}
	cl.table = nil
	if errors.Is(outcome, errNoSpace) {
		t.Unlock(cl.span)
		return
	}
	var buf [pieceBlocks]store.SumEntry
	entries := buf[:cl.span.Len()]
	for i := range entries {
		entries[i] = afterFailedWrite
		if outcome == nil {
			entries[i] = store.SumEntry{Sum: store.SumOf(p[i*store.SumBlock:][:store.SumBlock])}
		}
	}
	t.SetAndUnlock(cl.span, entries)
}

// afterFailedWrite is the entry of a block that may hold any mix of old and new bytes.
var afterFailedWrite = store.SumEntry{State: store.Unknown}

// write writes at most a piece. After errNoSpace, or a refusal for a failed read, nothing has changed.
func (c *checkedData) write(p []byte, off int64, durable bool) error {
	return c.writeWithin(anySize, p, off, durable)
}

// anySize stands for the size that the pool has when the blocks are locked.
const anySize = math.MaxInt64

// writeWithin is write for a caller that takes the pool to end at size. A fetch that a growth
// has overtaken still replaces the whole last block, and must not check its stale sum.
func (c *checkedData) writeWithin(size int64, p []byte, off int64, durable bool) error {
	if c.table.Load() == nil {
		return c.raw.write(p, off, durable)
	}
	return c.withLocked(sums.SpanOf(off, int64(len(p))), func(b *blocks) error {
		if err := b.table.Reserve(b.span); err != nil {
			return c.tableError(err)
		}
		b.end = min(b.end, size)
		return b.change(off, int64(len(p)), p, func([]store.SumEntry) error { return c.raw.write(p, off, durable) })
	})
}

// zero zeroes a range, which it first reserves.
func (c *checkedData) zero(off, n int64) error {
	if err := c.raw.reserve(off, n); err != nil {
		return err
	}
	return c.clear(anySize, off, n, c.raw.zero)
}

// punch zeroes a range, and gives its space back.
func (c *checkedData) punch(off, n int64) error { return c.punchWithin(anySize, off, n) }

// punchWithin is to punch what writeWithin is to write.
func (c *checkedData) punchWithin(size, off, n int64) error {
	return c.clear(size, off, n, c.raw.punch)
}

// clear goes page by page, but takes at once all that the table has as zeros already.
func (c *checkedData) clear(size, off, n int64, zero func(off, n int64) error) error {
	t := c.table.Load()
	if t == nil {
		return zero(off, n)
	}
	for start, end := off, off+n; off < end; {
		rest := sums.SpanOf(off, end-off)
		page := rest.FirstPage()
		zeros := rest.From + t.ZeroRun(rest)
		to := min(end, max(zeros, page.To)*store.SumBlock)
		var err error
		if zeros >= page.To {
			err = zero(off, to-off)
		} else {
			err = c.withLocked(page, func(b *blocks) error {
				// Overwriting a bad block writes to the table at once. A refusal must come before any change.
				if off == start && hasBad(b.entries) {
					if err := b.table.Reserve(b.span); err != nil {
						return c.tableError(err)
					}
				}
				b.end = min(b.end, size)
				return b.change(off, to-off, nil, func([]store.SumEntry) error { return zero(off, to-off) })
			})
		}
		if err != nil {
			return err
		}
		off = to
	}
	return nil
}

// change has apply write p, or zeros if that is nil, to a range within the blocks. apply is
// given the entries that they will then have.
func (b *blocks) change(off, n int64, p []byte, apply func(next []store.SumEntry) error) error {
	if err := b.clearOutdatedBad(); err != nil {
		return err
	}
	run := lockedRuns.Get().(*lockedRun)
	defer lockedRuns.Put(run)
	next := run.space[:len(b.entries)]
	for i := range next {
		from := max(off, b.offset(i))
		to := min(off+n, b.offset(i+1))
		part := zeros[:to-from]
		if p != nil {
			part = p[from-off : to-off]
		}
		var err error
		switch whole := from == b.offset(i) && to >= min(b.end, b.offset(i+1)); {
		case whole && p == nil:
			next[i] = store.SumEntry{}
		case whole:
			next[i] = store.SumEntry{Sum: store.SumOf(part)}
		default:
			next[i], err = b.only(i).entryAfter(from, part)
		}
		if err != nil {
			return err
		}
	}
	err := apply(next)
	if err == nil {
		return b.recordWritten(next)
	}
	if !errors.Is(err, errNoSpace) {
		for i, e := range b.entries {
			next[i] = e
			if e.State == store.Summed {
				next[i] = afterFailedWrite
			}
		}
		b.table.Set(b.span, next)
	}
	return err
}

// recordWritten replaces the entries after a change of the data.
func (b *blocks) recordWritten(next []store.SumEntry) error {
	if !hasBad(b.entries) || knockout.Off(knockout.BadIsClearedDurably) {
		b.table.Set(b.span, next)
		return nil
	}
	// The data goes first. Without the state Bad, a crash would vouch for the old bytes.
	if err := b.data.member.flush(); err != nil {
		return err
	}
	err := b.recordDurably(next)
	if errors.Is(err, errNoSpace) {
		return b.data.member.failWrite(err) // too late to refuse
	}
	return err
}

// entryAfter returns the entry that a single block has once a part of it is overwritten.
// The new sum vouches for the rest of the block too, so that must pass first.
func (b *blocks) entryAfter(off int64, part []byte) (store.SumEntry, error) {
	defer b.free()
	if b.entries[0].State == store.Unsummed {
		return b.entries[0], nil
	}
	b.read()
	if b.failing() != 0 && !knockout.Off(knockout.PartialWritesCheck) {
		b.replaced = span{off - b.offset(0), off - b.offset(0) + int64(len(part))}
		badEverywhere, err := b.mendOrConfirm()
		if err != nil {
			return store.SumEntry{}, err
		}
		if badEverywhere {
			return b.lostEntry(), nil
		}
	}
	copy(b.bytes[off-b.offset(0):], part)
	return store.SumEntry{Sum: store.SumOf(b.bytes)}, nil
}

// mendOrConfirm mends a single block, or confirms that no member has a good copy. If one
// may have, as when it has taken this write already, the write is refused. The member is
// then dropped, and fetches the block when it joins again.
func (b *blocks) mendOrConfirm() (badEverywhere bool, err error) {
	found, err := b.consult(everyPeer)
	if err != nil {
		return false, err
	}
	if b.failing() == 0 {
		return false, nil
	}
	if b.entries[0].State == store.Bad && b.unreadable == 0 && found.confirmsBad(0) {
		return true, nil
	}
	return false, wire.Refuse(wire.ReadFailed, "cannot read %v", b.errorAt(1))
}

// lostEntry is that of a bad block after a partial write. Nobody knows what the block should
// hold now. Its old sum must go, or an old copy would be taken to mend it.
func (b *blocks) lostEntry() store.SumEntry {
	noBlock := binary.LittleEndian.AppendUint32([]byte("lost"), b.entries[0].Sum)
	return store.SumEntry{Sum: store.SumOf(noBlock), State: store.Bad}
}

// wipe zeroes what lies beyond the pool, whatever it holds. The caller takes care of the
// sum of a block that the pool ends in.
func (c *checkedData) wipe(off, n int64) error {
	if err := c.raw.punch(off, n); err != nil {
		return err
	}
	from := sums.SpanOf(0, off).To * store.SumBlock
	to := sums.SpanOf(0, off+n).To * store.SumBlock
	if c.table.Load() == nil || from == to {
		return nil
	}
	if err := c.clear(anySize, from, to-from, func(_, _ int64) error { return nil }); err != nil {
		return err
	}
	return c.save(everySpan)
}
