package node

import (
	"errors"
	"fmt"
	"iter"
	"math/bits"
	"slices"
	"sync"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/store"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/sums"
)

// blockMask has a bit for each block of a piece, and for the further one that an unaligned piece touches.
type blockMask uint64

func (m blockMask) has(i int) bool { return m>>i&1 != 0 }

func (m blockMask) all() iter.Seq[int] {
	return func(yield func(int) bool) {
		for rest := m; rest != 0; rest &= rest - 1 {
			if !yield(bits.TrailingZeros64(uint64(rest))) {
				return
			}
		}
	}
}

// blocks are consecutive blocks that are locked, with their entries. If they are at most a
// piece, their bytes can be read too.
type blocks struct {
	data    *checkedData
	table   *sums.Table
	span    sums.Span
	end     int64 // the offset at which the last ends
	entries []store.SumEntry

	buf        *store.Buffer
	bytes      []byte
	unreadable blockMask
	readErr    error
	// goodElsewhere are failing blocks of which a complete member has shown a good copy.
	goodElsewhere blockMask
	// unstored blocks have been mended in bytes, and the disk has had no space for that.
	unstored blockMask
	// leftToScrub blocks have lost their sums, and no peer has spoken for or against them.
	leftToScrub blockMask
	// pinned blocks are recorded as bad only for the time of a rewrite, and are not reported so.
	pinned blockMask
	// replaced is the bytes of a single block that a partial write is about to change.
	replaced span
}

// lockedRun is the memory of some blocks: a page of them, or a piece across two pages.
type lockedRun struct {
	blocks
	space [store.PageEntries]store.SumEntry
}

var lockedRuns = sync.Pool{New: func() any { return new(lockedRun) }}

// withLocked calls f with the blocks locked.
func (c *checkedData) withLocked(span sums.Span, f func(*blocks) error) error {
	run := lockedRuns.Get().(*lockedRun)
	defer lockedRuns.Put(run)
	t := c.table.Load()
	entries := run.space[:span.Len()]
	if err := t.Lock(span, entries); err != nil {
		return c.tableError(err)
	}
	defer t.Unlock(span)
	run.blocks = blocks{data: c, table: t, span: span, end: c.endOf(span), entries: entries}
	defer run.free()
	return f(&run.blocks)
}

// eachLocked goes through the blocks a piece at a time.
func (c *checkedData) eachLocked(span sums.Span, f func(*blocks) error) error {
	for from := span.From; from < span.To; from += pieceBlocks {
		if err := c.withLocked(sums.Span{From: from, To: min(from+pieceBlocks, span.To)}, f); err != nil {
			return err
		}
	}
	return nil
}

// endOf cuts the last block short where the pool ends within it.
func (c *checkedData) endOf(span sums.Span) int64 {
	end := span.To * store.SumBlock
	if size := c.poolSize.Load(); end-store.SumBlock < size && size < end {
		return size
	}
	return end
}

func (b *blocks) free() {
	if b.buf != nil {
		b.buf.Free()
	}
	b.buf = nil
}

// only returns block i on its own. It shares the entry, and the caller frees it.
func (b *blocks) only(i int) *blocks {
	span := sums.Span{From: b.span.From + int64(i), To: b.span.From + int64(i) + 1}
	return &blocks{data: b.data, table: b.table, span: span, end: min(b.end, b.offset(i+1)), entries: b.entries[i : i+1]}
}

func (b *blocks) offset(i int) int64 { return (b.span.From + int64(i)) * store.SumBlock }

func (b *blocks) block(i int) []byte {
	return b.bytes[i*store.SumBlock : min((i+1)*store.SumBlock, len(b.bytes))]
}

// read reads the bytes, and notes the blocks that the disk cannot read. Those become zeros, or
// a peer that asks for them would get what the buffer has held before, perhaps another pool's data.
func (b *blocks) read() {
	b.buf = store.GetBuffer(int64(b.span.Len()))
	b.bytes = b.buf.B[:b.end-b.offset(0)]
	clear(b.buf.B[len(b.bytes):])
	if err := b.data.raw.read(b.bytes, b.offset(0)); err == nil {
		return
	}
	for i := range b.entries {
		if err := b.data.raw.read(b.block(i), b.offset(i)); err != nil {
			clear(b.block(i))
			b.unreadable |= 1 << i
			b.readErr = fmt.Errorf("%d bytes at pool offset %d: %w", len(b.block(i)), b.offset(i), err)
		}
	}
}

