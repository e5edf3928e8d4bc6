package sums

import (
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/store"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// StartLoad has the disk's queue read a page of s that is not cached, when b is flushed, and
// reports whether it will. It never waits. Another goroutine then calls done.
//
// The page may still be missing after that, since whatever takes a wait is left to Get: an
// error, copies that differ, or a move.
func (t *Table) StartLoad(s Span, done func(*sched.Batch), b *sched.Batch) bool {
	p, off := t.beginLoad(s)
	if p == nil {
		return false
	}
	buf := store.GetBuffer(2)
	queued := t.file.disk.StartReadAt(buf.B, off, func(err error, b *sched.Batch) {
		t.endLoad(p, buf, err == nil)
		done(b)
	}, b)
	if !queued {
		t.endLoad(p, buf, false)
	}
	return queued
}

// beginLoad returns a page that is not ready, and where it lies, or nil. The read counts as a
// use of the file, so the table stays in its place until endLoad.
func (t *Table) beginLoad(s Span) (p *page, off int64) {
	t.lock()
	defer t.unlock()
	index, last := s.pages()
	if t.pages[index] != nil {
		index = last
	}
	if t.pages[index] != nil || t.file.exclusive {
		return nil, 0
	}
	p = t.cache.take(t, index)
	p.pins++
	t.file.users++
	return p, t.file.place.CopyOffset(index, 0)
}

func (t *Table) endLoad(p *page, copies *store.Buffer, wasRead bool) {
	defer copies.Free()
	usable := wasRead && copiesAgree(copies.B)
	t.lock()
	defer t.unlock()
	t.file.users--
	p.pins--
	if usable {
		t.decode(p, copies.B)
	} else {
		t.cache.drop(p)
	}
	t.cache.mon.Broadcast()
}
