package sim

// A wound is a block that a disk returns wrongly, without an error. It lies over the
// medium, which goes on holding what the member wrote. So the checker always knows the
// right bytes, and wrong ones on a medium can only have been put there by a member.

import (
	"bytes"
	"slices"
)

const (
	blockSize    = 4096
	blockSectors = blockSize / sectorSize
)

type wound struct {
	off          int64 // on the disk
	truth, shown []byte
	hole         bool // the disk reports the block as one
	// plausible says that it shows what the block may once have held, so that an old
	// checksum can match it.
	plausible bool
}

func (x *wound) within(e extent) bool { return e.overlaps(extent{x.off, blockSize}) }

// peek returns a block as the member wrote it.
func (s *store) peek(off int64) []byte {
	p := make([]byte, blockSize)
	s.medium.Peek(p, off)
	return p
}

// woundAt returns the wound of a block, or nil.
func (s *store) woundAt(off int64) *wound {
	s.forgetOvertakenWounds()
	for _, x := range s.wounds {
		if x.off == off {
			return x
		}
	}
	return nil
}

// forgetOvertakenWounds forgets those whose blocks a power cut or a failed write has changed.
func (s *store) forgetOvertakenWounds() {
	var now [blockSize]byte
	s.wounds = slices.DeleteFunc(s.wounds, func(x *wound) bool {
		s.medium.Peek(now[:], x.off)
		return !bytes.Equal(now[:], x.truth)
	})
}

// shown returns a block as the disk would return it.
func (s *store) shown(off int64) []byte {
	if x := s.woundAt(off); x != nil {
		return slices.Clone(x.shown)
	}
	return s.peek(off)
}

func (s *store) removeWound(off int64) {
	s.wounds = slices.DeleteFunc(s.wounds, func(x *wound) bool { return x.off == off })
}

// addWound reports whether the block is now wrong.
func (s *store) addWound(x *wound) bool {
	s.removeWound(x.off)
	x.truth = s.peek(x.off)
	if bytes.Equal(x.truth, x.shown) {
		return false
	}
	s.wounds = append(s.wounds, x)
	return true
}

// showWounds lays the wounds over what has been read from the medium.
func (s *store) showWounds(p []byte, off int64) {
	for _, x := range s.wounds {
		if x.within(extent{off, int64(len(p))}) {
			from := max(off, x.off)
			copy(p[from-off:], x.shown[from-x.off:])
		}
	}
}

// overwriteWounds follows a write or zeroing that has reached the medium.
func (s *store) overwriteWounds(e extent) {
	s.wounds = slices.DeleteFunc(s.wounds, func(x *wound) bool {
		if !x.within(e) {
			return false
		}
		from := max(e.off, x.off) - x.off
		to := min(e.off+e.n, x.off+blockSize) - x.off
		now := s.peek(x.off)
		copy(x.truth[from:to], now[from:to])
		copy(x.shown[from:to], now[from:to])
		x.hole = false
		return bytes.Equal(x.truth, x.shown)
	})
}

// woundedExtent corrects what the medium says of the extent at off.
func (s *store) woundedExtent(off, n int64, hole bool) (int64, bool) {
	for _, x := range s.wounds {
		switch {
		case x.hole == hole || !x.within(extent{off, n}):
		case x.off <= off:
			return min(n, x.off+blockSize-off), x.hole
		default:
			n = x.off - off
		}
	}
	return n, hole
}
