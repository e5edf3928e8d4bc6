package node

import (
	"errors"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

const roomCheckEvery = time.Second

// shortage remembers that a write has been refused for space, until there is room.
// It finds that out by itself, since no client need ever try again.
type shortage struct {
	mon  *monitor
	data dataArea

	// The end of the range that was refused last, or n is 0. An allocation that fails
	// may keep the start of its range.
	off, n int64
}

func (s *shortage) problem() string {
	if s.n == 0 {
		return ""
	}
	return "no space left for the store, so writes that need space are refused; free some on its node"
}

// note takes the outcome of a write or zeroing.
func (s *shortage) note(h *wire.Header, err error) {
	if !errors.Is(err, errNoSpace) {
		return
	}
	if s.n == 0 {
		s.mon.log.Warn().Msg(errNoSpace.Error())
		s.mon.spawn(s.awaitRoom)
	}
	s.n = min(h.Length, wire.MaxPiece)
	s.off = h.Offset + h.Length - s.n
}

// awaitRoom asks for the refused range again. Free space is no guide: quotas, blocks
// that are kept for root and a disk's own margin all count.
func (s *shortage) awaitRoom() {
	for {
		closed := s.mon.Within(roomCheckEvery, func() bool { return s.mon.closed })
		if closed {
			return
		}
		off, n := s.off, s.n
		err := s.mon.unlocked(func() error { return s.data.reserve(off, n) })
		if err == nil {
			s.mon.log.Info().Msg("there is space for the store again")
			s.n = 0
			return
		}
	}
}
