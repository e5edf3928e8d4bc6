package node

import (
	"errors"
	"fmt"
	"slices"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/store"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/sums"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// growth makes a store larger. The pool follows with a view.
type growth struct {
	mon       *monitor
	meta      *metadata
	data      *checkedData
	unsure    *unsure
	admission *admission
	durable   *durability
	intent    *intent
	disk      Disk
}

func (g *growth) serve(view wire.ViewID, req *wire.Grow) error {
	if err := g.admission.admit(view); err != nil {
		return err
	}
	if req.Check {
		return g.makeRoom(req.Size)
	}
	return g.grow(req.Size)
}

func (g *growth) makeRoom(size int64) error {
	shape := g.meta.shape
	shape.Size = size
	if err := shape.Check(); err != nil {
		return err
	}
	need := g.meta.store.GrowDiskSize(size)
	return g.mon.unlocked(func() error {
		if err := g.disk.Grow(need); err != nil {
			cause := fmt.Errorf("the store needs a disk of %d bytes: %w", need, err)
			return withLargestSize(cause, g.disk, size, g.meta.store.LargestGrowth)
		}
		return nil
	})
}

// grow makes the store at least as large as size.
func (g *growth) grow(size int64) error {
	if size <= g.meta.shape.Size {
		return nil
	}
	if err := g.makeRoom(size); err != nil {
		return err
	}
	defer g.mon.runUnlocked(g.endMove) // in case the commit did not come so far
	if err := g.sumTail(); err != nil {
		return err
	}
	if err := g.copySums(size); err != nil {
		return err
	}
	if err := g.durable.awaitCommits(); err != nil {
		return err
	}
	hooks := store.GrowHooks{Sync: g.flushWithinCommit, Moved: g.endMove}
	err := g.durable.write(g.meta.store.PrepareGrow(size, g.meta.encodeState(), g.meta.count, hooks))
	if errors.Is(err, store.ErrNoRoom) {
		return err
	}
	if err != nil {
		return g.durable.fail("grow", err)
	}
	g.meta.store.FinishChange()
	g.unsure.grow(g.meta.own().Len())
	g.meta.shape.Size = size
	g.intent.load()
	return nil
}

// sumTail durably sums the blocks behind the data that share the table's last page. An upgrade
// leaves them without checksums, and growing makes them zeros.
func (g *growth) sumTail() error {
	end := sums.SpanOf(0, g.meta.shape.Size).To
	if g.data.table.Load() == nil || end%store.PageEntries == 0 {
		return nil
	}
	tail := sums.Span{From: end, To: end + store.PageEntries}.FirstPage()
	changed := false
	err := g.mon.unlocked(func() error {
		return g.data.withLocked(tail, func(b *blocks) error {
			ofZeros := make([]store.SumEntry, tail.Len())
			changed = !slices.Equal(b.entries, ofZeros)
			return b.record(ofZeros)
		})
	})
	if err != nil || !changed {
		return err
	}
	return g.durable.saveSumsAndFlush(noSpan)
}

// copySums durably copies the table of checksums to where it lies after growing. That comes
// before the commit, which would keep writes from setting their intent for as long.
func (g *growth) copySums(size int64) error {
	t := g.data.table.Load()
	next := g.meta.store.SumPlaceAfterGrow(size)
	if t == nil || next == g.meta.store.SumPlace() {
		return nil
	}
	if err := g.mon.unlocked(func() error { return g.data.tableError(t.CopyTo(next)) }); err != nil {
		return err
	}
	g.durable.noteWritten()
	return g.durable.flush()
}

// endMove is called without the lock.
func (g *growth) endMove() {
	if t := g.data.table.Load(); t != nil {
		t.EndMove(g.meta.store.SumPlace())
	}
}

// flushWithinCommit is called by the commit that grows the store, without the lock.
// A failed flush is recorded by a commit, which would wait for this one. So the
// flush runs beside it, and this one gives up as soon as the flush has failed.
func (g *growth) flushWithinCommit() error {
	g.mon.Lock()
	defer g.mon.Unlock()
	g.durable.noteWritten()
	done := false
	g.mon.spawn(func() {
		_ = g.durable.flush() // a failure shows in the member's standing
		done = true
		g.mon.Broadcast()
	})
	g.mon.Until(func() bool { return done || g.admission.failure != nil })
	return g.admission.failure
}
