// Package snapindex is the index of a pool's snapshots: which there are, and where the old
// contents of each overwritten grain lie. It also has the index's format on disk, which
// docs/snapshot-format.md describes. It does no I/O, and nothing in it is safe for concurrent use.
//
// The pool and the space behind it are cut into pieces of one size, which are numbered from the
// pool's start. Those of the pool are grains, and those behind it are cells. A cell holds the
// copy of a grain.
package snapindex

import (
	"iter"
	"math/bits"
)

// SectionGrains is the number of grains in a section. An entry of the index describes grains of one section.
const SectionGrains = 64

// Run is the grains, or the cells, [From, To).
type Run struct{ From, To int64 }

// Len is 0 for an empty run.
func (r Run) Len() int64 { return max(r.To-r.From, 0) }

// mask has a bit for each grain of a section.
type mask uint64

func sectionOf(grain int64) uint32 { return uint32(grain / SectionGrains) }

func startOf(section uint32) int64 { return int64(section) * SectionGrains }

// within returns the part of the run that lies in a section.
func (r Run) within(section uint32) mask {
	from := min(max(r.From-startOf(section), 0), SectionGrains)
	to := min(max(r.To-startOf(section), 0), SectionGrains)
	return (mask(1)<<to - 1) &^ (mask(1)<<from - 1)
}

func (m mask) count() int64 { return int64(bits.OnesCount64(uint64(m))) }

// first returns SectionGrains for an empty mask.
func (m mask) first() int64 { return int64(bits.TrailingZeros64(uint64(m))) }

// runs yields the runs of set bits, with base added.
func (m mask) runs(base int64) iter.Seq[Run] {
	return func(yield func(Run) bool) {
		for m != 0 {
			from := m.first()
			to := from + (^(m >> from)).first()
			if !yield(Run{base + from, base + to}) {
				return
			}
			m &^= Run{from, to}.within(0)
		}
	}
}
