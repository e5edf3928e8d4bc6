package node

import (
	"math/bits"

	"github.com/rmr-nbd/rmr/pkg/bitmap"
)

// regions tracks the intent map in memory. The map itself has a bit for each chunk,
// so regions can grow with the store.
type regions struct {
	bits  *bitmap.Bitmap // the intent map
	shift int            // of the number of chunks in a region
	all   []region
	// Commits of the map are numbered; these have been begun and finished.
	begun, finished uint64
}

type region struct {
	commit  uint64 // that makes all of its bits durable, or 0
	marked  bool   // it has set bits
	touched bool   // since the last round of settling began
}

// regionShift makes at most 4,096 regions, of 128 chunks or more unless the pool is tiny.
func regionShift(chunks int64) int {
	inRegion := max((chunks+4095)/4096, min(128, chunks/16), 1)
	return bits.Len64(uint64(inRegion - 1))
}

func newRegions(b *bitmap.Bitmap) *regions {
	rs := &regions{bits: b, shift: regionShift(b.Len())}
	rs.all = make([]region, rs.index(b.Len()-1)+1)
	for chunk := b.NextSet(0); chunk < b.Len(); {
		i := rs.index(chunk)
		rs.all[i].marked = true
		chunk = b.NextSet(rs.chunks(i).to)
	}
	return rs
}

func (rs *regions) index(chunk int64) int { return int(chunk >> rs.shift) }

func (rs *regions) chunks(i int) span { return span{int64(i) << rs.shift, int64(i+1) << rs.shift} }

// touch keeps the regions of the chunks from being cleared in this round, and reports
// whether their intent is durable.
func (rs *regions) touch(s span) (durable bool) {
	durable = true
	for i := rs.index(s.from); i <= rs.index(s.to-1); i++ {
		r := &rs.all[i]
		r.touched = true
		if r.commit == 0 || r.commit > rs.finished {
			durable = false
		}
	}
	return durable
}

// set sets the intent for the chunks, and returns the commit that makes it durable.
func (rs *regions) set(s span) (commit uint64) {
	for i := rs.index(s.from); i <= rs.index(s.to-1); i++ {
		r := &rs.all[i]
		if r.commit == 0 {
			chunks := rs.chunks(i)
			rs.bits.Set(chunks.from, chunks.to)
			r.commit = rs.begun + 1
			r.marked = true
		}
		commit = max(commit, r.commit)
	}
	return commit
}

// startRound lists the regions that this round of settling may clear. Unless atOnce,
// they must have been idle since the last round began.
func (rs *regions) startRound(t *table, u *unsure, atOnce bool) (idle []int) {
	if atOnce {
		for i := range rs.all {
			rs.all[i].touched = false
		}
	}
	for chunks := range t.unretired {
		rs.touch(chunks)
	}
	for chunks := range u.staleRuns {
		rs.touch(chunks)
	}
	for i := range rs.all {
		r := &rs.all[i]
		if r.marked && !r.touched {
			idle = append(idle, i)
		}
		r.touched = false
	}
	return idle
}

// clearUntouched clears those of the listed regions that no write has come to meanwhile.
func (rs *regions) clearUntouched(idle []int) {
	for _, i := range idle {
		if rs.all[i].touched {
			continue
		}
		rs.all[i] = region{}
		chunks := rs.chunks(i)
		rs.bits.Clear(chunks.from, chunks.to)
	}
}
