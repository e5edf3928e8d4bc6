package snapshot

import (
	"context"
	"slices"
	"time"

	"github.com/rs/zerolog"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/datapath"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/invariant"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/snapindex"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/task"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// Pool is what the layer needs of whoever holds the pool. All but Fail may wait, and fail once the pool has ended.
type Pool interface {
	// AwaitLayout returns the layout once the pool has served.
	AwaitLayout(context.Context) (wire.SnapshotLayout, error)
	// Room says how large the stores can become. It fails if a member cannot keep snapshots.
	Room(context.Context) (wire.SnapshotRoom, error)
	// Enlarge grows the stores and the view, and with them the pool if it has no layout.
	Enlarge(ctx context.Context, size int64) error
	// EditLayout commits a changed layout. The first has the view's size as the pool's.
	EditLayout(change func(*wire.SnapshotLayout)) (wire.SnapshotLayout, error)
	// IsStalled reports whether requests are waiting for members that are not there.
	IsStalled() bool
	// Fail ends the pool.
	Fail(*invariant.Failure)
}

// Config describes a layer.
type Config struct {
	Name    string // of the pool
	Runtime sched.Runtime
	Log     zerolog.Logger
	Data    *datapath.Path
	Pool    Pool
	// OnChange, if set, is called after the list of snapshots has changed.
	OnChange func()
}

// Layer keeps the snapshots of one pool. Its methods are safe for concurrent use.
type Layer struct {
	Catalog  *Catalog
	Reader   *Reader
	Rollback *Rollback
	Sizer    *Sizer

	state *state
	gate  *gate
}

// Start returns a layer that holds all requests until the pool has served, and its index is loaded.
func Start(cfg Config) *Layer {
	s := &state{Config: cfg, log: cfg.Log.With().Str("pool", cfg.Name).Logger(), tasks: task.NewGroup(cfg.Runtime), index: snapindex.NewState()}
	journal := &journal{state: s}
	gate := &gate{state: s, journal: journal}
	sweeper := &sweeper{state: s, journal: journal}
	copier := &copier{state: s, journal: journal, gate: gate, sweeper: sweeper}
	gate.onHold = copier.start
	rollback := &Rollback{state: s, journal: journal, gate: gate, copier: copier}
	sizer := &Sizer{state: s, journal: journal, sweeper: sweeper}
	loader := &loader{state: s, journal: journal, gate: gate, sweeper: sweeper, rollback: rollback}

	s.tasks.Lock()
	defer s.tasks.Unlock()
	s.tasks.OnPanic = func(f *invariant.Failure) {
		s.tasks.Stop(s.errorf("%w", f))
		s.Pool.Fail(f)
	}
	s.tasks.Go(loader.run)
	return &Layer{
		Catalog: &Catalog{state: s, journal: journal, gate: gate, sweeper: sweeper, sizer: sizer},
		Reader:  &Reader{state: s, gate: gate}, Rollback: rollback, Sizer: sizer,
		state: s, gate: gate,
	}
}

// Submit starts a client's request. It never blocks. What it sends leaves when b is flushed, or at once if b is nil.
func (l *Layer) Submit(r *datapath.Request, b *sched.Batch) {
	l.state.tasks.Lock()
	defer l.gate.unlockAndTell(b)
	defer invariant.Catch(l.state.Runtime, func(f *invariant.Failure) {
		l.state.tasks.OnPanic(f)
		if !slices.ContainsFunc(l.gate.held, func(h *held) bool { return h.Request == r }) {
			l.gate.finish(r, f)
		}
	})
	l.gate.submit(r, b)
}

// Wait returns when the index is loaded, or why it never will be.
func (l *Layer) Wait(ctx context.Context) error {
	return l.state.tasks.Do(func() error {
		if l.state.loaded {
			return nil
		}
		return l.state.awaitLoaded(ctx)
	})
}

// Drain holds no more requests, and gives those that it has up to patience to pass. New ones that
// would have to wait fail with closed.
func (l *Layer) Drain(closed error, patience time.Duration) {
	s := l.state
	s.tasks.Lock()
	defer s.tasks.Unlock()
	l.gate.closing = closed
	deadline := s.Runtime.Now().Add(patience)
	empty := func() bool { return len(l.gate.held) == 0 }
	for !empty() && s.trouble == nil && s.index.Rollback == 0 && s.Runtime.Now().Before(deadline) {
		var stalled bool
		s.tasks.Unlocked(func() { stalled = s.Pool.IsStalled() })
		if stalled {
			return
		}
		s.tasks.Within(expiryPeriod, empty)
	}
}

// Close follows the end of the pool. It fails the requests that are left, and waits for all tasks.
func (l *Layer) Close() {
	s := l.state
	s.tasks.Lock()
	defer s.tasks.Unlock()
	_, ended := s.Data.Refusal()
	s.tasks.Stop(ended)
	l.gate.failAll(ended)
	s.tasks.Join()
}
