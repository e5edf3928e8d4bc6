package copier

// Nothing on a target says which snapshot it holds, and reading all of it would cost as much
// as a full copy. So it is compared with the older snapshot in samples, which are taken where
// each likely mistake would show:
//
//	the target holds                 and so differs
//	an earlier or a later snapshot   in what has changed between that and ours
//	nothing, or a part of a copy     where the older snapshot has data, most surely at its end
//	another disk                     there too, and where the target has data
//	a snapshot between the two       in what is about to be overwritten
//
// A sector that is about to be overwritten may also be as in the newer snapshot, since an
// earlier run may have been interrupted.

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
)

const (
	sectorSize = 512
	// sampleSize is the unit in which pools track changes. A smaller sample could miss the part that was written.
	sampleSize = 16 << 10
	// The samples come to one part in sampleShare of the changes, within these bounds for each kind.
	sampleShare = 16
	minSamples  = 6
	maxSamples  = 256
	// maxSearch bounds the search for data, if all the samples are zeros.
	maxSearch = 64 << 20
)

// ErrWrongBase means that a target does not hold the disk that the changes build on.
var ErrWrongBase = errors.New("the target does not hold the older snapshot")

// Increment is the difference between two states of a disk.
type Increment struct {
	Older, Newer Source
	// Changed marks all that may differ, and all beyond the end of Older.
	Changed Map
	// Nearby mark what has changed just before Older and just after Newer.
	Nearby []Map
}

// baseCheck is one comparison of a target with the older disk.
type baseCheck struct {
	Increment
	target   Source
	all      span // the older disk
	compared int64
	sawData  bool // in a sample that will not be overwritten
}

// checkBase returns how many bytes it has compared.
func checkBase(ctx context.Context, target Source, inc Increment, changedBytes int64, cfg Config) (compared int64, err error) {
	c := &baseCheck{Increment: inc, target: target, all: span{0, inc.Older.Size()}}
	samples, err := c.choose(ctx, changedBytes)
	if err != nil {
		return 0, err
	}
	for _, s := range samples {
		if err := c.compare(ctx, s); err != nil {
			return 0, err
		}
	}
	if cfg.CompareAll {
		err = c.compareAll(ctx, cfg)
	} else {
		err = c.searchForData(ctx)
	}
	return c.compared, err
}

// compareAll leaves out only the holes that both disks have.
func (c *baseCheck) compareAll(ctx context.Context, cfg Config) error {
	olderData := dataOf(c.Older)
	return olderData.each(ctx, c.all, func(s span, isData bool) error {
		wanted := dataOf(c.target)
		if isData {
			wanted = everything
		}
		err := wanted.eachPiece(ctx, s, func(piece span) error {
			cfg.report(piece.from, c.all.to)
			return c.compare(ctx, piece)
		})
		if err != nil {
			return err
		}
		cfg.report(s.to, c.all.to)
		return nil
	})
}

// choose returns the samples in order.
func (c *baseCheck) choose(ctx context.Context, changedBytes int64) ([]span, error) {
	changes := []Map{c.Changed}
	for _, nearby := range c.Nearby {
		changes = append(changes, nearby.without(c.Changed))
	}
	disks := []Source{c.Older, c.target}
	kinds := int64(len(changes) + len(disks))
	each := min(max(changedBytes/sampleShare/sampleSize/kinds, minSamples), maxSamples)

	starts := []int64{0} // for a partition table or a superblock
	for _, m := range changes {
		more, err := m.spreadOverMarks(ctx, c.all, each)
		if err != nil {
			return nil, err
		}
		starts = append(starts, more...)
	}
	for _, disk := range disks {
		more, err := dataOf(disk).without(c.Changed).spreadOverDisk(ctx, c.all, each)
		if err != nil {
			return nil, err
		}
		starts = append(starts, more...)
	}

	// A copy goes in order, so one that was cut short lacks its end.
	for _, m := range append(changes, dataOf(c.Older).without(c.Changed)) {
		last, found, err := m.lastMarked(ctx, c.all)
		if err != nil {
			return nil, err
		}
		if found {
			starts = append(starts, last)
		}
	}

	var samples []span
	slices.Sort(starts)
	for _, start := range starts {
		samples = append(samples, c.sampleAt(start))
	}
	return slices.Compact(samples), nil
}

func (c *baseCheck) sampleAt(off int64) span {
	off -= off % sampleSize
	return span{off, min(off+sampleSize, c.all.to)}
}

// spreadOverMarks returns about n offsets, with equally many marked bytes between them. It reads the whole map.
func (m Map) spreadOverMarks(ctx context.Context, all span, n int64) (offsets []int64, err error) {
	total, err := m.count(ctx, all)
	if err != nil {
		return nil, err
	}
	step := max(total/n, blockSize)
	ahead := min(step, total) / 2 // the marked bytes before the next offset
	err = m.eachMarked(ctx, all, func(s span) error {
		for ; ahead < s.length(); ahead += step {
			offsets = append(offsets, s.from+ahead)
		}
		ahead -= s.length()
		return nil
	})
	return offsets, err
}

// spreadOverDisk returns the first marked offset in each of n parts of the disk. It suits a map of holes,
// which is too slow to read whole.
func (m Map) spreadOverDisk(ctx context.Context, all span, n int64) (offsets []int64, err error) {
	step := (all.length()/n/sampleSize + 1) * sampleSize
	for from := all.from; from < all.to; from += step {
		s, found, err := m.firstMarked(ctx, span{from, min(from+step, all.to)})
		if err != nil {
			return nil, err
		}
		if found {
			offsets = append(offsets, s.from)
		}
	}
	return offsets, nil
}

// searchForData goes on until some data has matched, since equal zeros do not tell the
// target from an empty one. A pool on raw devices has no holes that would show where its data is.
func (c *baseCheck) searchForData(ctx context.Context) error {
	limit := c.compared + maxSearch
	finished := func() bool { return c.sawData || c.compared >= limit }
	if finished() {
		return nil
	}
	return dataOf(c.Older).without(c.Changed).eachPiece(ctx, c.all, func(piece span) error {
		if err := c.compare(ctx, piece); err != nil {
			return err
		}
		if finished() {
			return errEnough
		}
		return nil
	})
}

func (c *baseCheck) compare(ctx context.Context, sample span) error {
	return c.Changed.each(ctx, sample, func(s span, changed bool) error {
		c.compared += s.length()
		held, older := make([]byte, s.length()), make([]byte, s.length())
		if err := readFull(c.target, "target", held, s.from); err != nil {
			return err
		}
		if err := readFull(c.Older, "older snapshot", older, s.from); err != nil {
			return err
		}
		alternative := older
		if changed && !bytes.Equal(held, older) {
			alternative = make([]byte, s.length())
			if err := readFull(c.Newer, "source", alternative, s.from); err != nil {
				return err
			}
		}
		if at, found := firstMismatch(held, older, alternative); found {
			return fmt.Errorf("%w: it differs at offset %d", ErrWrongBase, s.from+int64(at))
		}
		n, zeros := firstRun(held)
		allZeros := zeros && n == len(held)
		if !changed && !allZeros {
			c.sawData = true
		}
		return nil
	})
}

// firstMismatch finds a sector of held that is as in neither a nor b.
func firstMismatch(held, a, b []byte) (at int, found bool) {
	for from := 0; from < len(held); from += sectorSize {
		to := min(from+sectorSize, len(held))
		if !bytes.Equal(held[from:to], a[from:to]) && !bytes.Equal(held[from:to], b[from:to]) {
			return from, true
		}
	}
	return 0, false
}
