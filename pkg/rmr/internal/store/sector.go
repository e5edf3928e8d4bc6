package store

import (
	"encoding/binary"
	"hash/crc32"

	"github.com/rmr-nbd/rmr/pkg/bitmap"
)

// The trailer of a map or summary sector.
const (
	sectorCount  = payloadSize
	sectorNumber = sectorCount + 8
	sectorCRC    = sectorNumber + 4
)

// pageState is what a summary says of a page. Only a mixed page's block is read.
type pageState uint8

const (
	pageClean pageState = 0
	pageMixed pageState = 1
	pageFull  pageState = 3
)

var (
	le         = binary.LittleEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

func identitySeed(h Header) uint32 {
	return crc32.Checksum(append(h.Pool[:], h.Store[:]...), castagnoli)
}

// sectorSum covers the half of the sector's number that its trailer has no room for.
func sectorSum(sector []byte, seed uint32, off int64) uint32 {
	return crc32.Update(seed^uint32(off/sectorSize>>32), castagnoli, sector[:sectorCRC])
}

func seal(sector []byte, seed uint32, off int64, count uint64) {
	le.PutUint64(sector[sectorCount:], count)
	le.PutUint32(sector[sectorNumber:], uint32(off/sectorSize))
	le.PutUint32(sector[sectorCRC:], sectorSum(sector, seed, off))
}

func unseal(sector []byte, seed uint32, off int64) (count uint64, ok bool) {
	ok = le.Uint32(sector[sectorNumber:]) == uint32(off/sectorSize) &&
		le.Uint32(sector[sectorCRC:]) == sectorSum(sector, seed, off)
	return le.Uint64(sector[sectorCount:]), ok
}

// stateOf judges fullness by the area's capacity, not by the map's length, so
// that a full last page does not come to cover new chunks when the store grows.
func stateOf(b *bitmap.Bitmap, a area, page int64) pageState {
	switch count, _ := b.Page(page); count {
	case 0:
		return pageClean
	case a.pageBits(page):
		return pageFull
	}
	return pageMixed
}

// putPage fills the payloads of a block.
func putPage(block []byte, b *bitmap.Bitmap, page int64) {
	const sectorWords = payloadSize / 8
	clear(block)
	put := func(i int, w uint64) { le.PutUint64(block[i/sectorWords*sectorSize+i%sectorWords*8:], w) }
	count, words := b.Page(page)
	for i, w := range words {
		put(i, w)
	}
	if words != nil {
		return
	}
	// A page that has no words is all set, or all clear.
	for i := 0; count > 0; i++ {
		put(i, 1<<uint64(count)-1)
		count -= 64
	}
}

// putSummary fills the payloads of a block with up to blockStates states.
func putSummary(block []byte, states []pageState) {
	clear(block)
	for i, st := range states {
		block[i/sectorStates*sectorSize+i%sectorStates/4] |= byte(st) << (i % 4 * 2)
	}
}

// summaryState returns the state i of a sector. The unused value reads as full.
func summaryState(sector []byte, i int) pageState {
	if st := pageState(sector[i/4] >> (i % 4 * 2) & 3); st <= pageMixed {
		return st
	}
	return pageFull
}
