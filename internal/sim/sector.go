package sim

// Each sector that the simulator writes repeats one word, which holds the value of
// the write and the sector's own number. Zeros are the value 0.

import (
	"bytes"
	"encoding/binary"
)

const sectorSize = 512

func sectorAt(p []byte, i int) []byte { return p[i*sectorSize:][:sectorSize] }

// fill gives p the data of a write that starts at the sector first.
func fill(p []byte, value uint32, first int) {
	if value == 0 {
		clear(p)
		return
	}
	for i := range len(p) / sectorSize {
		s := sectorAt(p, i)
		binary.LittleEndian.PutUint64(s, uint64(value)|uint64(first+i)<<32)
		for n := 8; n < sectorSize; n *= 2 {
			copy(s[n:], s[:n])
		}
	}
}

// spoil leaves no sector of p whole, so that a read that skips one shows.
func spoil(p []byte) {
	for i := 0; i < len(p); i += sectorSize {
		p[i] = ^p[i+8]
	}
}

// valueOf returns the value in a sector's data, if that is whole and in its place.
func valueOf(s []byte, index int) (value uint32, ok bool) {
	word := binary.LittleEndian.Uint64(s)
	value = uint32(word)
	whole := bytes.Equal(s[8:], s[:sectorSize-8])
	inPlace := word == 0 || value != 0 && int(word>>32) == index
	return value, whole && inPlace
}
