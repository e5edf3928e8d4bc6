package sums

import "github.com/rmr-nbd/rmr/pkg/rmr/internal/store"

// maxRunPages bounds the pages that one question reads. Those in holes cost nothing.
const maxRunPages = 64

// ZeroRun returns for how many blocks, from the start of s, the table would accept zeros.
// The answer may fall short, but never by the first block.
func (t *Table) ZeroRun(s Span) int64 {
	return t.run(s, func(p *page, i int) bool {
		e := p.Entry(i)
		return e == store.SumEntry{} || e.State == store.Unsummed
	})
}

// BlankRun is the same for blocks on pages that have never been written.
func (t *Table) BlankRun(s Span) int64 {
	return t.run(s, func(p *page, _ int) bool { return p.blank })
}

// run counts the blocks at the start of s that accept takes. It must take a blank page's.
func (t *Table) run(s Span, accept func(*page, int) bool) int64 {
	t.lock()
	defer t.unlock()
	rest := s
	for read := 0; rest.From < rest.To && read < maxRunPages; read++ {
		rest.From += t.unwrittenRun(rest)
		if rest.From == rest.To {
			break
		}
		part := rest.FirstPage()
		accepted := t.acceptedRun(part, accept)
		rest.From += accepted
		if rest.From < part.To {
			break
		}
	}
	return rest.From - s.From
}

// unwrittenRun counts the blocks at the start of s whose pages are holes on the disk, and
// have not changed. The changed pages are looked at first, since one that is saved
// meanwhile could otherwise be missed in both places.
func (t *Table) unwrittenRun(s Span) int64 {
	first, last := s.pages()
	if t.pages[first] != nil {
		return 0
	}
	last = min(last, t.dirtyIndexes.NextSet(first)-1)
	pages := t.file.holeAt(first, last-first+1)
	return max(0, min(s.To, (first+pages)*store.PageEntries)-s.From)
}

func (t *Table) acceptedRun(s Span, accept func(*page, int) bool) (n int64) {
	if err := t.pin(s); err != nil {
		return 0
	}
	defer t.unpin(s)
	for p, i := range t.each(s) {
		if !accept(p, i) {
			break
		}
		n++
	}
	return n
}
