package sums

import (
	"iter"
	"slices"

	"github.com/rmr-nbd/rmr/pkg/bitmap"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/invariant"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/store"
)

// Span is the blocks [From, To).
type Span struct{ From, To int64 }

// SpanOf returns the blocks that a range of bytes touches.
func SpanOf(off, n int64) Span {
	return Span{off / store.SumBlock, (off + n + store.SumBlock - 1) / store.SumBlock}
}

// Len counts the blocks.
func (s Span) Len() int { return int(s.To - s.From) }

// FirstPage returns the part of s that its first page describes.
func (s Span) FirstPage() Span {
	return Span{s.From, min(s.To, (s.From/store.PageEntries+1)*store.PageEntries)}
}

func (s Span) pages() (first, last int64) {
	return s.From / store.PageEntries, (s.To - 1) / store.PageEntries
}

// Table is one store's table. Its methods are safe for concurrent use. Those that begin
// with Try never wait.
//
// Whoever changes a block or its entry locks the block first. A reader need not: if it
// finds that they do not match, it locks the block and looks again.
type Table struct {
	cache *Cache
	file  file
	pages map[int64]*page
	dirty []*page // oldest first
	// dirtyIndexes has a bit for each of those.
	dirtyIndexes *bitmap.Bitmap
	// summed is how far an upgrade has come; see store.Store.Summed.
	summed int64
	// unreadable is the latest page of which the disk could read neither copy, or noPage.
	unreadable int64

	waiting  []waiter // oldest first
	arrivals uint64   // numbers them
}

const noPage = -1

// Open returns the table of a store of format 2.
func (c *Cache) Open(d Disk, s *store.Store) *Table {
	t := &Table{cache: c, pages: map[int64]*page{}, dirtyIndexes: bitmap.New(bitmap.MaxLen), summed: s.Summed(), unreadable: noPage}
	t.file = file{mon: &c.mon, disk: d, codec: s.SumCodec(), place: s.SumPlace()}
	return t
}

// Reset forgets all pages, the changed ones too, and starts again from what the store has
// committed. Nothing may be using the table.
func (t *Table) Reset(s *store.Store) {
	place, summed := s.SumPlace(), s.Summed()
	t.lock()
	defer t.unlock()
	for _, p := range t.cache.pages {
		if p.table == t {
			t.cache.drop(p)
			p.pins = 0
		}
	}
	t.dirty = nil
	t.dirtyIndexes.Clear(0, bitmap.MaxLen)
	t.summed = summed
	t.file.place = place
	t.file.next = store.SumPlace{}
}

func (t *Table) lock()   { t.cache.mon.Lock() }
func (t *Table) unlock() { t.cache.mon.Unlock() }

// each yields the page of each block, which must be there, and the block's place in it.
func (t *Table) each(s Span) iter.Seq2[*page, int] {
	return func(yield func(*page, int) bool) {
		for s.From < s.To {
			part := s.FirstPage()
			p := t.pages[part.From/store.PageEntries]
			p.used = true
			for block := part.From; block < part.To; block++ {
				if !yield(p, int(block%store.PageEntries)) {
					return
				}
			}
			s.From = part.To
		}
	}
}

func (t *Table) isCached(s Span) bool {
	first, last := s.pages()
	for index := first; index <= last; index++ {
		if p := t.pages[index]; p == nil || !p.ready {
			return false
		}
	}
	return true
}

func (t *Table) copyOut(s Span, into []store.SumEntry) {
	n := 0
	for p, i := range t.each(s) {
		into[n] = p.Entry(i)
		n++
	}
}

// IsCached reports whether the entries can be had without waiting.
func (t *Table) IsCached(s Span) bool {
	t.lock()
	defer t.unlock()
	return t.isCached(s)
}

// TryGet copies the entries of s into a buffer, and reports whether it could.
func (t *Table) TryGet(s Span, into []store.SumEntry) bool {
	t.lock()
	defer t.unlock()
	if !t.isCached(s) {
		return false
	}
	t.copyOut(s, into)
	return true
}

// Get copies the entries of s into a buffer, or only caches them if that is nil.
func (t *Table) Get(s Span, into []store.SumEntry) error {
	t.lock()
	defer t.unlock()
	if err := t.pin(s); err != nil {
		return err
	}
	defer t.unpin(s)
	if into != nil {
		t.copyOut(s, into)
	}
	return nil
}

