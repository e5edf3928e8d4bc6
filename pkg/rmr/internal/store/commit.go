package store

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/invariant"
)

const (
	// maxGap is the most pages that are rewritten only to save a durable write.
	maxGap         = 32
	maxWriteBlocks = 2048
)

// written is what the disk holds of one map, once prepared commits are written.
type written struct {
	stamp   uint64
	summary []pageState
}

// Commit is a snapshot on its way to the disk.
type Commit struct {
	store *Store
	count uint64
	err   error // why it cannot be written

	blocks []block // pages first, so that no summary points at a page before it is durable
	pages  int     // how many of blocks are pages
	buf    *Buffer
	few    [4]block

	hasState bool
	state    []byte
	required Features
	poolSize int64
	inUse    bool
	summed   int64
	growth   *growth
	upgrade  bool
}

// block is one page, or one block of a summary.
type block struct {
	m       int
	index   int64
	off     int64
	sectors int64 // in use
}

// PrepareMaps takes a snapshot of what has changed in the maps whose bits are set
// in mask. It returns nil if there is nothing to write.
func (s *Store) PrepareMaps(mask uint8, count uint64) *Commit {
	s.last.follow()
	whole := s.invalid
	var changed uint8
	for m, b := range s.maps {
		if s.unfinished[m].Load() != nil {
			whole |= 1 << m
		}
		if b.Stamp() != s.written[m].stamp {
			changed |= 1 << m
		}
	}
	mask &= whole | changed
	if mask == 0 {
		return nil
	}
	s.invalid &^= mask
	c := s.newCommit(count)
	c.snapshot(s.committed().area, &s.written, mask, whole)
	if len(c.blocks) == 0 {
		return nil
	}
	for m := range s.unfinished {
		if mask>>m&1 != 0 {
			s.unfinished[m].Store(c)
		}
	}
	return c
}

// PrepareState returns a commit that replaces the state record with a copy of state.
func (s *Store) PrepareState(state []byte, count uint64) *Commit {
	c := s.newCommit(count)
	c.hasState = true
	c.state = bytes.Clone(state)
	c.required = s.required
	c.poolSize = s.poolSize
	c.inUse = s.inUse
	c.summed = s.summed
	c.err = checkState(state)
	return c
}

// newCommit never lets the count fall, since a commit may hide the only sector
// that holds the highest so far.
func (s *Store) newCommit(count uint64) *Commit {
	s.high = max(s.high, count)
	return &Commit{store: s, count: s.high}
}

// snapshot copies out what must be written to bring the maps in mask from the
// state on to that in memory, and updates on. For the maps in whole it assumes nothing.
func (c *Commit) snapshot(a area, on *[NumMaps]written, mask, whole uint8) {
	c.blocks = c.few[:0]
	var stale [NumMaps]uint64 // a bit for each summary block
	for m := range NumMaps {
		if mask>>m&1 != 0 {
			stale[m] = c.planPages(a, m, &on[m], whole>>m&1 != 0)
		}
	}
	c.pages = len(c.blocks)
	for m := range NumMaps {
		for i := range a.summaryBlocks() {
			if stale[m]>>i&1 != 0 {
				states := min(blockStates, a.pages()-i*blockStates)
				c.blocks = append(c.blocks, block{m, i, a.summaryOff(m, i), divUp(states, sectorStates)})
			}
		}
	}
	if len(c.blocks) == 0 {
		return
	}
	c.buf = GetBuffer(int64(len(c.blocks)))
	for i, b := range c.blocks {
		dst := c.buf.block(int64(i))
		if i < c.pages {
			putPage(dst, c.store.maps[b.m], b.index)
		} else {
			states := on[b.m].summary[b.index*blockStates:]
			putSummary(dst, states[:min(len(states), blockStates)])
		}
	}
}

// planPages lists the pages of map m to write, and returns the summary blocks that change.
func (c *Commit) planPages(a area, m int, on *written, whole bool) (stale uint64) {
	b := c.store.maps[m]
	since := on.stamp
	if whole {
		clear(on.summary)
		since = 0
		stale = math.MaxUint64
	}
	on.stamp = b.Stamp()
	next := int64(-maxGap - 1) // follows the last page listed
	for page := range b.Changed(since) {
		st := stateOf(b, a, page)
		if st != on.summary[page] {
			on.summary[page] = st
			stale |= 1 << (page / blockStates)
		}
		if st != pageMixed {
			continue
		}
		if page-next > maxGap {
			next = page
		}
		for ; next <= page; next++ {
			c.blocks = append(c.blocks, block{m, next, a.pageOff(m, next), divUp(a.pageBits(next), sectorBits)})
		}
	}
	return stale
}

var errSpent = errors.New("a commit was written twice")

// Write makes the commit durable. It does nothing for a nil commit. After an
// error the disk may hold any part of it, and later commits allow for that.
func (c *Commit) Write() error {
	if c == nil {
		return nil
	}
	if c.err != nil {
		return c.err
	}
	c.err = errSpent
	s := c.store
	wasIdle := s.writing.CompareAndSwap(false, true)
	invariant.Check(wasIdle, "a store's commits are written one at a time")
	defer s.writing.Store(false)
	switch {
	case c.growth != nil:
		return c.grow()
	case c.hasState:
		sb := s.committed()
		if c.upgrade {
			sb = sb.upgraded()
		}
		sb.summed = max(sb.summed, c.summed)
		sb.state = c.state
		sb.required = c.required
		sb.poolSize = c.poolSize
		sb.inUse = c.inUse
		sb.count = c.count
		return s.writeSuper(sb)
	}
	if err := s.equalize(); err != nil {
		return err
	}
	if err := c.writeBlocks(); err != nil {
		return err
	}
	for m := range s.unfinished {
		s.unfinished[m].CompareAndSwap(c, nil)
	}
	return nil
}

func (c *Commit) writeBlocks() error {
	if c.buf == nil {
		return nil
	}
	defer c.buf.Free()
	dataEnd := c.store.committed().dataEnd()
	for i, b := range c.blocks {
		invariant.Check(b.off >= dataEnd, "maps are written only beyond the data")
		for k := range b.sectors {
			seal(c.buf.block(int64(i))[k*sectorSize:], c.store.seed, b.off+k*sectorSize, c.count)
		}
	}
	for from := 0; from < len(c.blocks); {
		to := c.endOfRun(from)
		run := slices.Clip(c.buf.B[from*blockSize : to*blockSize])
		if err := c.store.disk.WriteDurable(run, c.blocks[from].off); err != nil {
			return fmt.Errorf("write maps: %w", err)
		}
		from = to
	}
	return nil
}

// endOfRun returns the end of the blocks that can be written together with the given one.
// Summaries lie below pages, so no run reaches from the one kind into the other.
func (c *Commit) endOfRun(from int) int {
	limit := min(len(c.blocks), from+maxWriteBlocks)
	to := from + 1
	for to < limit && c.blocks[to].off == c.blocks[to-1].off+blockSize {
		to++
	}
	return to
}
