package sums

// The table lies behind the data, so it moves when the store grows. Writes go on
// meanwhile: each page that is saved goes to both places, and the copying takes the disk
// to itself for one step at a time. So both places are current until the superblock
// names the new one, whenever a crash comes.

import (
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/store"
)

const movePages = 128 // in one step

// CopyTo copies the table to a new place, and keeps that current until EndMove. The caller
// then flushes the disk.
func (t *Table) CopyTo(next store.SumPlace) error {
	t.lock()
	defer t.unlock()
	f := &t.file
	if err := f.use(func(_, _ store.SumPlace) error { return f.disk.Zero(next.Offset, next.Size(), true) }); err != nil {
		return err
	}
	f.next = next
	buf := store.GetBuffer(2 * movePages)
	defer buf.Free()
	for page := int64(0); page < f.place.Pages; {
		err := f.useAlone(func(place, next store.SumPlace) error {
			copied, err := copyPages(f.disk, buf.B, place, next, page)
			page += copied
			return err
		})
		if err != nil {
			return err
		}
		f.moved++
	}
	return t.reserveAgain()
}

// copyPages copies some pages from the given one on, and returns how many.
func copyPages(d Disk, buf []byte, from, to store.SumPlace, page int64) (int64, error) {
	left := from.Pages - page
	if holes := pagesInHole(d, from, page, left); holes > 0 {
		return holes, nil
	}
	pages := min(left, movePages)
	readAll := d.ReadAt(buf[:pages*store.PageSize], from.CopyOffset(page, 0))
	for i := range pages {
		copies := buf[i*store.PageSize:][:store.PageSize]
		if readAll != nil {
			if err := readPage(d, copies, from, page+i); err != nil {
				return 0, err
			}
		}
		if err := writeCopies(d, copies, to, page+i); err != nil {
			return 0, err
		}
	}
	return pages, nil
}

func writeCopies(d Disk, copies []byte, to store.SumPlace, page int64) error {
	if store.IsBlank(copies) {
		return nil
	}
	if err := d.Reserve(to.CopyOffset(page, 0), store.PageSize); err != nil {
		return err
	}
	if err := d.WriteAt(copies[:store.PageCopySize], to.CopyOffset(page, 0)); err != nil {
		return err
	}
	return d.WriteAt(copies[store.PageCopySize:], to.CopyOffset(page, 1))
}

// reserveAgain finds space at the new place for the pages that have not been written yet.
func (t *Table) reserveAgain() error {
	var changed []int64
	for _, p := range t.cache.pages {
		if p.table != t {
			continue
		}
		p.reserved = false
		if p.dirty() || p.pins > 0 {
			changed = append(changed, p.Index)
		}
	}
	for _, index := range changed {
		if err := t.file.reserve(index); err != nil {
			return err
		}
	}
	return nil
}

// EndMove leaves the table at the place that the store has committed. When it returns,
// nothing reads or writes the other one any more.
func (t *Table) EndMove(place store.SumPlace) {
	t.lock()
	defer t.unlock()
	f := &t.file
	f.place = place
	f.next = store.SumPlace{}
	_ = f.useAlone(func(_, _ store.SumPlace) error { return nil })
}

// Progress returns a number that changes while the table moves.
func (t *Table) Progress() uint64 {
	t.lock()
	defer t.unlock()
	return t.file.moved
}
