package snapshot

// A snapshot reads the live data where a grain has no copy. That races with the grain's first
// overwrite. The read is looked up and submitted under one lock, and the overwrite can only be
// submitted under that lock after its record has been applied. So either the read finds the
// copy, or the data path runs it first. The same goes for a cell that is freed and used again.

import (
	"errors"
	"math"
	"syscall"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/datapath"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/invariant"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/knockout"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/snapindex"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// ErrMissing means that a pool has no such snapshot.
var ErrMissing = errors.New("no such snapshot")

// Reader reads snapshots. Its methods are safe for concurrent use.
type Reader struct {
	*state
	gate *gate
}

// Submit starts a read of a snapshot. It never blocks.
func (rd *Reader) Submit(of *snapindex.Snapshot, r *datapath.Request, b *sched.Batch) {
	clear(r.Data) // for the grains of zeros
	rd.tasks.Lock()
	defer rd.gate.unlockAndTell(b)
	parts, err := rd.plan(of, r)
	if err != nil {
		rd.gate.finish(r, err)
		return
	}
	if knockout.Off(knockout.SnapshotReadKeepsOrder) {
		rd.tasks.Go(func() {
			rd.tasks.Sleep(20 * time.Millisecond)
			rd.gate.sendParts(r, parts, nil)
			rd.gate.release()
		})
		return
	}
	rd.gate.sendParts(r, parts, b)
}

func (rd *Reader) plan(of *snapindex.Snapshot, r *datapath.Request) (parts []*datapath.Request, err error) {
	defer invariant.Catch(rd.Runtime, func(f *invariant.Failure) {
		rd.tasks.OnPanic(f)
		err = f
	})
	if err := rd.check(of, r.Offset, r.Length); err != nil {
		return nil, err
	}
	return rd.reads(of, r.Data, r.Offset)
}

func (rd *Reader) check(of *snapindex.Snapshot, off, length int64) error {
	if _, err := rd.Data.Refusal(); err != nil {
		return err
	}
	if _, exists := rd.index.Find(of.ID); !exists {
		return rd.errorf("%w: %s has been deleted or dropped", ErrMissing, of.Name)
	}
	if off < 0 || length < 0 || length > of.Size-off {
		return rd.errorf("snapshot %s: %d bytes at offset %d: %w", of.Name, length, off, datapath.ErrRange)
	}
	return nil
}

// reads returns the requests that fill p, but for its grains of zeros. They must be submitted
// before the lock is released.
func (s *state) reads(of *snapindex.Snapshot, p []byte, off int64) (parts []*datapath.Request, err error) {
	end := off + int64(len(p))
	for c := range s.index.Locate(s.grainsOf(off, end), of.ID) {
		grains := s.bytesOf(c.Grains)
		from, to := max(grains.Offset, off), min(grains.End(), end)
		switch c.Place {
		case snapindex.Zeros:
		case snapindex.Lost:
			return nil, s.errorf("snapshot %s is damaged at offset %d: %w", of.Name, from, syscall.EIO)
		case snapindex.Live:
			parts = append(parts, readRequest(p[from-off:to-off], from))
		default:
			parts = append(parts, readRequest(p[from-off:to-off], s.bytesOf(c.Cells()).Offset+from-grains.Offset))
		}
	}
	return parts, nil
}

// Extent reports whether a snapshot has a hole at an offset, and for how many bytes, up to limit, that stays so.
func (rd *Reader) Extent(of *snapindex.Snapshot, off, limit int64) (length int64, hole bool, err error) {
	err = rd.tasks.Do(func() error {
		if err := rd.check(of, off, limit); err != nil {
			return err
		}
		grains := rd.grainsOf(off, off+min(limit, math.MaxInt32))
		end, changed := rd.index.Changed(grains, of.ID, snapindex.Future)
		if changed {
			end, hole = rd.zerosOrData(of.ID, run{From: grains.From, To: end})
		}
		length = min(end*rd.layout.Grain-off, limit, math.MaxInt32+1)
		if !changed {
			length, hole, err = rd.extent(off, length)
		}
		return err
	})
	return length, hole, err
}

// zerosOrData reports whether the first of some copied grains is zeros, and up to where the others are alike.
func (s *state) zerosOrData(id snapindex.ID, grains run) (end int64, zeros bool) {
	firstZeros, firstData := grains.To, grains.To
	for c := range s.index.Locate(grains, id) {
		if c.Place == snapindex.Zeros {
			firstZeros = min(firstZeros, c.Grains.From)
		} else {
			firstData = min(firstData, c.Grains.From)
		}
	}
	return max(firstZeros, firstData), firstZeros < firstData
}

// Changed reports whether the byte at an offset may differ between two snapshots, and for how many bytes,
// up to limit, that stays so. All that lies beyond the older one counts as changed. So does everything
// since a doubtful one, because a recovery changes the live data and leaves no record.
func (rd *Reader) Changed(older, newer *snapindex.Snapshot, off, limit int64) (length int64, changed bool, err error) {
	err = rd.tasks.Do(func() error {
		if err := errors.Join(rd.check(older, 0, 0), rd.check(newer, off, limit)); err != nil {
			return err
		}
		if older.ID >= newer.ID {
			return rd.errorf("snapshot %s is not older than %s", older.Name, newer.Name)
		}
		if off >= older.Size || rd.isDoubtful(older) {
			length, changed = limit, true
			return nil
		}
		to := min(off+limit, older.Size)
		var end int64
		end, changed = rd.index.Changed(rd.grainsOf(off, to), older.ID, newer.ID)
		length = min(end*rd.layout.Grain, to) - off
		return nil
	})
	return length, changed, err
}
