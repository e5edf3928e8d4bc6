package disk

// On ZFS, seeking data or holes in a file with unsynced changes makes the whole
// zpool sync a transaction group. A resync looks for holes at every piece, and
// would do that hundreds of times a second. So a changed file is asked only now and
// then, the hole that it shows is remembered, and all else passes for data.

import (
	"math"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// syncedAfter is two of the periods at which ZFS syncs by default.
	syncedAfter = 10 * time.Second
	// forceEvery is the least pause after a seek that may have forced a sync.
	forceEvery = 5 * time.Second
)

// seekRation decides when a file may be asked for its holes.
type seekRation struct {
	now func() time.Time

	mu        sync.Mutex
	changed   bool // since the last seek began
	changedAt time.Time
	forcing   bool // the seek under way may force a sync
	forcedAt  time.Time
	seeking   bool
	// The hole that was found last. While a seek is under way it is what that may
	// find, so that a write which overtakes the seek is not taken for a hole.
	holeFrom, holeTo int64
}

// noteChange follows a write or a zeroing, whether that has succeeded or not.
func (s *seekRation) noteChange(off, n int64) {
	if s == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.changed = true
	s.changedAt = s.now()
	if off > s.holeFrom {
		s.holeTo = min(s.holeTo, off)
	} else {
		s.holeFrom = max(s.holeFrom, off+n)
	}
}

// holeAt returns the length of the remembered hole at off, or 0.
func (s *seekRation) holeAt(off int64) int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.seeking || off < s.holeFrom {
		return 0
	}
	return max(s.holeTo-off, 0)
}

// begin reports whether the caller may seek from off. If so, it must call end.
func (s *seekRation) begin(off int64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.now()
	forcing := s.changed && now.Sub(s.changedAt) < syncedAfter
	if s.seeking || forcing && now.Sub(s.forcedAt) < forceEvery {
		return false
	}
	s.seeking = true
	s.forcing = forcing
	s.changed = false
	s.holeFrom, s.holeTo = off, math.MaxInt64
	return true
}

// end takes the offset at which the seek has found data.
func (s *seekRation) end(data int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.seeking = false
	s.holeTo = min(s.holeTo, data)
	if s.forcing {
		s.forcedAt = s.now()
	}
}

func (h *holeFinder) extentSparingly(off, limit int64) (n int64, hole bool, err error) {
	if n := h.seeks.holeAt(off); n > 0 {
		return min(n, limit), true, nil
	}
	allowed := h.seeks.begin(off)
	if !allowed {
		return limit, false, nil
	}
	data, err := h.seek(off, unix.SEEK_DATA, h.size.Load())
	if err != nil {
		h.seeks.end(off)
		return 0, false, err
	}
	defer h.seeks.end(data)
	if data > off {
		return min(limit, data-off), true, nil
	}
	if limit <= h.block-off%h.block {
		return limit, false, nil
	}
	end, err := h.seek(off, unix.SEEK_HOLE, off)
	return min(limit, max(end-off, 1)), false, err
}
