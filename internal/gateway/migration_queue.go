package gateway

import (
	"sync"
	"sync/atomic"

	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// handOverQueue passes requests on to a pool, and keeps them in order while that is replaced.
// The NBD server bounds their number.
//
// Submit never waits for a hand-over. The caller's batch may hold requests that have not been
// sent yet, and the hand-over waits for those.
type handOverQueue struct {
	mu   sync.Mutex
	idle sync.Cond // passing has fallen to 0

	target    storage
	paused    bool // the target is being handed over
	replaying bool // the target is new, and has yet to get all of queued
	passing   int  // calls of the target's Submit that have not returned
	queued    []*rmr.Request
}

func newHandOverQueue() *handOverQueue {
	q := new(handOverQueue)
	q.idle.L = &q.mu
	return q
}

func (q *handOverQueue) Submit(r *rmr.Request, b *sched.Batch) {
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

func (q *handOverQueue) notePassed() {
	q.passing--
	if q.passing == 0 {
		q.idle.Broadcast()
	}
}

// pause returns when the target has got its last request.
func (q *handOverQueue) pause() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.paused = true
	for q.passing > 0 {
		q.idle.Wait()
	}
}

// expectTarget comes before the next target is opened, since that may call pause at once. replay must follow.
func (q *handOverQueue) expectTarget() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.paused = false
	q.replaying = true
}

// replay gives the next target the queued requests, and then all others until the next pause.
func (q *handOverQueue) replay(target storage) {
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

// fail answers the queued requests, and all later ones, with err.
func (q *handOverQueue) fail(err error) {
	q.expectTarget()
	q.replay(failingStorage{err})
}

func submitAll(target storage, requests []*rmr.Request) {
	var b sched.Batch
	for _, r := range requests {
		target.Submit(r, &b)
	}
	b.Flush()
}

// flushedStorage has nothing to flush until it has had another request. So a QEMU that flushes as it
// exits does not take the pool back from the host to which it has migrated.
type flushedStorage struct {
	storage
	used atomic.Bool
}

func (s *flushedStorage) Submit(r *rmr.Request, b *sched.Batch) {
	if s.used.Load() {
		s.storage.Submit(r, b)
		return
	}
	if r.Op == rmr.OpFlush {
		r.Done(nil, b)
		return
	}
	s.used.Store(true)
	s.storage.Submit(r, b)
}
