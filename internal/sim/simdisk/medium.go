// Package simdisk is a disk in memory that can fail, fill up and lose power, with a
// cache that behaves like Linux's. A [Medium] outlives the simulated processes, and
// each opens a [Handle] on it. The package knows nothing of what is stored, has no
// clock, and holds no lock while it calls a hook.
package simdisk

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
)

// Options describe a medium.
type Options struct {
	// SectorSize is the unit that a power cut keeps or loses: a power of two from
	// 512, the default, to 4096.
	SectorSize int
	// Limit is the number of bytes that can be allocated. 0 means no limit.
	Limit int64
	// CopyOnWrite makes every write need free space, even over reserved space.
	CopyOnWrite bool
	// Size is the size before any Grow.
	Size int64
	// Seed decides what failed writes leave behind.
	Seed uint64
}

// Medium is a disk with its cache. It is safe for concurrent use.
type Medium struct {
	sector      int64
	copyOnWrite bool

	mu       sync.Mutex
	rand     *rand.Rand
	limit    int64
	life     uint64 // handles from an earlier one are dead
	progress uint64
	underWay []*durableWrite
	contents
}

// contents is what a snapshot holds.
type contents struct {
	size      int64
	seq       uint64 // of the latest change
	pages     map[int64]page
	dirty     map[int64][]version // by page, oldest first
	allocated spans               // in pages
	bad       spans               // in sectors
}

// New returns a medium that is all hole. It panics on a bad sector size.
func New(o Options) *Medium {
	sector := int64(o.SectorSize)
	if sector == 0 {
		sector = 512
	}
	if sector < 512 || pageSize%sector != 0 {
		panic(fmt.Sprintf("simdisk: sector size %d is not a power of two from 512 to %d", sector, pageSize))
	}
	return &Medium{
		sector: sector, copyOnWrite: o.CopyOnWrite, limit: o.Limit, rand: rand.New(rand.NewPCG(o.Seed, 0x6469736b)),
		contents: contents{size: o.Size, pages: map[int64]page{}, dirty: map[int64][]version{}},
	}
}

// SetLimit replaces [Options.Limit]. What is allocated stays so.
func (m *Medium) SetLimit(bytes int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.limit = bytes
}

// Used returns the number of bytes allocated.
func (m *Medium) Used() int64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.allocated.total * pageSize
}

// SetBad makes reads of the sectors that a range touches fail, each until it is
// wholly rewritten or zeroed.
func (m *Medium) SetBad(off, n int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.bad.add(touched(off, n, m.sector))
}

// Tick changes [Handle.Progress]. A hook calls it to play a slow disk, not a stuck one.
func (m *Medium) Tick() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.progress++
}

// Peek reads through the cache, with no hook and no fault. Beyond the end it reads zeros.
func (m *Medium) Peek(p []byte, off int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.read(p, off)
}

// FirstDifference compares a range with the same range of another medium, as Peek sees them.
func (m *Medium) FirstDifference(other *Medium, off, n int64) (at int64, differ bool) {
	for pc := range pieces(off, n, pageSize) {
		ours, theirs := m.view(pc), other.view(pc)
		if bytes.Equal(ours, theirs) {
			continue
		}
		i := 0
		for ours[i] == theirs[i] {
			i++
		}
		return pc.off + int64(i), true
	}
	return 0, false
}

// view returns the cached bytes of a piece of one page, which never change.
func (m *Medium) view(pc piece) []byte {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.pages[pc.off/pageSize].cached.bytes()[pc.off%pageSize:][:pc.n]
}

// Poke durably changes bytes, with no hook and no fault, and extends the medium to hold them.
func (m *Medium) Poke(p []byte, off int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.size = max(m.size, off+int64(len(p)))
	m.allocated.add(touched(off, int64(len(p)), pageSize))
	for pc := range pieces(off, int64(len(p)), pageSize) {
		at := pc.off % pageSize
		src := p[pc.off-off:][:pc.n]
		i := pc.off / pageSize
		m.pages[i] = page{m.pages[i].cached.with(at, src), m.pages[i].durable.with(at, src)}
		for k, v := range m.dirty[i] {
			m.dirty[i][k].data = v.data.with(at, src)
		}
	}
}

// Snapshot is a medium at one moment, with its cache and its bad sectors.
type Snapshot struct{ contents contents }

// Snapshot shares the data, so it costs only a few words for each page.
func (m *Medium) Snapshot() *Snapshot {
	m.mu.Lock()
	defer m.mu.Unlock()
	return &Snapshot{m.clone()}
}

// Restore kills the open handles, and goes back to a snapshot, which may be of
// another medium with the same sector size. A snapshot can be restored many times.
func (m *Medium) Restore(s *Snapshot) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.kill()
	m.contents = s.contents.clone()
}

func (c contents) clone() contents {
	c.pages, c.dirty = maps.Clone(c.pages), maps.Clone(c.dirty)
	for i, versions := range c.dirty {
		c.dirty[i] = slices.Clone(versions)
	}
	c.allocated.list, c.bad.list = slices.Clone(c.allocated.list), slices.Clone(c.bad.list)
	return c
}
