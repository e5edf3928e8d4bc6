package controller

import (
	"context"
	"fmt"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rmr-nbd/rmr/internal/control"
	"github.com/rmr-nbd/rmr/internal/csi"
	"github.com/rmr-nbd/rmr/internal/gateway"
)

// maxCreations leaves room in the controller's gateway for the other calls. A creation holds one pool at a time.
const maxCreations = gateway.MaxPools / 2

// creations makes volumes in the background, since a copy can take far longer than a
// caller waits. A repeated call joins the creation that is under way.
type creations struct {
	log    zerolog.Logger
	life   context.Context
	cancel context.CancelFunc
	tasks  sync.WaitGroup

	mu      sync.Mutex
	running map[string]*creation // by the name of the new pool
}

// creation has its outcome once done is closed.
type creation struct {
	source  source
	percent atomic.Int64 // of the copy

	done chan struct{}
	made volume
	err  error
}

type maker func(context.Context, control.Progress) (volume, error)

func newCreations(log zerolog.Logger) *creations {
	life, cancel := context.WithCancel(context.Background())
	return &creations{log: log, life: life, cancel: cancel, running: map[string]*creation{}}
}

// await starts f unless a volume of that name is being made, and waits for nearly as long as its caller does.
// The rest of the time is for the answer, which Kubernetes shows as an event of the claim.
func (cs *creations) await(ctx context.Context, o order, f maker) (volume, error) {
	c, err := cs.joinOrStart(o, f)
	if err != nil {
		return volume{}, err
	}
	if deadline, isSet := ctx.Deadline(); isSet {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Until(deadline)/10*9)
		defer cancel()
	}
	select {
	case <-c.done:
		return c.made, c.err
	case <-ctx.Done():
	}
	if c.source.isEmpty() {
		return volume{}, status.Errorf(codes.Aborted, "volume %s is still being made; ask again", o.pool)
	}
	return volume{}, status.Errorf(codes.Aborted, "volume %s is still being copied from %s, and %d%% is done; ask again", o.pool, c.source, c.percent.Load())
}

func (cs *creations) joinOrStart(o order, f maker) (*creation, error) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if c := cs.running[o.pool]; c != nil {
		return c, nil
	}
	if len(cs.running) >= maxCreations {
		return nil, status.Errorf(codes.Aborted, "%d volumes are being made already; ask again for %s", maxCreations, o.pool)
	}
	c := &creation{source: o.source, done: make(chan struct{})}
	cs.running[o.pool] = c
	cs.tasks.Go(func() { cs.run(o.pool, c, f) })
	return c, nil
}

func (cs *creations) run(pool string, c *creation, f maker) {
	defer close(c.done)
	defer cs.delist(pool)
	progress := func(done, total int64) { c.percent.Store(100 * done / max(total, 1)) }
	c.err = survivingPanic(cs.log, func() (err error) {
		c.made, err = f(cs.life, progress)
		return err
	})
	if c.err != nil { // Its caller may have left.
		cs.log.Warn().Str("pool", pool).Str("error", status.Convert(c.err).Message()).Msg("cannot make a volume")
	}
}

func (cs *creations) delist(pool string) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	delete(cs.running, pool)
}

// checkUnread fails with the code FailedPrecondition while a volume is being copied from a source.
func (cs *creations) checkUnread(s source) error {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	for pool, c := range cs.running {
		if c.source == s {
			return status.Errorf(codes.FailedPrecondition, "%s is being copied to volume %s; try again when that is done", s, pool)
		}
	}
	return nil
}

// readsFrom reports whether a volume or one of its snapshots is being copied.
func (cs *creations) readsFrom(v csi.VolumeID) bool {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	for _, c := range cs.running {
		if c.source.volume == v {
			return true
		}
	}
	return false
}

// stop cancels the creations, and waits for them.
func (cs *creations) stop() {
	cs.cancel()
	cs.tasks.Wait()
}

// survivingPanic turns a panic in the background into an error, as the server does for a call.
func survivingPanic(log zerolog.Logger, f func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			log.Error().Str("stack", string(debug.Stack())).Msgf("a task has panicked: %v", cause)
			err = unavailable(fmt.Errorf("the driver has met a bug (%v); please report it, with the driver's log", cause))
		}
	}()
	return f()
}
