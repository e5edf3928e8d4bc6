package gateway

import "context"

// course is how far a volume has come, for those who wait for it.
type course struct {
	stop   context.CancelFunc // set by launch
	usable chan struct{}      // closed once its socket or device can be used
	ended  chan struct{}      // closed once it has let go of the members
	// These are set before ended.
	err      error
	closeErr error // says that acknowledged writes were left unflushed
}

func newCourse() course { return course{usable: make(chan struct{}), ended: make(chan struct{})} }

func (c *course) hasEnded() bool {
	select {
	case <-c.ended:
		return true
	default:
		return false
	}
}

// isFinal reports whether the volume has ended for a reason that a new start must not paper over.
func (c *course) isFinal() bool { return c.hasEnded() && Final(c.err) }

// hasFailed reports whether the volume has ended other than by a stop, a detach or a removal.
func (c *course) hasFailed() bool { return c.hasEnded() && c.err != nil }

// loss says why the clients of a volume that has ended cannot count on all that they wrote, or is nil.
func (c *course) loss() error {
	if Final(c.err) {
		return c.err
	}
	return c.closeErr
}
