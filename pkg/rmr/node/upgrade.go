package node

// An upgrade first gives a store of format 1 a table in which no block is summed. The
// gateway then compares the copies from the start to the end, and has each member sum
// what it has compared. The superblock says how far that has durably come. Below that
// point a page of the table that was never written stands for a hole.

import (
	"fmt"
	"slices"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/store"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/sums"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

var errNoTable = wire.Refuse(wire.Invalid, "the store has no table of checksums")

type upgrader struct {
	mon       *monitor
	meta      *metadata
	data      *checkedData
	admission *admission
	durable   *durability
	cache     *sums.Cache
	disk      storeDisk
}

// addTable gives the store format 2. Writes go on meanwhile: one that began without the
// table leaves its blocks unsummed, which they are anyway.
func (u *upgrader) addTable(view wire.ViewID, req *wire.Upgrade) error {
	if err := u.admission.admit(view); err != nil {
		return err
	}
	if u.data.table.Load() != nil {
		return nil
	}
	place := u.meta.store.SumPlaceAfterUpgrade()
	if err := u.mon.unlocked(func() error { return u.checkRoom(place) }); err != nil {
		return err
	}
	if req.Check {
		return nil
	}
	if err := u.mon.unlocked(func() error { return u.clearPlace(place) }); err != nil {
		return fmt.Errorf("cannot make room for the checksums: %w", err)
	}
	u.durable.noteWritten()
	if err := u.durable.flush(); err != nil {
		return err
	}
	err := u.durable.tryCommit(func() *store.Commit { return u.meta.store.PrepareUpgrade(u.meta.encodeState(), u.meta.count) })
	if err := u.durable.failIfNoSpace(err); err != nil {
		return err
	}
	u.meta.store.FinishChange()
	u.data.table.Store(u.cache.Open(u.disk, u.meta.store))
	u.mon.log.Info().Msg("the store has format 2")
	return nil
}

func (u *upgrader) checkRoom(place store.SumPlace) error {
	room, err := roomOn(u.disk.Disk, func(device int64) int64 { return device })
	if err != nil {
		return err
	}
	if need := place.Offset + place.Size(); room.Fixed && room.MaxSize < need {
		return fmt.Errorf("its device has %d bytes, and with checksums the store needs %d; enlarge it, or replace the member", room.MaxSize, need)
	}
	return nil
}

func (u *upgrader) clearPlace(place store.SumPlace) error {
	if err := u.disk.Grow(place.Offset + place.Size()); err != nil {
		return err
	}
	return u.disk.Zero(place.Offset, place.Size(), true)
}

// sum does an OpSum, which counts as running. No write to its range is in flight.
func (u *upgrader) sum(h *wire.Header) error {
	t := u.data.table.Load()
	if t == nil {
		return errNoTable
	}
	span := sums.SpanOf(h.Offset, h.Length)
	if err := u.mon.unlocked(func() error { return u.data.sum(span, h.Flags&wire.FlagSkip != 0) }); err != nil {
		return err
	}
	// A member that has missed a range stays behind, until the upgrade is run again.
	if span.From <= t.Summed() {
		t.SetSummed(span.To)
	}
	if h.Flags&wire.FlagFUA == 0 {
		return nil
	}
	return u.checkpoint(t)
}

// checkpoint makes the sums durable, and only then says in the superblock how far they reach.
func (u *upgrader) checkpoint(t *sums.Table) error {
	if t.Summed() >= sums.SpanOf(0, u.meta.view().Size).To {
		t.SetSummed(store.AllSummed)
		if err := u.mon.unlocked(u.data.sumTail); err != nil {
			return err
		}
	}
	summed := t.Summed()
	if err := u.durable.saveSumsAndFlush(everySpan); err != nil {
		return err
	}
	u.meta.store.SetSummed(summed)
	return u.durable.saveState()
}

// sum sums the blocks that have no checksums or, with skip, records that they stay so.
func (c *checkedData) sum(span sums.Span, skip bool) error {
	for span.From < span.To {
		if holes := c.blankPages(span); holes > 0 && !skip {
			span.From += holes
			continue
		}
		page := span.FirstPage()
		if err := c.eachLocked(page, func(b *blocks) error { return b.sum(skip) }); err != nil {
			return err
		}
		span.From = page.To
	}
	return nil
}

// sumTail gives the sum of zeros to the blocks beyond the pool that share its last page.
// They would otherwise go unchecked once the pool has grown over them.
func (c *checkedData) sumTail() error {
	first := sums.SpanOf(0, c.poolSize.Load()).To
	if first%store.PageEntries == 0 {
		return nil
	}
	tail := sums.Span{From: first, To: first + store.PageEntries}.FirstPage()
	return c.withLocked(tail, func(b *blocks) error {
		next := slices.Clone(b.entries)
		for i, e := range next {
			if e.State == store.Unsummed && b.offset(i) >= c.poolSize.Load() {
				next[i] = store.SumEntry{}
			}
		}
		return b.record(next)
	})
}

// blankPages counts the blocks, in whole pages at the start of span, that need no entries.
func (c *checkedData) blankPages(span sums.Span) int64 {
	if span.From%store.PageEntries != 0 {
		return 0
	}
	hole := c.raw.holeAt(span.From*store.SumBlock, (span.To-span.From)*store.SumBlock) / store.SumBlock
	blank := c.table.Load().BlankRun(sums.Span{From: span.From, To: span.From + hole})
	return blank - blank%store.PageEntries
}

// sum leaves a block that cannot be read without a checksum.
func (b *blocks) sum(skip bool) error {
	if !slices.ContainsFunc(b.entries, func(e store.SumEntry) bool { return e.State == store.Unsummed }) {
		return nil
	}
	next := slices.Clone(b.entries)
	if !skip {
		b.read()
		for i, e := range next {
			if e.State == store.Unsummed && !b.unreadable.has(i) {
				next[i] = store.SumEntry{Sum: store.SumOf(b.block(i))}
			}
		}
	}
	if slices.ContainsFunc(next, func(e store.SumEntry) bool { return e != store.SumEntry{} }) {
		if err := b.table.Reserve(b.span); err != nil {
			return b.data.tableError(err)
		}
	}
	b.table.Correct(b.span, next)
	return nil
}
