package gateway

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
)

const (
	// maxClones bounds the clones that a gateway makes at once, over all its pools.
	maxClones = 4
	// cloneQueueDepth is as many requests as a copy keeps in flight.
	cloneQueueDepth = 64
	// cloneStopPatience is how long a gateway that stops gives its clones to delete their pools.
	cloneStopPatience = 2 * time.Second
)

// ErrCloneBusy refuses a clone that can be tried again later. Test for it with [control.Is].
var ErrCloneBusy = errors.New("try again when a clone has ended")

// cloneRunner gives each clone that a gateway makes a client of its own. So a clone takes no seat
// and no permit from the gateway's pools, apart from its reads of the origin.
type cloneRunner struct {
	config ClientConfig

	mu      sync.Mutex
	running map[string]context.CancelFunc // by the name of the new pool
	stopped bool
}

func newCloneRunner(config ClientConfig) *cloneRunner {
	config.QueueDepth = cloneQueueDepth
	config.Recovering = false
	return &cloneRunner{config: config, running: map[string]context.CancelFunc{}}
}

// run calls f, which makes the pool of that name, unless the gateway is busy.
func (r *cloneRunner) run(ctx context.Context, pool string, f func(context.Context, *Client) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if err := r.enter(pool, cancel); err != nil {
		return fmt.Errorf("pool %s: %w", pool, err)
	}
	defer r.leave(pool)
	client, err := NewClient(r.config, 1)
	if err != nil {
		return err
	}
	defer client.Close()
	return f(ctx, client)
}

func (r *cloneRunner) enter(pool string, cancel context.CancelFunc) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.stopped:
		return ErrStopping
	case r.running[pool] != nil:
		return fmt.Errorf("the gateway of its origin is making a clone of that name already; %w", ErrCloneBusy)
	case len(r.running) == maxClones:
		return fmt.Errorf("the gateway of its origin is making %d clones already; %w", maxClones, ErrCloneBusy)
	}
	r.running[pool] = cancel
	return nil
}

func (r *cloneRunner) leave(pool string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.running, pool)
}

// stop cancels the clones. One that takes too long to end leaves an unfinished pool, as a crash does.
func (r *cloneRunner) stop() {
	r.cancelAll()
	ctx, cancel := context.WithTimeout(context.Background(), cloneStopPatience)
	defer cancel()
	for ctx.Err() == nil && r.count() > 0 {
		pause(ctx)
	}
}

func (r *cloneRunner) cancelAll() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stopped = true
	for _, cancel := range r.running {
		cancel()
	}
}

func (r *cloneRunner) count() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.running)
}