// TryLock locks blocks that are about to be overwritten, if that needs nothing but memory:
// their pages are cached and have their space, and none of them is locked or Bad.
func (t *Table) TryLock(s Span) bool {
	t.lock()
	defer t.unlock()
	if !t.isCached(s) || anyWants(t.waiting, s) {
		return false
	}
	for p, i := range t.each(s) {
		mayChange := p.reserved && (p.dirty() || !t.mustMakeRoom())
		if !mayChange || p.isLocked(i) || p.Entry(i).State == store.Bad {
			return false
		}
	}
	first, last := s.pages()
	for index := first; index <= last; index++ {
		t.pages[index].pins++
	}
	t.toggleLocks(s)
	return true
}

// Lock locks blocks, and copies their entries into a buffer.
func (t *Table) Lock(s Span, into []store.SumEntry) error {
	t.lock()
	defer t.unlock()
	if err := t.makeRoomFor(s); err != nil {
		return err
	}
	if err := t.pin(s); err != nil {
		return err
	}
	t.awaitUnlocked(s)
	t.toggleLocks(s)
	t.copyOut(s, into)
	return nil
}

// awaitUnlocked serves callers in order. Under a stream of small writes to one block, one of
// them could otherwise wait until the gateway takes the member for stuck.
func (t *Table) awaitUnlocked(s Span) {
	t.arrivals++
	me := waiter{s, t.arrivals}
	t.waiting = append(t.waiting, me)
	place := func() int { return slices.Index(t.waiting, me) }
	t.cache.mon.Until(func() bool { return !t.anyLocked(s) && !anyWants(t.waiting[:place()], s) })
	i := place()
	t.waiting = slices.Delete(t.waiting, i, i+1)
}

// waiter is a call of Lock that has yet to get its blocks.
type waiter struct {
	Span
	number uint64
}

func anyWants(waiting []waiter, s Span) bool {
	return slices.ContainsFunc(waiting, func(w waiter) bool { return w.From < s.To && s.From < w.To })
}

func (t *Table) anyLocked(s Span) bool {
	for p, i := range t.each(s) {
		if p.isLocked(i) {
			return true
		}
	}
	return false
}

func (t *Table) toggleLocks(s Span) {
	for p, i := range t.each(s) {
		p.toggleLock(i)
	}
}

// Unlock unlocks blocks.
func (t *Table) Unlock(s Span) {
	t.lock()
	defer t.unlock()
	t.release(s)
}

// SetAndUnlock gives the locked blocks the entries of the data just written to them, and
// unlocks them.
func (t *Table) SetAndUnlock(s Span, entries []store.SumEntry) {
	t.lock()
	defer t.unlock()
	t.set(s, entries, false)
	t.release(s)
}

func (t *Table) release(s Span) {
	t.toggleLocks(s)
	t.unpin(s)
	if len(t.waiting) > 0 {
		t.cache.mon.Broadcast()
	}
}

// Set gives the locked blocks the entries of the data just written to them.
func (t *Table) Set(s Span, entries []store.SumEntry) {
	t.lock()
	defer t.unlock()
	t.set(s, entries, false)
}

// Correct is Set for entries that change without a write. Every Save takes them along.
func (t *Table) Correct(s Span, entries []store.SumEntry) {
	t.lock()
	defer t.unlock()
	t.set(s, entries, true)
}

func (t *Table) set(s Span, entries []store.SumEntry, unprompted bool) {
	n := 0
	for p, i := range t.each(s) {
		invariant.Check(p.isLocked(i), "an entry changes only while its block is locked")
		e := entries[n]
		n++
		// A blank page stays a hole for as long as it describes one. An Unsummed entry is
		// always written, or it would come to mean zeros when an upgrade has passed it.
		same := e == p.Entry(i) && e.State != store.Unsummed
		if !same && (!p.blank || e != store.SumEntry{}) {
			t.markDirty(p, unprompted)
		}
		p.SetEntry(i, e)
	}
}

func (t *Table) markDirty(p *page, unprompted bool) {
	if !p.dirty() {
		t.dirty = append(t.dirty, p)
		t.dirtyIndexes.Set(p.Index, p.Index+1)
		t.cache.dirty++
	}
	p.changes++
	p.blank = false
	p.unprompted = p.unprompted || unprompted
}

// Summed returns how far an upgrade has come, which may be further than the store knows.
func (t *Table) Summed() int64 {
	t.lock()
	defer t.unlock()
	return t.summed
}

// SetSummed says that the blocks below a number have had their turn in an upgrade. So
// those that are on blank pages are holes.
func (t *Table) SetSummed(blocks int64) {
	t.lock()
	defer t.unlock()
	for _, p := range t.cache.pages {
		if p.table != t || !p.ready || !p.blank {
			continue
		}
		all := p.span()
		for block := max(all.From, t.summed); block < min(all.To, blocks); block++ {
			p.SetEntry(int(block-all.From), store.SumEntry{})
		}
	}
	t.summed = max(t.summed, blocks)
}
