package storage

import (
	"sync"

	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// Pending is the [Target] behind a snapshot's kernel device. The device is resumed before the pool
// serves, since its grace period is running. So its requests are held until the snapshot has been
// looked up. The NBD server bounds their number. Its zero value is ready.
type Pending struct {
	mu     sync.Mutex
	target Target // nil until it is known
	held   []*rmr.Request
}

// Submit answers a flush itself, since a detach sends one, and must not wait for the pool.
func (s *Pending) Submit(r *rmr.Request, b *sched.Batch) {
	if r.Op == rmr.OpFlush {
		r.Done(nil, b)
		return
	}
	s.mu.Lock()
	known := s.target
	if known == nil {
		s.held = append(s.held, r)
	}
	s.mu.Unlock()
	if known != nil {
		known.Submit(r, b)
	}
}

// Extent tells of no holes. The kernel never asks.
func (*Pending) Extent(_, limit int64) (n int64, hole bool, err error) {
	return limit, false, nil
}

// Resolve passes all requests on, beginning with those that were held.
func (s *Pending) Resolve(known Target) {
	s.mu.Lock()
	s.target = known
	held := s.held
	s.held = nil
	s.mu.Unlock()
	submitAll(known, held)
}
