package sums

// Pages come into the cache and go back to the disk here. The unexported methods expect
// the lock to be held, and release it during I/O.

import (
	"bytes"
	"errors"
	"slices"
	"syscall"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/store"
)

// pin caches the pages of s, and keeps them there until unpin.
func (t *Table) pin(s Span) error {
	first, last := s.pages()
	for index := first; index <= last; index++ {
		if err := t.pinPage(index); err != nil {
			for earlier := first; earlier < index; earlier++ {
				t.pages[earlier].pins--
			}
			return err
		}
	}
	return nil
}

func (t *Table) unpin(s Span) {
	first, last := s.pages()
	for index := first; index <= last; index++ {
		t.pages[index].pins--
	}
}

func (t *Table) pinPage(index int64) error {
	t.cache.mon.Until(func() bool { return t.pages[index] == nil || t.pages[index].ready })
	if p := t.pages[index]; p != nil {
		p.pins++
		return nil
	}
	p := t.cache.take(t, index)
	p.pins++
	defer func() {
		if !p.ready {
			p.pins--
			t.cache.drop(p)
		}
		t.cache.mon.Broadcast()
	}()
	return t.load(p)
}

func (t *Table) load(p *page) error {
	buf := store.GetBuffer(2)
	defer buf.Free()
	if err := t.file.read(buf.B, p.Index); err != nil {
		t.unreadable = p.Index
		return err
	}
	t.decode(p, buf.B)
	if copiesAgree(buf.B) {
		return nil
	}
	t.markDirty(p, true) // so that the worse copy is mended
	_ = t.makeRoom()     // a page that fails stays changed, and the next Save meets the error
	return nil
}

// decode makes a page ready, from both its copies.
func (t *Table) decode(p *page, copies []byte) {
	t.file.codec.Decode(&p.SumPage, copies, t.summed)
	p.ready = true
	p.blank = store.IsBlank(copies)
	p.reserved = !p.blank && copiesAgree(copies)
}

func copiesAgree(copies []byte) bool {
	return bytes.Equal(copies[:store.PageCopySize], copies[store.PageCopySize:])
}

// GiveUpUnreadable replaces the page that could not be read last, if it still cannot, with
// one whose entries are Unknown. The owner must have other copies to compare the blocks with.
func (t *Table) GiveUpUnreadable() {
	t.lock()
	defer t.unlock()
	index := t.unreadable
	if index == noPage {
		return
	}
	err := t.pinPage(index)
	t.unreadable = noPage
	if err == nil {
		t.pages[index].pins--
		return
	}
	// The lock has been held since the page was dropped, so nobody has taken its place.
	p := t.cache.take(t, index)
	for i := range store.PageEntries {
		p.SetEntry(i, store.SumEntry{State: store.Unknown})
	}
	p.ready = true
	t.markDirty(p, true)
}

// Reserve makes sure that the pages of locked blocks can be written, however full the
// disk is by then. Its error is syscall.ENOSPC if there is no room.
func (t *Table) Reserve(s Span) error {
	t.lock()
	defer t.unlock()
	first, last := s.pages()
	for index := first; index <= last; index++ {
		p := t.pages[index]
		if p.reserved {
			continue
		}
		if err := t.file.reserve(index); err != nil {
			return err
		}
		p.reserved = true
	}
	return nil
}

// makeRoomFor makes room for each page of s, since all of them may change.
func (t *Table) makeRoomFor(s Span) error {
	first, last := s.pages()
	for range last - first + 1 {
		if err := t.makeRoom(); err != nil {
			return err
		}
	}
	return nil
}

func (t *Table) mustMakeRoom() bool { return t.cache.tooDirty() && len(t.dirty) > 0 }

// makeRoom writes the oldest changed page if there are too many. If there still are, it
// writes a second, and so makes up for pages that have found no space.
func (t *Table) makeRoom() error {
	for range 2 {
		if !t.mustMakeRoom() {
			return nil
		}
		if err := t.saveOldest(); err != nil {
			return err
		}
	}
	return nil
}

// saveOldest does not fail on a full disk. A page that finds no space goes to the end of the
// line, since the disk may still take the pages that have theirs.
func (t *Table) saveOldest() error {
	i := slices.IndexFunc(t.dirty, func(p *page) bool { return !p.writing })
	if i < 0 {
		return nil
	}
	p := t.dirty[i]
	err := t.save(p, false)
	if !errors.Is(err, syscall.ENOSPC) {
		return err
	}
	if i := slices.Index(t.dirty, p); i >= 0 {
		t.dirty = append(slices.Delete(t.dirty, i, i+1), p)
	}
	return nil
}

// Save writes the changed pages for whose blocks wanted is true, and those that Correct has
// changed. They are durable after the disk's next flush.
func (t *Table) Save(wanted func(Span) bool) error {
	t.lock()
	defer t.unlock()
	var indexes []int64
	for _, p := range t.dirty {
		if p.unprompted || wanted(p.span()) {
			indexes = append(indexes, p.Index)
		}
	}
	slices.Sort(indexes)
	for _, index := range indexes {
		if p := t.pages[index]; p != nil && p.dirty() {
			if err := t.save(p, false); err != nil {
				return err
			}
		}
	}
	return nil
}

// SaveDurably writes the pages of locked blocks, and returns when they would survive a power cut.
func (t *Table) SaveDurably(s Span) error {
	t.lock()
	defer t.unlock()
	first, last := s.pages()
	for index := first; index <= last; index++ {
		if err := t.save(t.pages[index], true); err != nil {
			return err
		}
	}
	return nil
}

// save returns when the disk has been given all that had changed before the call.
func (t *Table) save(p *page, durable bool) error {
	p.pins++
	defer func() { p.pins-- }()
	wanted := p.changes
	t.cache.mon.Until(func() bool { return !p.writing })
	if p.saved >= wanted && !durable {
		return nil
	}
	p.writing = true
	defer func() {
		p.writing = false
		t.cache.mon.Broadcast()
	}()
	covered := p.changes
	var err error
	if p.pins == 1 && !durable && p.IsZero() {
		err = t.punch(p)
	} else {
		err = t.write(p, durable)
	}
	if err != nil {
		return err
	}
	t.markSaved(p, covered)
	return nil
}

func (t *Table) write(p *page, durable bool) error {
	buf := store.GetBuffer(2)
	defer buf.Free()
	p.Generation++
	p.blank = false
	t.file.codec.Encode(buf.B, &p.SumPage)
	return t.file.write(buf.B[:store.PageCopySize], p.Index, durable)
}

// punch gives back the space of a page that describes only zeros. Nobody can use the page
// meanwhile, since the space that it would reserve might be punched too.
//
// The page is written first. One zeroing covers both copies, so a disk that drops it would
// otherwise bring the old sums back.
func (t *Table) punch(p *page) error {
	p.ready = false
	p.reserved = false
	defer func() { p.ready = true }()
	err := t.write(p, false)
	if err != nil && !errors.Is(err, syscall.ENOSPC) {
		return err
	}
	if err := t.file.punch(p.Index); err != nil {
		return err
	}
	p.blank = true
	return nil
}

func (t *Table) markSaved(p *page, covered uint64) {
	wasDirty := p.dirty()
	p.saved = covered
	if !wasDirty || p.dirty() {
		return
	}
	p.unprompted = false
	i := slices.Index(t.dirty, p)
	t.dirty = slices.Delete(t.dirty, i, i+1)
	t.dirtyIndexes.Clear(p.Index, p.Index+1)
	t.cache.dirty--
}
