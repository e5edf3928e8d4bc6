package node

import (
	"context"
	"fmt"
	"runtime/debug"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rmr-nbd/rmr/internal/gateway"
)

// stopPatience is how long a stop lets operations go on, before it cancels them.
const stopPatience = 10 * time.Second

var errDisplaced = status.Error(codes.Aborted, "the volume is being unpublished or unstaged; try again")

// operations lets one operation at a time work on a volume. An operation outlives the
// call that began it, so that one which takes longer than the kubelet waits still ends.
type operations struct {
	mu      sync.Mutex
	byPool  map[string]*operation
	closed  bool
	running sync.WaitGroup
}

type operation struct {
	urgent bool
	cancel context.CancelCauseFunc
	done   chan struct{}
	err    error // set before done
}

// work must return soon after its context ends.
type work func(context.Context) error

func newOperations() *operations { return &operations{byPool: map[string]*operation{}} }

// do runs w after the pool's present operation, and waits for it until ctx ends.
func (o *operations) do(ctx context.Context, pool string, w work) error {
	return o.run(ctx, pool, false, w)
}

// doUrgently is do, and cancels the present operation unless that is urgent too.
func (o *operations) doUrgently(ctx context.Context, pool string, w work) error {
	return o.run(ctx, pool, true, w)
}

func (o *operations) run(ctx context.Context, pool string, urgent bool, w work) error {
	for {
		op, isOwn, err := o.begin(pool, urgent, w)
		if err != nil {
			return err
		}
		if !isOwn && urgent && !op.urgent {
			op.cancel(errDisplaced)
		}
		select {
		case <-op.done:
		case <-ctx.Done():
			return status.Errorf(codes.Aborted, "an operation on pool %s is still under way; try again", pool)
		}
		if isOwn {
			return op.err
		}
	}
}

// begin starts w, or returns the operation that is in its way.
func (o *operations) begin(pool string, urgent bool, w work) (op *operation, isOwn bool, err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.closed {
		return nil, false, gateway.ErrStopping
	}
	if present := o.byPool[pool]; present != nil {
		return present, false, nil
	}
	ctx, cancel := context.WithCancelCause(context.Background())
	op = &operation{urgent: urgent, cancel: cancel, done: make(chan struct{})}
	o.byPool[pool] = op
	o.running.Go(func() {
		defer o.end(pool, op)
		op.err = w.survivingPanic(ctx)
	})
	return op, true, nil
}

func (o *operations) end(pool string, op *operation) {
	o.mu.Lock()
	defer o.mu.Unlock()
	delete(o.byPool, pool)
	op.cancel(nil)
	close(op.done)
}

// survivingPanic keeps a bug in one operation from pausing every volume of the host.
func (w work) survivingPanic(ctx context.Context) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the driver has met a bug; please report it: %v\n%s", cause, debug.Stack())
		}
	}()
	return w(ctx)
}

// close refuses new operations, and returns once none is left.
func (o *operations) close() {
	o.mu.Lock()
	o.closed = true
	o.mu.Unlock()
	impatience := time.AfterFunc(stopPatience, o.cancelAll)
	defer impatience.Stop()
	o.running.Wait()
}

func (o *operations) cancelAll() {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, op := range o.byPool {
		op.cancel(gateway.ErrStopping)
	}
}
