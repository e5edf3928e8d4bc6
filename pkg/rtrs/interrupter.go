package rtrs

import (
	"context"
	"sync"
	"time"
)

// interrupter lets one goroutine abort a sequence of blocking steps on another.
// It remembers the abort, so that one that falls between two steps is not lost.
type interrupter struct {
	mu     sync.Mutex
	cause  error
	cancel func(error) // interrupts the current step
}

func (i *interrupter) abort(cause error) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.cause = cause
	if i.cancel != nil {
		i.cancel(cause)
	}
}

// beginStep has cancel called at an abort, or at once if there has been one.
func (i *interrupter) beginStep(cancel func(error)) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.cancel = cancel
	if i.cause != nil {
		cancel(i.cause)
	}
}

func (i *interrupter) endStep() {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.cancel = nil
}

// withTimeout begins a step whose context ends after d, or at an abort.
func (i *interrupter) withTimeout(d time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithTimeout(context.Background(), d)
	i.beginStep(func(error) { cancel() })
	return ctx, cancel
}
