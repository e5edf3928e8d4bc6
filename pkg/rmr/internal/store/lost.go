package store

// The maps lie at the end of a store, so a truncation that costs any data takes all
// of them. That leaves one of two signs, whatever is written afterwards: the disk
// ends before the maps do or, if it has grown again, the summaries are zeros.
//
// A short disk may also be a copy that is not finished, which must not be written.
// So it is taken for a truncated store only if its superblock says that it was in use.

import (
	"bytes"

	"github.com/rmr-nbd/rmr/pkg/bitmap"
)

// Lost reports whether the maps were gone when the store was opened, and so an
// unknown part of the data. Every map then reads as all set.
func (s *Store) Lost() bool { return s.lost }

func (s *Store) loseMaps() {
	s.lost = true
	s.damaged = true
	s.Invalidate()
	for _, b := range s.maps {
		b.Set(0, bitmap.MaxLen)
	}
	s.last.expand()
}

// mapsAreZeros looks at the first sector of each summary, which no commit leaves
// as zeros. A sector that cannot be read proves nothing.
func mapsAreZeros(d Disk, a area) bool {
	buf := GetBuffer(1)
	defer buf.Free()
	for m := range NumMaps {
		if err := d.ReadAt(buf.B, a.summaryOff(m, 0)); err != nil {
			return false
		}
		if bytes.Count(buf.B[:sectorSize], []byte{0}) < sectorSize {
			return false
		}
	}
	return true
}

// Use has the state records that are prepared from now on say that the store is in use.
func (s *Store) Use() { s.inUse = true }

// PrepareRest returns a commit that takes that back and changes nothing else, or nil if none is needed.
func (s *Store) PrepareRest(count uint64) *Commit {
	s.inUse = false
	sb := s.committed()
	if !sb.inUse {
		return nil
	}
	c := s.PrepareState(sb.state, count)
	c.required = sb.required
	c.poolSize = sb.poolSize
	return c
}

// End returns the number of bytes that the store needs of its disk.
func (s *Store) End() int64 { return s.committed().area.end() }

// MakeRoom gives a disk its length back, and allocates the maps. It hides a
// truncation, so the caller records that first.
func (s *Store) MakeRoom() error { return makeRoom(s.disk, s.committed().area) }

// Overwritten reports whether the disk is seen to have lost what was committed: its
// maps are zeros, or both superblocks are older or another's. Commits may run meanwhile.
func (s *Store) Overwritten() bool {
	sb := s.committed()
	if mapsAreZeros(s.disk, sb.area) {
		return s.committed().area == sb.area // growing zeroes the maps that it has moved
	}
	buf := GetBuffer(1)
	defer buf.Free()
	for i := range int64(2) {
		if err := s.disk.ReadAt(buf.B, i*copyStride); err != nil {
			return false
		}
		if [16]byte(buf.B[sbStore:]) == sb.Store && le.Uint64(buf.B[sbGeneration:]) >= sb.generation {
			return false
		}
	}
	return true
}
