package sim

// The simulator finds a store's table of checksums as docs/store-format.md says, and not
// by asking the member.

import (
	"encoding/binary"
	"math"
)

const (
	secondSuperblock = 512 << 10
	// mapsSize holds for any pool that the simulator draws: six maps, with a summary and one page each.
	mapsSize = 6 * 2 * blockSize

	sectorEntries = 112
	pageEntries   = sectorEntries * blockSectors
	// pageSpan is the data that one page of the table describes.
	pageSpan = pageEntries * blockSize
	// stateUnknown is the first of the two states of an entry without a sum.
	stateUnknown = 2
)

// layout is what both superblocks of a store say.
type layout struct {
	size   int64
	table  int64 // its offset
	summed bool  // it has format 2, and no upgrade is under way
}

// layout is zero while the superblocks disagree.
func (s *store) layout() layout {
	first := s.readLayout(0)
	if first != s.readLayout(secondSuperblock) {
		return layout{}
	}
	return first
}

func (s *store) readLayout(off int64) layout {
	var p [sectorSize]byte
	s.medium.Peek(p[:], off)
	field := func(at int) int64 { return int64(binary.LittleEndian.Uint64(p[at:])) }
	version := binary.LittleEndian.Uint32(p[8:])
	if string(p[:8]) != "RMRSTORE" || version != 2 {
		return layout{}
	}
	return layout{size: field(88), table: field(104) + mapsSize, summed: field(200) == math.MaxInt64}
}

// pageCopy returns the offset of one of the two copies of the page that describes a block.
func (l layout) pageCopy(block int64, which int) int64 {
	return l.table + (2*(block/pageEntries)+int64(which))*blockSize
}

// isPageCopy reports whether a write is that of the given copy of some page.
func (l layout) isPageCopy(e extent, which int) bool {
	inTable := l.table <= e.off && e.off <= l.pageCopy((l.size-1)/blockSize, 1)
	return l.summed && inTable && e.n == blockSize && (e.off-l.table)/blockSize%2 == int64(which)
}

// hasSum reports whether neither copy of the table says that a block lacks its sum.
func (s *store) hasSum(l layout, block int64) bool {
	sector := block % pageEntries / sectorEntries
	entry := block % sectorEntries
	for which := range 2 {
		var states [1]byte
		s.medium.Peek(states[:], l.pageCopy(block, which)+sector*sectorSize+4*sectorEntries+entry/4)
		if states[0]>>(entry%4*2)&3 >= stateUnknown {
			return false
		}
	}
	return true
}

func blockOffset(block int64) int64 { return dataOffset + block*blockSize }

func blockAt(off int64) int64 { return (off - dataOffset) / blockSize }
