package simdisk

import (
	"maps"
	"math/rand/v2"
	"slices"
)

// durableWrite is a WriteDurable whose hook has not returned.
type durableWrite struct {
	p   []byte
	off int64
}

// Kill plays the death of a process. Open handles fail from now on, and calls that
// are asleep in a hook have no effect. The cache stays as it is.
func (m *Medium) Kill() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.kill()
}

func (m *Medium) kill() {
	m.life++
	m.underWay = nil
}

// PowerCut kills the handles and empties the cache. Each sector that was not flushed
// keeps its durable content or any later version, and a random share of each
// WriteDurable under way arrives. With tear, one sector of each such write may
// be left as garbage. The size and the reserved space survive.
func (m *Medium) PowerCut(rng *rand.Rand, tear bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	share := drawShare(rng)
	for _, i := range slices.Sorted(maps.Keys(m.dirty)) {
		pg := m.pages[i]
		for _, v := range m.dirty[i] {
			var arrived sectors
			for k := range pageSize / m.sector {
				if rng.Float64() < share {
					arrived |= 1 << k
				}
			}
			pg.durable = m.merge(pg.durable, v.data, v.sectors&arrived)
		}
		m.setPage(i, pg)
	}
	clear(m.dirty)
	m.dropClean()
	for _, w := range m.underWay {
		m.interrupt(w, rng, tear)
	}
	m.kill()
}

// drawShare favours none and all, which independent draws for each sector would never give.
func drawShare(rng *rand.Rand) float64 { return min(max(2*rng.Float64()-0.5, 0), 1) }

func (m *Medium) interrupt(w *durableWrite, rng *rand.Rand, tear bool) {
	n := int64(len(w.p))
	if n == 0 || m.room(w.off, n, true) != nil {
		return
	}
	share := drawShare(rng)
	for pc := range pieces(w.off, n, m.sector) {
		if rng.Float64() < share {
			m.write(w.p[pc.off-w.off:][:pc.n], pc.off, durable)
		}
	}
	if tear && rng.IntN(2) == 0 {
		garbage := make([]byte, m.sector)
		for i := range garbage {
			garbage[i] = byte(rng.Uint32())
		}
		s := touched(w.off, n, m.sector)
		m.write(garbage, (s.from+rng.Int64N(s.len()))*m.sector, durable)
	}
}

// writePart does what a failed write may have done.
func (m *Medium) writePart(p []byte, off int64, f fate) {
	share := drawShare(m.rand)
	if f == durable {
		f = fate(m.rand.IntN(int(numFates)))
	}
	for pc := range pieces(off, int64(len(p)), m.sector) {
		if m.rand.Float64() < share && m.room(pc.off, pc.n, true) == nil {
			m.write(p[pc.off-off:][:pc.n], pc.off, f)
		}
	}
}

// zeroPart does what a failed zeroing may have done.
func (m *Medium) zeroPart(off, n int64, punch bool) {
	share := drawShare(m.rand)
	for _, i := range m.pagesIn(touched(off, n, pageSize)) {
		if m.rand.Float64() < share {
			pc := clip(off, n, i)
			m.zero(pc.off, pc.n, punch)
		}
	}
}
