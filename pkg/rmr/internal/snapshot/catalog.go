package snapshot

import (
	"context"
	"errors"
	"fmt"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/datapath"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/knockout"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/snapindex"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// ErrExists means that a pool has a snapshot of that name.
var ErrExists = errors.New("exists already")

// Catalog takes, lists and deletes snapshots. Its methods are safe for concurrent use.
type Catalog struct {
	*state
	journal *journal
	gate    *gate
	sweeper *sweeper
	sizer   *Sizer
}

// CheckName says why a snapshot cannot have a name.
func CheckName(name string) error {
	if !wire.IsName(name) {
		return fmt.Errorf("snapshot name %.80q: %s", name, wire.NameRule)
	}
	return nil
}

func (s *state) named(name string) (snapindex.Snapshot, error) {
	if err := CheckName(name); err != nil {
		return snapindex.Snapshot{}, s.errorf("%w", err)
	}
	found, ok := s.index.Named(name)
	if !ok {
		return found, s.errorf("%w: %s", ErrMissing, name)
	}
	return found, nil
}

// Take takes a snapshot.
func (c *Catalog) Take(ctx context.Context, name string) error {
	if err := CheckName(name); err != nil {
		return c.errorf("%w", err)
	}
	return c.command(ctx, func() error {
		if err := c.checkNew(name); err != nil {
			return err
		}
		if err := c.sizer.ensureIndex(ctx); err != nil {
			return err
		}
		// This leaves little for the flush during which writes wait.
		if err := c.flush(); err != nil {
			return err
		}
		defer c.gate.release()
		return c.inTurn(func() error { return c.take(ctx, name) })
	})
}

func (c *Catalog) checkNew(name string) error {
	if _, exists := c.index.Named(name); exists {
		return c.errorf("snapshot %s %w; choose another name, or delete it first", name, ErrExists)
	}
	if len(c.index.Snapshots) == snapindex.MaxSnapshots {
		return c.errorf("it has %d snapshots, which is the most; delete one first", snapindex.MaxSnapshots)
	}
	return c.checkNoRollback()
}

// take holds changes back, until those in flight have ended, all are durable, and so is the record.
// The snapshot shares all its grains with the live data, so a change that landed later, or was lost
// later, would change it.
func (c *Catalog) take(ctx context.Context, name string) error {
	if err := errors.Join(ctx.Err(), c.checkNew(name)); err != nil {
		return err
	}
	if err := c.journal.prepare(1); err != nil {
		return err
	}
	c.gate.paused = !knockout.Off(knockout.SnapshotPausesWrites)
	defer func() { c.gate.paused = false }()
	if !knockout.Off(knockout.SnapshotDrainsWrites) {
		if err := c.do(datapath.NewBarrier()); err != nil {
			return err
		}
	}
	if !knockout.Off(knockout.SnapshotFlushes) {
		if err := c.flush(); err != nil {
			return err
		}
	}
	var records snapindex.Records
	records.Take(snapindex.Snapshot{ID: c.index.Last + 1, Name: name, Created: c.Runtime.Now(), Size: c.layout.PoolSize, Epoch: c.Data.Epoch()})
	if err := c.journal.commit(records); err != nil {
		return err
	}
	c.changed()
	return nil
}

// Delete returns when the snapshot is gone, and its space has been given back.
func (c *Catalog) Delete(ctx context.Context, name string) error {
	return c.command(ctx, func() error {
		err := c.inTurn(func() error {
			doomed, err := c.named(name)
			if err != nil {
				return err
			}
			if doomed.ID == c.index.Rollback {
				return c.checkNoRollback()
			}
			return c.sweeper.remove(doomed.ID, nil)
		})
		c.gate.release()
		if err != nil {
			return err
		}
		c.sweeper.await()
		return nil
	})
}

// Listed is a snapshot, and how it stands.
type Listed struct {
	snapindex.Snapshot
	Used int64 // bytes
	// Damaged says that a grain is lost, and Doubtful that the pool has since been recovered from an incomplete copy.
	Damaged, Doubtful bool
}

func (s *state) isDoubtful(snapshot *snapindex.Snapshot) bool {
	return snapshot.Epoch < s.layout.DoubtfulBefore
}

// List returns the snapshots, oldest first.
func (c *Catalog) List(ctx context.Context) (list []Listed, err error) {
	err = c.tasks.Do(func() error {
		if err := c.awaitLoaded(ctx); err != nil {
			return err
		}
		cells := c.index.CellsByOwner()
		for i, s := range c.index.Snapshots {
			list = append(list, Listed{s, cells[i] * c.layout.Grain, c.index.IsDamaged(s.ID), c.isDoubtful(&s)})
		}
		return nil
	})
	return list, err
}

// Find returns the snapshot of a name.
func (c *Catalog) Find(ctx context.Context, name string) (found snapindex.Snapshot, err error) {
	err = c.tasks.Do(func() error {
		if err := c.awaitLoaded(ctx); err != nil {
			return err
		}
		found, err = c.named(name)
		return err
	})
	return found, err
}

// Summary is how the snapshots stand.
type Summary struct {
	// Known is false until the index is loaded, and for a pool that has none.
	Known bool
	Count int
	Used  int64 // bytes
	// Fullness is the share of the budget, or of the index if that is fuller, that is used.
	Fullness float64
	Ledger   snapindex.Ledger
	// RollingBackTo is the name of a snapshot.
	RollingBackTo string
	// Trouble keeps all requests waiting.
	Trouble error
}

// Summary asks nobody.
func (c *Catalog) Summary() (s Summary) {
	c.tasks.Lock()
	defer c.tasks.Unlock()
	s.Trouble = c.trouble
	if !c.loaded || !c.hasIndex() {
		return s
	}
	target, _ := c.index.Find(c.index.Rollback)
	s.Known = true
	s.Count = len(c.index.Snapshots)
	s.Used = c.index.Cells * c.layout.Grain
	ofBudget := float64(s.Used) / float64(max(c.layout.Space, 1))
	ofIndex := float64(c.index.Markers) / float64(max(markerLimit(&c.layout), 1))
	s.Fullness = max(ofBudget, ofIndex)
	s.Ledger = c.index.Ledger
	s.RollingBackTo = target.Name
	return s
}
