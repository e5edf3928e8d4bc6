package simdisk

import (
	"bytes"
	"maps"
	"slices"
	"syscall"
)

const pageSize = 4096

// block is the content of a page. It never changes once it is shared; nil is a hole.
type block [pageSize]byte

var zeroBlock block

func (b *block) bytes() []byte {
	if b == nil {
		return zeroBlock[:]
	}
	return b[:]
}

// with returns a block that is b but for p at off, and is no hole.
func (b *block) with(off int64, p []byte) *block {
	if b != nil && bytes.Equal(b[off:][:len(p)], p) {
		return b
	}
	if len(p) == pageSize {
		return (*block)(slices.Clone(p))
	}
	next := b.clone()
	copy(next[off:], p)
	return next
}

func (b *block) clone() *block { return (*block)(slices.Clone(b.bytes())) }

type page struct{ cached, durable *block }

// sectors has a bit for each sector of a page.
type sectors uint8

// version is a change to a page that has not been flushed.
type version struct {
	seq     uint64
	data    *block
	sectors sectors
}

// fate is where a change gets to.
type fate int

const (
	dirty   fate = iota // the cache, and the medium at the next flush
	durable             // the cache and the medium
	doomed              // the cache, which takes it for clean
	numFates
)

func (m *Medium) sectorsOf(pc piece) sectors {
	s := touched(pc.off%pageSize, pc.n, m.sector)
	return sectors(1<<s.to - 1<<s.from)
}

// merge returns base with some sectors taken from src.
func (m *Medium) merge(base, src *block, take sectors) *block {
	switch {
	case take == 0 || base == src:
		return base
	case take == m.sectorsOf(piece{0, pageSize}):
		return src
	}
	next := base.clone()
	for off := int64(0); take != 0; off, take = off+m.sector, take>>1 {
		if take&1 != 0 {
			copy(next[off:off+m.sector], src.bytes()[off:])
		}
	}
	return next
}

func (m *Medium) setPage(i int64, pg page) {
	if pg == (page{}) {
		delete(m.pages, i)
	} else {
		m.pages[i] = pg
	}
}

func (m *Medium) setDirty(i int64, versions []version) {
	if len(versions) == 0 {
		delete(m.dirty, i)
	} else {
		m.dirty[i] = versions
	}
}

// change makes data, which differs only within pc, the cached content of pc's page.
func (m *Medium) change(pc piece, data *block, f fate) {
	i, changed := pc.off/pageSize, m.sectorsOf(pc)
	pg, versions := m.pages[i], m.dirty[i]
	pg.cached = data
	if f == dirty {
		m.seq++
		versions = append(versions, version{m.seq, data, changed})
	} else {
		for k := range versions {
			versions[k].sectors &^= changed
		}
		versions = slices.DeleteFunc(versions, func(v version) bool { return v.sectors == 0 })
	}
	if f == durable {
		pg.durable = m.merge(pg.durable, data, changed)
	}
	m.setPage(i, pg)
	m.setDirty(i, versions)
}

func (m *Medium) read(p []byte, off int64) {
	for pc := range pieces(off, int64(len(p)), pageSize) {
		copy(p[pc.off-off:][:pc.n], m.pages[pc.off/pageSize].cached.bytes()[pc.off%pageSize:])
	}
}

// write takes space whether there is room or not.
func (m *Medium) write(p []byte, off int64, f fate) {
	n := int64(len(p))
	m.allocated.add(touched(off, n, pageSize))
	if f != doomed {
		m.bad.remove(covered(off, n, m.sector))
	}
	for pc := range pieces(off, n, pageSize) {
		m.change(pc, m.pages[pc.off/pageSize].cached.with(pc.off%pageSize, p[pc.off-off:][:pc.n]), f)
	}
}

// room says whether the pages of a range can be reserved, or written.
func (m *Medium) room(off, n int64, writing bool) error {
	pages := touched(off, n, pageSize)
	need := pages.len()
	if !writing || !m.copyOnWrite {
		need -= m.allocated.count(pages)
	}
	if m.limit > 0 && need > 0 && (m.allocated.total+need)*pageSize > m.limit {
		return syscall.ENOSPC
	}
	return nil
}

// pagesIn returns, in order, the pages of a span that have a content, present or past.
func (m *Medium) pagesIn(s span) []int64 {
	var list []int64
	if s.len() <= int64(len(m.pages)+len(m.dirty)) {
		for i := s.from; i < s.to; i++ {
			if m.pages[i] != (page{}) || m.dirty[i] != nil {
				list = append(list, i)
			}
		}
		return list
	}
	list = slices.AppendSeq(slices.Collect(maps.Keys(m.pages)), maps.Keys(m.dirty))
	list = slices.DeleteFunc(list, func(i int64) bool { return i < s.from || i >= s.to })
	slices.Sort(list)
	return slices.Compact(list)
}

func (m *Medium) zero(off, n int64, punch bool) {
	m.bad.remove(covered(off, n, m.sector))
	if punch {
		m.allocated.remove(covered(off, n, pageSize))
	}
	for _, i := range m.pagesIn(touched(off, n, pageSize)) {
		pc, data := clip(off, n, i), m.pages[i].cached
		if punch && pc.n == pageSize {
			data = nil
		} else if data != nil {
			data = data.with(pc.off%pageSize, zeroBlock[:pc.n])
		}
		m.change(pc, data, dirty)
	}
}

// clip returns the part of a range that lies in page i.
func clip(off, n, i int64) piece {
	from := max(off, i*pageSize)
	return piece{from, min(off+n, (i+1)*pageSize) - from}
}

// flush marks the changes up to seq clean and, if it succeeds, makes them durable.
func (m *Medium) flush(seq uint64, succeeds bool) {
	for i, versions := range m.dirty {
		pg := m.pages[i]
		for ; len(versions) > 0 && versions[0].seq <= seq; versions = versions[1:] {
			if succeeds {
				pg.durable = m.merge(pg.durable, versions[0].data, versions[0].sectors)
			}
		}
		m.setPage(i, pg)
		m.setDirty(i, versions)
	}
}

// dropClean makes the cache show the medium, except for dirty sectors.
func (m *Medium) dropClean() {
	for i, pg := range m.pages {
		if pg.cached == pg.durable {
			continue
		}
		var keep sectors
		for _, v := range m.dirty[i] {
			keep |= v.sectors
		}
		pg.cached = m.merge(pg.durable, pg.cached, keep)
		m.setPage(i, pg)
		if pg.cached != nil { // a punch may have been lost
			m.allocated.add(span{i, i + 1})
		}
	}
}

func (m *Medium) extent(off, limit int64) (n int64, hole bool) {
	pages := touched(off, limit, pageSize)
	hole = m.pages[pages.from].cached == nil
	end := pages.from + 1
	if hole && pages.len() > int64(len(m.pages)) {
		end = pages.to
		for i, pg := range m.pages {
			if i > pages.from && pg.cached != nil {
				end = min(end, i)
			}
		}
	}
	for end < pages.to && (m.pages[end].cached == nil) == hole {
		end++
	}
	return min(limit, end*pageSize-off), hole
}
