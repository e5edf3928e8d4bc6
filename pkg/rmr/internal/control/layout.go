package control

import (
	"context"
	"fmt"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/invariant"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/survey"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// Layout is the controller as the snapshots see it: it keeps their layout in the view, and makes
// the stores large enough for it. It never looks at what that space holds.
type Layout struct {
	commands
	settings *Settings
	panicked func(*invariant.Failure)
}

// AwaitLayout returns the layout once the pool has served.
func (l *Layout) AwaitLayout(ctx context.Context) (layout wire.SnapshotLayout, err error) {
	err = l.Tasks.Do(func() error {
		err := l.await(ctx, func() bool { return l.served })
		layout = l.view.Snapshots
		return err
	})
	return layout, err
}

// Room says how large the stores can become. It fails if a member cannot keep snapshots.
func (l *Layout) Room(ctx context.Context) (room wire.SnapshotRoom, err error) {
	err = l.whenSteady(ctx, func() error {
		if _, err := l.checkReleases("snapshots"); err != nil {
			return l.Errorf("%w", err)
		}
		room = wire.SnapshotRoom{
			View: l.view, Shape: l.shape, Largest: wire.MaxChunks * int64(l.shape.ChunkSize), Why: "that is the most for its chunk size",
		}
		silent := room.View.Data()
		err := l.askInReach(silent, func(id int) error {
			var answer wire.Room
			err := l.Calls.Ask(l.Roster.Target(&room.View, id), survey.Question{
				Op: wire.OpRoom, Body: &wire.RoomQuery{Name: l.Name, ChunkSize: l.shape.ChunkSize}, Answer: &answer,
			})
			if err != nil {
				return nil //nolint:nilerr // it stays among the silent ones
			}
			silent &^= wire.One(id)
			if largest := max(answer.MaxSize, room.View.Size); answer.Fixed && largest < room.Largest {
				room.Largest = largest
				room.Why = fmt.Sprintf("the device of %s has no more room; enlarge it", l.Roster.Name(&room.View, id))
			}
			return nil
		})
		if silent != 0 {
			room.Silent = l.Roster.Name(&room.View, silent.First())
		}
		return err
	})
	return room, err
}

// Enlarge grows the stores and the view.
func (l *Layout) Enlarge(ctx context.Context, size int64) error { return l.settings.Grow(ctx, size) }

// EditLayout commits a changed layout. The first has the view's size as the pool's.
func (l *Layout) EditLayout(change func(*wire.SnapshotLayout)) (committed wire.SnapshotLayout, err error) {
	err = l.setWithNeed(context.Background(), "snapshots", func(v wire.View) (wire.View, error) {
		committed = v.Snapshots
		committed.PoolSize = v.PoolSize()
		change(&committed)
		v.SetSnapshots(committed)
		return v, nil
	})
	return committed, err
}

// IsStalled reports whether the pool has never served, has ended, or lacks members.
func (l *Layout) IsStalled() bool {
	l.Tasks.Lock()
	defer l.Tasks.Unlock()
	return !l.served || l.Tasks.Stopped() || !l.serving && l.outage.blocked
}

// Fail ends the pool for a bug in the layer above.
func (l *Layout) Fail(f *invariant.Failure) {
	l.Tasks.Lock()
	defer l.Tasks.Unlock()
	l.panicked(f)
}
