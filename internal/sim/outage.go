package sim

// A resync stops comparing once 64 pieces in a row have differed throughout. Only
// a large pool and a long outage lead there. The disk shows that it has happened:
// the member overwrites a chunk that it has missed without a look at it first.

import (
	"time"

	"github.com/rmr-nbd/rmr/internal/sim/simdisk"
)

// longResyncChunks is the size of a pool whose resync can stop comparing for the last third.
const longResyncChunks = 104

var longOutage = fault{"long outage", oneHost, missEverything}

// missEverything keeps a host down while the whole pool is overwritten. The end
// of the pool then gets some zeros, which a resync must pass on unasked.
func missEverything(p *pool, h *host) {
	w := p.w
	a := p.current
	if !a.alive() {
		return
	}
	tail := a.sectors() / 4
	a.write(a.sectors()-tail, tail, false)
	a.drain(time.Second)
	h.kill(false)
	a.write(0, a.sectors(), true)
	for range 1 + w.rng.IntN(2) {
		const block = 4096 / sectorSize
		first := (a.sectors() - block - w.rng.IntN(tail)) / block * block
		a.zero(first, block, true)
	}
	a.drain(time.Second)
	if a.alive() && a.inFlight == 0 && h.proc == nil {
		p.storeOn(h).unexamined.addAll(int64(w.plan.chunk), a.size)
	}
	h.revive()
}

// unexamined is the set of chunks that a store has missed, and has not touched since.
type unexamined struct {
	chunkSize int64
	chunks    []bool
}

func (u *unexamined) addAll(chunkSize, size int64) {
	u.chunkSize = chunkSize
	u.chunks = make([]bool, size/chunkSize)
	for i := range u.chunks {
		u.chunks[i] = true
	}
}

// remove takes out the chunks that a range of the disk touches, and counts them.
func (u *unexamined) remove(off, n int64) (removed int) {
	if u.chunks == nil || off < dataOffset {
		return 0
	}
	off -= dataOffset
	for i := off / u.chunkSize; i*u.chunkSize < off+n && i < int64(len(u.chunks)); i++ {
		if u.chunks[i] {
			removed++
		}
		u.chunks[i] = false
	}
	return removed
}

func (s *store) watchResync(op simdisk.Op, off, n int64) {
	if op == simdisk.OpReserve {
		return
	}
	removed := s.unexamined.remove(off, n)
	if removed > 0 && op == simdisk.OpWrite && n == s.unexamined.chunkSize {
		s.w.count("chunks fetched without comparing")
	}
}
