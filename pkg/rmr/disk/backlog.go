package disk

import (
	"sync"
)

// backlog holds the work of a goroutine, which takes all of it at once when a batch is flushed.
type backlog[T transfer | aioRequest] struct {
	mu      sync.Mutex
	flushed sync.Cond
	closed  bool
	pending []T
}

func (l *backlog[T]) init() { l.flushed.L = &l.mu }

// Flush wakes the goroutine.
func (l *backlog[T]) Flush() { l.flushed.Signal() }

// take swaps spare for what is pending, and returns nil once the backlog is closed and empty.
func (l *backlog[T]) take(spare []T) (batch []T) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for len(l.pending) == 0 {
		if l.closed {
			return nil
		}
		l.flushed.Wait()
	}
	batch = l.pending
	l.pending = spare[:0]
	return batch
}

func (l *backlog[T]) close() {
	l.mu.Lock()
	l.closed = true
	l.mu.Unlock()
	l.flushed.Signal()
}
