// Package snapshot keeps a pool's snapshots. It lies between the pool's clients and the data path,
// and copies each grain aside before its first overwrite. The copies and their index lie behind the
// pool's own data. To the members they are data too, so this package knows nothing of members.
//
// Its parts run as tasks of one [task.Group], and a task exists only while it has work. Requests
// are given to the data path under that lock, so the data path's order of overlapping requests
// is the order of the decisions made here. Each part uses only those above it:
//
//	state     what all parts read: the layout, the index and the free cells
//	journal   makes changes of the index durable, and writes its checkpoints
//	gate      lets clients' requests pass, or holds them
//	sweeper   deletes snapshots, and frees their cells
//	copier    copies the grains that held requests would overwrite
//	Reader    reads snapshots
//	Rollback  writes a snapshot back
//	Sizer     lays out the space, and grows the pool
//	Catalog   takes, lists and deletes snapshots
//	loader    reads the index when the pool first serves
//	Layer     starts and ends the rest
package snapshot

import (
	"context"
	"fmt"
	"time"

	"github.com/rs/zerolog"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/datapath"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/snapindex"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/task"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// retryPause is how long a task waits before it tries again what has failed.
const retryPause = time.Second

type run = snapindex.Run

// state is what all parts read.
type state struct {
	Config
	log   zerolog.Logger
	tasks *task.Group

	// loaded says that the layout and the index are known.
	loaded bool
	layout wire.SnapshotLayout
	index  *snapindex.State
	cells  cells
	// trouble says why the index cannot be loaded, or why a rollback does not get on.
	trouble error

	// The turn goes to its takers in order.
	turnsAsked, turnsEnded uint64
}

// inTurn runs f while no other task changes the index. Only the sweeper does without the turn.
func (s *state) inTurn(f func() error) error {
	ahead := s.turnsAsked
	s.turnsAsked++
	s.tasks.Until(func() bool { return s.turnsEnded == ahead })
	defer func() {
		s.turnsEnded++
		s.tasks.Broadcast()
	}()
	if err := s.tasks.Err(); err != nil {
		return err
	}
	return f()
}

// command runs f for a caller once the index is loaded. If ctx ends first, f goes on
// alone, so that nothing is left half done.
func (s *state) command(ctx context.Context, f func() error) error {
	return s.tasks.Do(func() error {
		if err := s.awaitLoaded(ctx); err != nil {
			return err
		}
		var result error
		done := false
		s.tasks.Go(func() {
			result = f()
			done = true
		})
		err := s.tasks.Wait(ctx, func() bool { return done })
		if done {
			return result
		}
		return err
	})
}

func (s *state) awaitLoaded(ctx context.Context) error {
	err := s.tasks.Wait(ctx, func() bool { return s.loaded })
	if err != nil && !s.loaded && s.trouble != nil {
		return s.errorf("%w: %w", s.trouble, err)
	}
	if err != nil {
		return err
	}
	return ctx.Err()
}

// do submits requests before it releases the lock, and waits for them.
func (s *state) do(requests ...*datapath.Request) (err error) {
	waiter := datapath.NewWaiter(s.Runtime, requests...)
	var b sched.Batch
	for _, r := range requests {
		s.Data.Submit(r, &b)
	}
	s.tasks.Unlocked(func() {
		s.Data.Tell(&b)
		b.Flush()
		err = waiter.Wait(context.Background())
	})
	return err
}

// readRequest and writeRequest reach anywhere. What is written is durable when it is acknowledged.
func readRequest(p []byte, off int64) *datapath.Request {
	return &datapath.Request{Op: datapath.Read, Offset: off, Length: int64(len(p)), Data: p, Beyond: true}
}

func writeRequest(p []byte, off int64) *datapath.Request {
	return &datapath.Request{Op: datapath.Write, Offset: off, Length: int64(len(p)), Data: p, Beyond: true, FUA: true}
}

// trimRequest gives back the space of a range that nothing refers to.
func trimRequest(r wire.Range) *datapath.Request {
	return &datapath.Request{Op: datapath.Trim, Offset: r.Offset, Length: r.Length, Beyond: true, Expendable: true}
}

func (s *state) flush() error { return s.do(&datapath.Request{Op: datapath.Flush}) }

// pauseForRetry reports whether there is any point in another attempt.
func (s *state) pauseForRetry() (again bool) {
	s.tasks.Sleep(retryPause)
	ended, _ := s.Data.Refusal()
	return !ended && !s.tasks.Stopped()
}

// yieldLock lets requests take the lock, between two steps of a long job.
func (s *state) yieldLock() { s.tasks.Unlocked(func() {}) }

// grainsOf returns the grains that the bytes [from, to) touch.
func (s *state) grainsOf(from, to int64) run {
	if from >= to {
		return run{}
	}
	return run{From: from / s.layout.Grain, To: divUp(to, s.layout.Grain)}
}

func (s *state) bytesOf(r run) wire.Range {
	return wire.Range{Offset: r.From * s.layout.Grain, Length: r.Len() * s.layout.Grain}
}

func (s *state) allGrains() run { return s.grainsOf(0, s.layout.PoolSize) }

// freeCells is what the budget has left.
func (s *state) freeCells() int64 { return max(s.layout.Space/s.layout.Grain-s.index.Cells, 0) }

// freeMarkers is how many more entries without cells the index can take.
func (s *state) freeMarkers() int64 { return max(markerLimit(&s.layout)-s.index.Markers, 0) }

// changed follows each change of the list of snapshots.
func (s *state) changed() {
	if s.OnChange != nil {
		s.tasks.Go(func() { s.tasks.Unlocked(s.OnChange) })
	}
}

func (s *state) errorf(format string, args ...any) error {
	return fmt.Errorf("pool %s: %w", s.Name, fmt.Errorf(format, args...))
}

func divUp(n, d int64) int64 { return (n + d - 1) / d }
