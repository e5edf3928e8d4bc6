package storage

import (
	"sync"

	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// Queue passes requests on to a pool, and keeps them in order while that is replaced.
// The NBD server bounds their number.
type Queue struct {
	mu   sync.Mutex
	idle sync.Cond // passing has fallen to 0

	target    Target
	paused    bool // the target is being handed over
	replaying bool // the target is new, and has yet to get all of queued
	passing   int  // calls of the target's Submit that have not returned
	queued    []*rmr.Request
}

// NewQueue returns a queue that needs [Queue.ExpectTarget] before its first request.
func NewQueue() *Queue {
	q := new(Queue)
	q.idle.L = &q.mu
	return q
}

// Submit never waits for a hand-over. The caller's batch may hold requests that have not been
// sent yet, and the hand-over waits for those.
func (q *Queue) Submit(r *rmr.Request, b *sched.Batch) {
	q.mu.Lock()
	if q.paused || q.replaying {
		q.queued = append(q.queued, r)
		q.mu.Unlock()
		return
	}
	target := q.target
	q.passing++
	q.mu.Unlock()

	target.Submit(r, b)

	q.mu.Lock()
	q.notePassed()
	q.mu.Unlock()
}

func (q *Queue) notePassed() {
	q.passing--
	if q.passing == 0 {
		q.idle.Broadcast()
	}
}

// Pause returns when the target has got its last request.
func (q *Queue) Pause() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.paused = true
	for q.passing > 0 {
		q.idle.Wait()
	}
}

// ExpectTarget comes before the next target is opened, since that may call Pause at once. Replay must follow.
func (q *Queue) ExpectTarget() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.paused = false
	q.replaying = true
}

// Replay gives the next target the queued requests, and then all others until the next pause.
func (q *Queue) Replay(target Target) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.target = target
	for len(q.queued) > 0 && !q.paused {
		requests := q.queued
		q.queued = nil
		q.passing++
		q.mu.Unlock()
		submitAll(target, requests)
		q.mu.Lock()
		q.notePassed()
	}
	q.replaying = false
}

// Fail answers the queued requests, and all later ones, with err.
func (q *Queue) Fail(err error) {
	q.ExpectTarget()
	q.Replay(Failing{err})
}
