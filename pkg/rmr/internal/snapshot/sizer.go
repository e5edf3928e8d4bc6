package snapshot

// Every change of the layout takes the same steps, and leaves out those that it does not need:
//
//  1. A view says that the pool keeps snapshots, and fixes the pool's own size.
//  2. The members' stores grow.
//  3. The index is written at its new place, and a view names that place and the budget.
//  4. The cells that lie where the pool is to grow are moved, and that range is zeroed.
//  5. A view gives the pool its new size.
//
// After a crash the last view describes a whole layout, and the command can be run again.

import (
	"cmp"
	"context"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/datapath"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/knockout"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/snapindex"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// Sizer lays out the snapshots' space, and grows the pool. Its exported methods are safe for concurrent use.
type Sizer struct {
	*state
	journal *journal
	sweeper *sweeper

	busy bool
}

// goal is a change of the layout. Zero values keep what is.
type goal struct {
	poolSize  int64
	space     int64
	autoSpace bool
}

// Grow enlarges the pool.
func (z *Sizer) Grow(ctx context.Context, size int64) error {
	return z.command(ctx, func() error {
		return z.alone(func() (err error) {
			if z.layout.PoolSize != 0 {
				return z.reshape(ctx, goal{poolSize: size})
			}
			z.tasks.Unlocked(func() { err = z.Pool.Enlarge(ctx, size) })
			return err
		})
	})
}

// SetSpace sets the budget, or with 0 has it follow the pool's size.
func (z *Sizer) SetSpace(ctx context.Context, space int64) error {
	return z.command(ctx, func() error {
		return z.alone(func() error { return z.reshape(ctx, goal{space: space, autoSpace: space == 0}) })
	})
}

// SetFailWrites sets the policy. It works while the index cannot be loaded, since that may be waiting for it.
func (z *Sizer) SetFailWrites(ctx context.Context, failWrites bool) error {
	set := func() error {
		return z.inTurn(func() error { return z.edit(func(l *wire.SnapshotLayout) { l.FailWrites = failWrites }) })
	}
	stuck := false
	err := z.tasks.Do(func() error {
		err := z.tasks.Wait(ctx, func() bool { return z.loaded || z.trouble != nil })
		stuck = err == nil && !z.loaded
		if stuck {
			return set()
		}
		return err
	})
	if stuck || err != nil {
		return err
	}
	return z.command(ctx, func() error {
		if z.layout.FailWrites == failWrites {
			return nil
		}
		if err := z.ensureIndex(ctx); err != nil {
			return err
		}
		return set()
	})
}

func (z *Sizer) ensureIndex(ctx context.Context) error {
	if z.hasIndex() {
		return nil
	}
	return z.alone(func() error {
		if z.hasIndex() {
			return nil
		}
		return z.reshape(ctx, goal{})
	})
}

func (s *state) hasIndex() bool { return s.layout.Index != wire.Range{} }

// alone runs one change of the layout at a time.
func (z *Sizer) alone(f func() error) error {
	if err := z.tasks.Wait(context.Background(), func() bool { return !z.busy }); err != nil {
		return err
	}
	z.busy = true
	defer func() { z.busy = false }()
	return f()
}

// edit commits a view with a changed layout. It cannot be cancelled: until it is over, nobody
// knows which layout the next gateway would find.
func (z *Sizer) edit(change func(*wire.SnapshotLayout)) (err error) {
	var committed wire.SnapshotLayout
	z.tasks.Unlocked(func() { committed, err = z.Pool.EditLayout(change) })
	if err != nil {
		return err
	}
	z.layout = committed
	return nil
}

func (z *Sizer) reshape(ctx context.Context, g goal) (err error) {
	var room wire.SnapshotRoom
	z.tasks.Unlocked(func() { room, err = z.Pool.Room(ctx) })
	if err != nil {
		return err
	}
	z.sweeper.await()
	next, err := z.plan(g, &room)
	if err != nil {
		return err
	}
	if z.layout.PoolSize == 0 {
		if err := z.edit(func(l *wire.SnapshotLayout) { l.Grain = next.Grain }); err != nil {
			return err
		}
		return z.reshape(ctx, g) // in case a growth that was given up has come through after all
	}
	if next.Index.End() > room.View.Size {
		z.tasks.Unlocked(func() { err = z.Pool.Enlarge(ctx, next.Index.End()) })
		if err != nil {
			return err
		}
	}
	defer func() { z.cells.floor = cellArea(&z.layout).From }()
	if err := z.inTurn(func() error { return z.setIndexAndSpace(&next) }); err != nil {
		return err
	}
	if next.PoolSize == z.layout.PoolSize {
		return nil
	}
	return z.growInto(ctx, next.PoolSize, room.View.Size)
}

// plan returns the layout that meets a goal, or why there is none.
func (z *Sizer) plan(g goal, room *wire.SnapshotRoom) (wire.SnapshotLayout, error) {
	l := z.layout
	l.Grain = cmp.Or(l.Grain, min(usualGrain, int64(room.Shape.ChunkSize)))
	l.AutoSpace = g.autoSpace || g.space == 0 && (l.AutoSpace || l.Space == 0)
	shape := room.Shape
	shape.Size = cmp.Or(g.poolSize, room.View.PoolSize())
	if err := shape.Check(); err != nil {
		return l, z.errorf("%w", err)
	}
	if shape.Size < room.View.PoolSize() {
		return l, z.errorf("it has %d bytes, and cannot shrink to %d", room.View.PoolSize(), shape.Size)
	}

	wanted := cmp.Or(g.space, l.Space)
	least := wanted
	if l.AutoSpace {
		least = max(z.index.Cells, 1) * l.Grain
		if g.poolSize != 0 && len(z.index.Snapshots) > 0 {
			least = l.Space // or a growth would cost snapshots soon afterwards
		}
		wanted = max(shape.Size/defaultShare, least)
	}
	space := largestSpace(l, shape.Size, wanted, room.Largest)
	if space < least {
		return l, z.errorf("a pool of %d bytes leaves room for %d bytes of snapshots, and they need %d: %s", shape.Size, space, least, room.Why)
	}
	next := laidOut(l, shape.Size, space)
	// Stores never shrink, so a member whose device is too small could never return.
	if l.AutoSpace && room.Silent != "" && next.Index.End() > room.View.Size {
		return l, z.errorf("its stores must grow for snapshots, and %s does not say whether it has room; "+
			"bring it back, or set the snapshot space yourself", room.Silent)
	}
	return next, z.checkBudget(&next)
}

func (z *Sizer) checkBudget(l *wire.SnapshotLayout) error {
	if used := z.index.Cells * l.Grain; used > l.Space {
		return z.errorf("its snapshots use %d bytes, which is more than %d; delete some first", used, l.Space)
	}
	if z.index.Markers > markerLimit(l) {
		return z.errorf("the index of its snapshots is too full for that; delete some first")
	}
	return nil
}

// setIndexAndSpace is step 3. From then on no cell is taken where the pool is to grow.
func (z *Sizer) setIndexAndSpace(next *wire.SnapshotLayout) error {
	if err := z.checkBudget(next); err != nil {
		return err
	}
	// A block that counts on disk alone could name more cells than the new budget has.
	if err := z.journal.eraseStray(); err != nil {
		return err
	}
	old := z.layout
	file := z.journal.file
	if next.Index != old.Index {
		var err error
		file, err = z.journal.startOver(next.Index)
		if err != nil {
			return err
		}
	}
	err := z.edit(func(l *wire.SnapshotLayout) {
		l.Index = next.Index
		l.Space = next.Space
		l.AutoSpace = next.AutoSpace
	})
	if err != nil {
		return err
	}
	z.journal.adopt(file)
	z.cells.floor = cellArea(next).From
	if next.Index != old.Index {
		oldIndex := z.grainsOf(old.Index.Offset, old.Index.End())
		z.cells.release(oldIndex)
		z.cells.free.Add(run{From: max(oldIndex.To, cellArea(&old).From), To: cellArea(next).To})
		z.sweeper.start()
	}
	return nil
}

// growInto is steps 4 and 5. What lies beyond the stores' old size is zeros already.
func (z *Sizer) growInto(ctx context.Context, size, oldStoreSize int64) error {
	rest := z.allGrains()
	if knockout.Off(knockout.GrowthMovesCells) {
		rest = run{}
	}
	for rest.Len() > 0 {
		err := z.inTurn(func() (err error) {
			rest.From, err = z.moveSome(rest)
			return err
		})
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		z.yieldLock()
	}
	from := z.layout.PoolSize
	to := min(z.cells.floor*z.layout.Grain, oldStoreSize)
	if err := z.zeroDurably(from, to); err != nil {
		return err
	}
	return z.inTurn(func() error { return z.edit(func(l *wire.SnapshotLayout) { l.PoolSize = size }) })
}

func (z *Sizer) zeroDurably(from, to int64) error {
	if knockout.Off(knockout.GrowthZeroes) {
		return nil
	}
	zero := &datapath.Request{Op: datapath.Zero, Offset: from, Length: to - from, Beyond: true, FUA: true}
	return z.do(weakened(zero, knockout.GrowthIsDurable))
}

// moveSome moves a batch of the cells that lie below the floor, and returns the grain at which to go on.
func (z *Sizer) moveSome(rest run) (next int64, err error) {
	// No record that may count can refer to a cell which is about to be zeroed, and no cell may be freed while it moves.
	if err := z.journal.eraseStray(); err != nil {
		return 0, err
	}
	z.sweeper.await()
	b := z.newBatch()
	defer b.free()
	copies, next := z.index.Below(rest, z.cells.floor, b.room()-snapindex.SectionGrains)
	for _, c := range copies {
		for i := range c.Grains.Len() {
			b.items = append(b.items, item{grain: c.Grains.From + i, tag: c.Tag, source: c.Cells().From + i})
		}
	}
	if err := b.read(); err != nil {
		return 0, err
	}
	for i, it := range b.items {
		if it.content == snapindex.Lost {
			return 0, z.errorf("cannot grow: no member can read a snapshot's copy of offset %d, which is in the way; "+
				"delete the snapshots that have it", it.grain*z.layout.Grain)
		}
		b.items[i].content = hasData
	}
	if err := b.store(z.journal, (*snapindex.Records).Moved); err != nil {
		return 0, err
	}
	for _, c := range copies {
		z.cells.release(c.Cells())
	}
	return next, nil
}
