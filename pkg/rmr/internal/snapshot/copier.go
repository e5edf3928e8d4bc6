package snapshot

// The copier works in rounds. A round takes all the changes that are waiting, so that they share
// its two durable writes: that of the old grains, and then that of their records. Only then do
// the changes go on. A crash at any point before that leaves the live data as the snapshot's.

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"syscall"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/datapath"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/snapindex"
)

const (
	// A sequential writer gets a share of what it has written copied ahead, up to a section. That
	// counts as changed even if the writer stops short of it.
	aheadShare = 8
	// maxReads bounds how often a round takes in changes that have come during its reading.
	maxReads = 3
)

// copier copies the grains that changes would overwrite.
type copier struct {
	*state
	journal *journal
	gate    *gate
	sweeper *sweeper

	running bool
	rounds  int
	streak  run // the grains that were last copied one after another
}

func (c *copier) hasWork() bool {
	return len(c.gate.held) > 0 && c.loaded && !c.gate.isShut() && !c.tasks.Stopped()
}

func (c *copier) start() {
	if c.running || !c.hasWork() {
		return
	}
	c.running = true
	c.tasks.Go(func() {
		for c.hasWork() {
			_ = c.inTurn(func() error { // it fails only when the gate is failing all
				c.runRound(c.heldNeeds)
				return nil
			})
			c.gate.release()
		}
		c.running = false
	})
}

// heldNeeds returns the needs of the held changes. That of one which waits for an earlier change is still empty.
// Rounds take turns to begin with the oldest and with the shortest, so that neither kind starves the other.
func (c *copier) heldNeeds() (needs []*need) {
	if c.gate.isShut() {
		return nil
	}
	for _, h := range c.gate.held[:min(len(c.gate.held), maxPassed)] {
		if h.Op.Changes() && h.err == nil {
			needs = append(needs, &h.need)
		}
	}
	if c.rounds%2 == 0 {
		slices.SortStableFunc(needs, func(a, b *need) int { return cmp.Compare(a.to-a.from, b.to-b.from) })
	}
	return needs
}

// runRound brings some needs on, or fails them. It needs the turn.
func (c *copier) runRound(waiting func() []*need) {
	if err := c.journal.eraseStray(); err != nil {
		failNeeds(waiting(), err)
		return
	}
	c.rounds++
	r := round{batch: c.newBatch(), places: map[int64]int{}, parts: map[*need]run{}}
	defer r.free()
	err := c.collect(&r, waiting)
	if err == nil {
		err = c.save(&r)
	}
	if errors.Is(err, errRoomMade) {
		return
	}
	if err != nil {
		failNeeds(r.needs, err)
		return
	}
	for _, n := range r.needs {
		c.conclude(&r, n)
	}
}

func failNeeds(needs []*need, err error) {
	for _, n := range needs {
		n.err = err
	}
}

// round is a batch, and the needs that it serves.
type round struct {
	*batch
	places map[int64]int // of each grain among the items
	needs  []*need
	parts  map[*need]run // the grains of each need that it deals with
	ahead  bool          // it has copied ahead
}

func (c *copier) collect(r *round, waiting func() []*need) error {
	for range maxReads {
		for _, n := range waiting() {
			if _, taken := r.parts[n]; !taken && r.room() > 0 {
				c.take(r, n)
			}
		}
		c.copyAhead(r)
		if r.unread() == 0 {
			break
		}
		if err := r.read(); err != nil {
			return err
		}
	}
	return nil
}

// take adds as many of a need's grains as fit.
func (c *copier) take(r *round, n *need) {
	if n.zeroes {
		n.err = c.skipHole(n)
	}
	first := c.nextToCopy(n)
	if first.Len() == 0 || n.err != nil {
		return
	}
	grains := c.endangered(n)
	if first.From != c.streak.To {
		c.streak.From = first.From
	}
	grains.To = c.add(r, grains, purpose{spareZeros: n.zeroes})
	c.streak.To = grains.To
	if n.zeroes {
		c.streak.From = grains.To
	}
	r.needs = append(r.needs, n)
	r.parts[n] = grains
}

