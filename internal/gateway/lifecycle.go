package gateway

import (
	"context"
	"sync/atomic"
)

// lifecycle is how far a volume has come, for those who wait for it.
type lifecycle struct {
	stop   context.CancelFunc // set by launch
	usable chan struct{}      // closed once its socket or device can be used
	ended  chan struct{}      // closed once it has let go of the members

	opened   atomic.Bool // it has a pool
	offered  atomic.Bool // clients can connect
	stopping atomic.Bool // it drains its clients, or has done so
	released atomic.Bool // it has ended for a reason that is not final

	// These are set before ended.
	err      error
	closeErr error // says that acknowledged writes were left unflushed
}

func newLifecycle() *lifecycle {
	return &lifecycle{usable: make(chan struct{}), ended: make(chan struct{})}
}

func (l *lifecycle) hasEnded() bool { return isClosed(l.ended) }

// isOpen reports whether the volume has a pool, and has not let go of it for a reason that is not final.
func (l *lifecycle) isOpen() bool { return l.opened.Load() && !l.released.Load() }

// isFinal reports whether the volume has ended for a reason that a new start must not paper over.
func (l *lifecycle) isFinal() bool { return l.hasEnded() && Final(l.err) }

// hasFailed reports whether the volume has ended other than by a stop, a detach or a removal.
func (l *lifecycle) hasFailed() bool { return l.hasEnded() && l.err != nil }

// loss says why the clients of a volume that has ended cannot count on all that they wrote, or is nil.
func (l *lifecycle) loss() error {
	if Final(l.err) {
		return l.err
	}
	return l.closeErr
}
