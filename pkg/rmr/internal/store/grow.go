package store

import (
	"fmt"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/invariant"
)

type growth struct {
	size    int64
	area    area
	written [NumMaps]written // at the new place, if the maps move
	hooks   GrowHooks
}

// GrowHooks are called by the commit that grows a store.
type GrowHooks struct {
	// Sync must make the disk's zeroing durable.
	Sync func() error
	// Moved, if set, says that the maps and the table have their new place. The old one
	// is zeroed as soon as it returns.
	Moved func()
}

// SumPlaceAfterGrow returns where the table lies after growing to size. If that is
// another place, the caller must durably copy the table there before the commit.
func (s *Store) SumPlaceAfterGrow(size int64) SumPlace { return s.grownArea(size).sums() }

func (s *Store) grownArea(size int64) area {
	sb := s.committed()
	sb.Size = max(sb.Size, size)
	return sb.area.grown(sb.Header)
}

// GrowDiskSize returns the number of bytes that the disk needs for growing to size.
func (s *Store) GrowDiskSize(size int64) int64 { return s.grownArea(size).end() }

// LargestGrowth returns the largest size, a multiple of 4096, to which the store can
// grow on a disk of diskSize bytes. It may be less than [LargestSize], since the maps
// cannot move to a place that overlaps their present one.
func (s *Store) LargestGrowth(diskSize int64) int64 {
	return lastThatFits(s.Header().ChunkSize, func(size int64) bool { return s.GrowDiskSize(size) <= diskSize })
}

// PrepareGrow returns a commit that extends the data to size, and records state
// together with the new size. If the maps must move, it takes a snapshot of all
// of them.
//
// A crash or an error during the commit leaves a good store of either size, and
// growing again finishes the job. After [ErrNoRoom] the store is as it was.
// No other commit may be under way, or be prepared before this one is written.
func (s *Store) PrepareGrow(size int64, state []byte, count uint64, hooks GrowHooks) *Commit {
	c := s.PrepareState(state, count)
	old := s.committed()
	if c.err != nil || size == old.Size {
		return c
	}
	h := old.Header
	h.Size = size
	if old.Size == 0 || size < old.Size {
		c.err = fmt.Errorf("a store of %d bytes cannot grow to %d", old.Size, size)
	} else {
		c.err = h.check()
	}
	if c.err != nil {
		return c
	}
	g := &growth{size: size, area: old.area.grown(h), hooks: hooks}
	c.growth = g
	if g.area != old.area {
		for m := range g.written {
			g.written[m].summary = make([]pageState, g.area.pages())
		}
		s.last.follow()
		c.snapshot(g.area, &g.written, 1<<NumMaps-1, 1<<NumMaps-1)
	}
	return c
}

func (c *Commit) grow() error {
	s := c.store
	g := c.growth
	if err := makeRoom(s.disk, g.area); err != nil {
		return err
	}
	// Neither copy may point at a place that is about to be overwritten.
	if err := s.equalize(); err != nil {
		return err
	}
	sb := s.committed()
	sb.count = c.count
	if g.area != sb.area {
		invariant.Check(!g.area.overlaps(sb.area), "maps never move onto those that a crash would bring back")
		if err := c.writeBlocks(); err != nil {
			return roomError("move the maps", err)
		}
		sb.area = g.area
		sb.reach = max(sb.reach, g.area.end())
		if err := s.writeSuper(sb); err != nil {
			return err
		}
		s.written = g.written
		if g.hooks.Moved != nil {
			g.hooks.Moved()
		}
	}

	// These hold the new part of the data, and all that is left of older maps.
	for _, r := range [][2]int64{{sb.dataEnd(), sb.area.off}, {sb.area.end(), sb.reach}} {
		if r[0] >= r[1] {
			continue
		}
		if err := s.disk.Zero(r[0], r[1]-r[0], true); err != nil {
			return fmt.Errorf("zero the new space: %w", err)
		}
	}
	if err := g.hooks.Sync(); err != nil {
		return fmt.Errorf("flush the new space: %w", err)
	}
	sb.Size = g.size
	sb.reach = sb.area.end()
	sb.state = c.state
	sb.required = c.required
	sb.poolSize = c.poolSize
	return s.writeSuper(sb)
}

// FinishChange gives the header and the maps the size and the format that have been committed.
func (s *Store) FinishChange() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.header = s.super.Header
	for _, b := range s.maps {
		b.Grow(s.header.chunks())
	}
	s.last.fine.Grow(s.header.chunks())
}
