package store

import (
	"errors"
	"fmt"

	"github.com/rmr-nbd/rmr/pkg/bitmap"
)

const (
	sectorSize   = 512
	blockSize    = 4096
	blockSectors = blockSize / sectorSize

	payloadSize  = 496 // of a map or summary sector
	sectorBits   = payloadSize * 8
	sectorStates = payloadSize * 4
	blockStates  = sectorStates * blockSectors

	maxChunkSize = 1 << 30
	maxOffset    = 1 << 61 // keeps sums of offsets from overflowing
)

// A block holds exactly one page of a bitmap.
var _ = [1]struct{}{}[bitmap.PageBits-sectorBits*blockSectors]

// area is the place of the maps: the summary of each, then the pages of each. In format
// 2 the table of checksums follows, with room for as many chunks.
type area struct {
	off      int64
	bits     int64 // the capacity of each map
	sumPages int64
}

func newArea(off, bits int64, h Header) area {
	a := area{off: off, bits: bits}
	if h.Checksums {
		a.sumPages = divUp(bits*int64(h.ChunkSize), PageEntries*SumBlock)
	}
	return a
}

func (a area) pages() int64         { return divUp(a.bits, bitmap.PageBits) }
func (a area) summaryBlocks() int64 { return divUp(a.pages(), blockStates) }
func (a area) mapsSize() int64      { return NumMaps * (a.summaryBlocks() + a.pages()) * blockSize }
func (a area) sums() SumPlace       { return SumPlace{a.off + a.mapsSize(), a.sumPages} }
func (a area) end() int64           { return a.off + a.mapsSize() + a.sums().Size() }

func (a area) overlaps(b area) bool { return a.off < b.end() && b.off < a.end() }

func (a area) summaryOff(m int, block int64) int64 {
	return a.off + (int64(m)*a.summaryBlocks()+block)*blockSize
}

func (a area) pageOff(m int, page int64) int64 {
	return a.summaryOff(NumMaps, int64(m)*a.pages()+page)
}

func (a area) pageBits(page int64) int64 {
	return min(bitmap.PageBits, a.bits-page*bitmap.PageBits)
}

// firstArea is where a new store has its maps.
func firstArea(h Header) area {
	return newArea(divUp(h.dataEnd(), blockSize)*blockSize, h.chunks(), h)
}

// grown returns a place for the maps of h that is a itself or does not overlap it.
func (a area) grown(h Header) area {
	next := firstArea(h)
	if a.off >= next.off && a.bits >= next.bits {
		return a
	}
	if next.overlaps(a) {
		next.off = a.end()
	}
	return next
}

// DiskSize returns the number of bytes that a new store needs.
func DiskSize(h Header) int64 { return firstArea(h).end() }

// LargestSize returns the largest size, a multiple of 4096, of a new store on a disk
// of diskSize bytes, or 0. h gives all but the size.
func LargestSize(diskSize int64, h Header) int64 {
	return lastThatFits(h.ChunkSize, func(size int64) bool {
		h.Size = size
		return DiskSize(h) <= diskSize
	})
}

// lastThatFits finds the last size that fits, among those that the maps can cover.
func lastThatFits(chunkSize int, fits func(size int64) bool) int64 {
	low, high := int64(0), bitmap.MaxLen*int64(chunkSize)/blockSize
	for low < high {
		middle := (low + high + 1) / 2
		if fits(middle * blockSize) {
			low = middle
		} else {
			high = middle - 1
		}
	}
	return low * blockSize
}

func (h Header) dataEnd() int64 { return DataOffset + h.Size }

func (h Header) chunks() int64 {
	if h.ChunkSize <= 0 {
		return 0
	}
	return divUp(h.Size, int64(h.ChunkSize))
}

func (h Header) check() error {
	switch {
	case len(h.Name) > MaxName:
		return fmt.Errorf("the pool's name has %d bytes, the limit is %d", len(h.Name), MaxName)
	case h.Size < 0 || h.Size%sectorSize != 0:
		return fmt.Errorf("size %d is not a positive multiple of %d", h.Size, sectorSize)
	case h.Size == 0 && h.Checksums:
		return errors.New("a label has no checksums")
	case h.Size == 0 && h.ChunkSize == 0 && h.BlockSize == 0:
		return nil
	case !powerOfTwo(h.ChunkSize, sectorSize, maxChunkSize):
		return fmt.Errorf("chunk size %d is not a power of two from %d to %d", h.ChunkSize, sectorSize, maxChunkSize)
	case !powerOfTwo(h.BlockSize, sectorSize, h.ChunkSize):
		return fmt.Errorf("block size %d is not a power of two from %d to the chunk size", h.BlockSize, sectorSize)
	case h.Size > bitmap.MaxLen*int64(h.ChunkSize):
		return fmt.Errorf("size %d is more than %d chunks of %d bytes", h.Size, bitmap.MaxLen, h.ChunkSize)
	}
	return nil
}

func checkState(state []byte) error {
	if len(state) > MaxState {
		return fmt.Errorf("the state record has %d bytes, the limit is %d", len(state), MaxState)
	}
	return nil
}

func powerOfTwo(n, lo, hi int) bool { return lo <= n && n <= hi && n&(n-1) == 0 }

func divUp(n, d int64) int64 { return (n + d - 1) / d }