// add puts the grains that lack a copy into a round, and returns how far it has come.
func (c *copier) add(r *round, grains run, p purpose) (end int64) {
	newest := c.index.Newest().ID
	for grains.Len() > 0 {
		uncopied := c.index.FirstUncopied(grains, newest)
		for grain := uncopied.From; grain < uncopied.To; grain++ {
			if i, added := r.places[grain]; added {
				r.items[i].purpose = r.items[i].and(p)
				continue
			}
			if r.room() == 0 {
				return grain
			}
			r.places[grain] = len(r.items)
			r.items = append(r.items, item{grain: grain, tag: newest, source: grain, purpose: p})
		}
		grains.From = uncopied.To
	}
	return grains.To
}

// copyAhead never takes the last of the room, so that it costs no snapshot and fails no write. A rollback
// has been promised exactly the room that it needs.
func (c *copier) copyAhead(r *round) {
	ahead := min(c.streak.Len()/aheadShare, snapindex.SectionGrains)
	plenty := 2 * batchBytes / c.layout.Grain
	if r.unread() == 0 || r.ahead || ahead == 0 {
		return
	}
	if c.index.Rollback != 0 || min(c.freeCells(), c.freeMarkers()) < plenty {
		return
	}
	r.ahead = true
	last := c.grainsOf(0, c.index.Newest().Size).To
	c.streak.To = c.add(r, run{From: c.streak.To, To: min(c.streak.To+ahead, last)}, purpose{ahead: true})
}

// skipHole spares a long zeroing the reading of grains that it does not change.
func (c *copier) skipHole(n *need) error {
	c.nextToCopy(n)
	grains := c.endangered(n)
	if grains.Len() <= snapindex.SectionGrains {
		return nil
	}
	bytes := c.bytesOf(grains)
	length, hole, err := c.extent(bytes.Offset, min(bytes.Length, math.MaxInt32+1))
	if hole {
		n.safe += length / c.layout.Grain
	}
	return err
}

// extent asks whether the live data starts with a hole.
func (s *state) extent(off, limit int64) (length int64, hole bool, err error) {
	r := datapath.NewExtent(off, limit)
	r.Beyond = true
	if err := s.do(r); err != nil {
		return 0, false, err
	}
	length, hole = r.Extent()
	return length, hole, nil
}

// errRoomMade ends a round whose grains may no longer need a copy, or need it for another snapshot.
var errRoomMade = errors.New("a snapshot has made room")

func (c *copier) save(r *round) error {
	fits := c.skipExcess(r)
	if !fits && c.sweeper.mayMakeRoom() {
		return c.makeRoom("the snapshot space was full")
	}
	err := r.store(c.journal, (*snapindex.Records).Copied)
	if errors.Is(err, syscall.ENOSPC) && c.sweeper.mayMakeRoom() {
		return c.makeRoom("the members' disks were full")
	}
	return err
}

func (c *copier) makeRoom(why string) error {
	if err := c.sweeper.makeRoom(why); err != nil {
		return err
	}
	return errRoomMade
}

// skipExcess skips the items for which there is no room, and those that would damage a snapshot
// for no write, or for one that the operator values less.
func (c *copier) skipExcess(r *round) (fits bool) {
	cells, markers := c.freeCells(), c.freeMarkers()
	fits = true
	for i := range r.items {
		it := &r.items[i]
		left := &markers
		if it.content == hasData {
			left = &cells
		}
		switch {
		case !it.needsRecord():
		case it.content == snapindex.Lost && (it.ahead || c.layout.FailWrites):
			it.skipped = true
		case *left == 0:
			it.skipped = true
			fits = false
		default:
			*left--
		}
	}
	return fits
}

// conclude moves a need past its part of a round that is durable, or fails it if a grain was skipped.
func (c *copier) conclude(r *round, n *need) {
	part := r.parts[n]
	for _, it := range r.items {
		if it.grain < part.From || it.grain >= part.To {
			continue
		}
		if it.skipped {
			n.err = c.whySkipped(it)
			return
		}
		if it.content == snapindex.Lost {
			c.log.Error().Int64("offset", it.grain*c.layout.Grain).Int64("length", c.layout.Grain).
				Msg("a range that no member can read is overwritten; the snapshots that shared it are damaged")
		}
	}
	n.safe = part.To
}

func (c *copier) whySkipped(it item) error {
	if it.content == snapindex.Lost && c.layout.FailWrites {
		return c.errorf("no member can read the old data at offset %d, which a snapshot needs: %w", it.grain*c.layout.Grain, syscall.EIO)
	}
	return c.errorf("%w", errSpaceFull)
}

var errSpaceFull = fmt.Errorf("the snapshot space is full; enlarge it, or delete a snapshot: %w", syscall.ENOSPC)
