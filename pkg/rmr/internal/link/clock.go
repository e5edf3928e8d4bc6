package link

import (
	"sync/atomic"
	"time"
)

// MaxExtensions bounds, in time-outs, the wait for a node that makes progress.
const MaxExtensions = 12

// Clock measures time-outs in ticks, so that a request never reads the time, and
// a gateway that was itself stopped blames nobody.
type Clock struct {
	Timeout time.Duration
	// Pace scales the waits that do not depend on a disk's speed.
	Pace time.Duration
	// Period is the time between two ticks, and Patience the time-out in ticks.
	Period   time.Duration
	Patience int64
	Tick     int64
}

// NewClock returns a clock at tick 0.
func NewClock(timeout time.Duration) Clock {
	pace := min(timeout, 5*time.Second)
	period := pace / 10
	return Clock{Timeout: timeout, Pace: pace, Period: period, Patience: int64(timeout/period) - 1}
}

// Overdue reports whether a request has had its time. It was sent at one tick,
// and its node was last seen to work on it, or towards it, at another.
func (c *Clock) Overdue(sent, moved int64) bool {
	return c.Tick-moved >= c.Patience || c.Tick-sent >= MaxExtensions*c.Patience
}

// Activity is the evidence that a node is slow and not stuck, in ticks. The data
// path and the controller each write their own part, and read the other's.
type Activity struct {
	diskMoved atomic.Int64
	// The last tick in which it answered the data path, and when the oldest of those
	// requests was sent.
	answered, oldestSent atomic.Int64
}

// NoteDisk records that the node's disk has moved data since the tick.
func (a *Activity) NoteDisk(tick int64) { a.diskMoved.Store(max(tick, a.diskMoved.Load())) }

// DiskMoved returns the last tick that NoteDisk was given.
func (a *Activity) DiskMoved() int64 { return a.diskMoved.Load() }

// NoteAnswer records an answer, at tick now, to a request from tick sent.
func (a *Activity) NoteAnswer(sent, now int64) {
	if now != a.answered.Load() || sent < a.oldestSent.Load() {
		a.oldestSent.Store(sent)
		a.answered.Store(now)
	}
}

// QueueMoved returns when the node last answered a request that was ahead of one
// from tick sent. A slow link that works through a backlog shows so, and a node
// that answers only later requests does not.
func (a *Activity) QueueMoved(sent int64) int64 {
	if a.oldestSent.Load() > sent {
		return sent
	}
	return max(sent, a.answered.Load())
}