// failing returns the blocks that cannot be believed.
func (b *blocks) failing() (m blockMask) {
	for i, e := range b.entries {
		if b.unreadable.has(i) || !passes(b.block(i), e) {
			m |= 1 << i
		}
	}
	return m
}

// inState returns those of some blocks whose entries have the state.
func (b *blocks) inState(of blockMask, state store.SumState) (m blockMask) {
	for i := range of.all() {
		if b.entries[i].State == state {
			m |= 1 << i
		}
	}
	return m
}

var errWrongSum = errors.New("the checksum is wrong")

// errorAt names the first of some failing blocks, so that an operator can overwrite it.
func (b *blocks) errorAt(failing blockMask) error {
	i := bits.TrailingZeros64(uint64(failing))
	if b.unreadable.has(i) {
		return b.readErr
	}
	return fmt.Errorf("%d bytes at pool offset %d: %w", len(b.block(i)), b.offset(i), errWrongSum)
}

// copyTo fills the part of p, which lies at off, that the blocks cover. What lies beyond the
// pool's end is zeros: a peer that learns of a growth first may ask for it.
func (b *blocks) copyTo(p []byte, off int64) {
	start := max(off, b.offset(0))
	copy(p[start-off:], b.buf.B[start-b.offset(0):])
}

// recordDurably replaces the entries, and returns once that would survive a power cut. The
// state Bad comes and goes only in this way. A crash must not lose it, or the block would
// count as merely unsure. Nor may it outlast a write, or the new data would count as bad.
func (b *blocks) recordDurably(entries []store.SumEntry) error {
	b.table.Correct(b.span, entries)
	if err := b.table.SaveDurably(b.span); err != nil {
		b.keepBad(entries)
		return b.data.tableError(err)
	}
	b.noteChanges(entries)
	return nil
}

// keepBad puts the old entries back after a failed attempt to store others, but keeps the state
// Bad of both. One copy of the page may have it now, and would make a later write count as bad.
func (b *blocks) keepBad(attempted []store.SumEntry) {
	for i, e := range attempted {
		if e.State == store.Bad {
			b.entries[i].State = store.Bad
		}
	}
	b.table.Correct(b.span, b.entries)
}

// clearOutdatedBad durably takes the state Bad from the blocks that pass by now. It precedes a
// write, which can then still be refused, and which a crash does not turn into a bad block.
func (b *blocks) clearOutdatedBad() error {
	for i, e := range b.entries {
		if e.State != store.Bad {
			continue
		}
		one := b.only(i)
		one.read()
		failing := one.failing()
		one.free()
		if failing != 0 {
			continue
		}
		if err := one.record([]store.SumEntry{{Sum: e.Sum}}); err != nil {
			return err
		}
	}
	return nil
}

// record replaces the entries of blocks whose data has not changed, or is durable.
func (b *blocks) record(entries []store.SumEntry) error {
	if slices.Equal(entries, b.entries) {
		return nil
	}
	if hasBad(entries) || hasBad(b.entries) {
		return b.recordDurably(entries)
	}
	b.table.Correct(b.span, entries)
	copy(b.entries, entries)
	return nil
}

func (b *blocks) noteChanges(entries []store.SumEntry) {
	for i, e := range entries {
		switch {
		case b.pinned.has(i):
		case e.State == store.Bad:
			b.data.bad.list(b.offset(i))
		case b.entries[i].State == store.Bad:
			b.data.bad.noteMended(b.offset(i))
		}
	}
	copy(b.entries, entries)
}

func hasBad(entries []store.SumEntry) bool {
	return slices.ContainsFunc(entries, func(e store.SumEntry) bool { return e.State == store.Bad })
}
