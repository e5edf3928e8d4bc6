package store

// A store of format 2 has a table with an entry for each 4 KiB block of its data. The
// table is cut into pages, and each page is stored twice, side by side. So one bad or
// lost write costs nothing, even in a pool with a single member. A page that has never
// been written is a hole, and describes data that is a hole too.

import (
	"bytes"
	"hash/crc32"
	"math"
)

const (
	// SumBlock is the number of bytes that one checksum covers.
	SumBlock = 4096
	// PageEntries is the number of blocks that one page describes.
	PageEntries = sectorEntries * blockSectors
	// PageCopySize is the length of one copy of a page, and PageSize that of both.
	PageCopySize = blockSize
	PageSize     = 2 * PageCopySize
	// AllSummed is the value of [Store.Summed] once every block has had its turn.
	AllSummed = math.MaxInt64

	sectorEntries = 112
	sectorFlags   = sectorEntries * 4 // where the states follow the sums
)

// SumState says what an entry's sum is worth.
type SumState uint8

// The states of an entry.
const (
	// Summed: the block must match the sum.
	Summed SumState = iota
	// Bad: the block has been seen not to match the sum, which is right.
	Bad
	// Unknown: the sum has been lost, and the block must be compared with another copy.
	Unknown
	// Unsummed: the block is from before the store had checksums, and is not checked.
	Unsummed
)

// SumEntry describes one block. The zero value is that of a block of zeros.
type SumEntry struct {
	Sum   uint32
	State SumState
}

var (
	zeroBlock [SumBlock]byte
	zeroCRC   = crc32.Checksum(zeroBlock[:], castagnoli)
)

// SumOf returns the checksum of a block, which it pads with zeros. That of zeros is 0.
func SumOf(block []byte) uint32 {
	crc := crc32.Checksum(block, castagnoli)
	if len(block) < SumBlock {
		crc = crc32.Update(crc, castagnoli, zeroBlock[len(block):])
	}
	return crc ^ zeroCRC
}

// SumPlace is where the table lies. It has no pages in format 1.
type SumPlace struct{ Offset, Pages int64 }

// Size returns the table's length.
func (p SumPlace) Size() int64 { return p.Pages * PageSize }

// CopyOffset returns where one of the two copies of a page lies.
func (p SumPlace) CopyOffset(page int64, which int) int64 {
	return p.Offset + page*PageSize + int64(which)*PageCopySize
}

// SumPage is one page of the table, in memory.
type SumPage struct {
	Index      int64
	Generation uint64 // rises with each write of the page
	sums       [PageEntries]uint32
	states     [PageEntries]SumState
}

// Entry returns entry i of the page.
func (p *SumPage) Entry(i int) SumEntry { return SumEntry{p.sums[i], p.states[i]} }

// SetEntry replaces entry i of the page.
func (p *SumPage) SetEntry(i int, e SumEntry) {
	p.sums[i] = e.Sum
	p.states[i] = e.State
}

// IsZero reports whether the page describes nothing but zeros.
func (p *SumPage) IsZero() bool {
	return p.sums == [PageEntries]uint32{} && p.states == [PageEntries]SumState{}
}

// SumCodec encodes the pages of one store's table.
type SumCodec struct{ seed uint32 }

// SumCodec returns the store's codec. Its seed is not that of the maps, so that a
// sector of those is never taken for one of the table.
func (s *Store) SumCodec() SumCodec { return SumCodec{^s.seed} }

// sectorPlace binds a sector to its place within the table, which may move as a whole.
func sectorPlace(page int64, sector int) int64 { return page*blockSize + int64(sector)*sectorSize }

// Encode fills one copy of the page.
func (c SumCodec) Encode(dst []byte, p *SumPage) {
	clear(dst[:PageCopySize])
	for s := range blockSectors {
		sector := dst[s*sectorSize:][:sectorSize]
		for i := range sectorEntries {
			e := p.Entry(s*sectorEntries + i)
			le.PutUint32(sector[4*i:], e.Sum)
			sector[sectorFlags+i/4] |= byte(e.State) << (i % 4 * 2)
		}
		seal(sector, c.seed, sectorPlace(p.Index, s), p.Generation)
	}
}

// Decode fills p, which has its index, from both copies. Of each sector it takes the
// good copy with the higher generation. Where neither is good, the entries are Unknown.
// The blocks from summed on are Unsummed, unless their sector has been written.
func (c SumCodec) Decode(p *SumPage, copies []byte, summed int64) {
	p.Generation = 0
	for s := range blockSectors {
		sector, generation := c.betterSector(copies, p.Index, s)
		p.Generation = max(p.Generation, generation)
		if generation > 0 {
			p.decodeSector(s, sector)
			continue
		}
		for i := range sectorEntries {
			at := s*sectorEntries + i
			switch {
			case sector == nil:
				p.SetEntry(at, SumEntry{State: Unknown})
			case p.Index*PageEntries+int64(at) >= summed:
				p.SetEntry(at, SumEntry{State: Unsummed})
			default:
				p.SetEntry(at, SumEntry{})
			}
		}
	}
}

func (p *SumPage) decodeSector(s int, sector []byte) {
	sums := p.sums[s*sectorEntries:][:sectorEntries]
	states := p.states[s*sectorEntries:][:sectorEntries]
	for i := range sums {
		sums[i] = le.Uint32(sector[4*i:])
		states[i] = SumState(sector[sectorFlags+i/4] >> (uint(i) % 4 * 2) & 3)
	}
}

// betterSector takes a sector of zeros for a good one of generation 0.
func (c SumCodec) betterSector(copies []byte, page int64, s int) (better []byte, highest uint64) {
	for which := range 2 {
		sector := copies[which*PageCopySize+s*sectorSize:][:sectorSize]
		var generation uint64
		good := IsBlank(sector)
		if !good {
			generation, good = unseal(sector, c.seed, sectorPlace(page, s))
		}
		if good && (better == nil || generation > highest) {
			better = sector
			highest = generation
		}
	}
	return better, highest
}

// IsBlank reports whether p is all zeros.
func IsBlank(p []byte) bool {
	for len(p) > SumBlock {
		if !bytes.Equal(p[:SumBlock], zeroBlock[:]) {
			return false
		}
		p = p[SumBlock:]
	}
	return bytes.Equal(p, zeroBlock[:len(p)])
}
