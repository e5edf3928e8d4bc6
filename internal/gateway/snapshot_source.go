package gateway

import (
	"sync"

	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// snapshotSource is the storage behind a snapshot's kernel device. The device is resumed before
// the pool serves, since its grace period is running. So its requests are held until the snapshot
// has been looked up. The NBD server bounds their number.
type snapshotSource struct {
	mu      sync.Mutex
	storage storage // nil until it is known
	held    []*rmr.Request
}

func (s *snapshotSource) Submit(r *rmr.Request, b *sched.Batch) {
	if r.Op == rmr.OpFlush { // A detach sends one, and must not wait for the pool.
		r.Done(nil, b)
		return
	}
	s.mu.Lock()
	known := s.storage
	if known == nil {
		s.held = append(s.held, r)
	}
	s.mu.Unlock()
	if known != nil {
		known.Submit(r, b)
	}
}

// Extent tells of no holes. The kernel never asks.
func (*snapshotSource) Extent(_, limit int64) (n int64, hole bool, err error) {
	return limit, false, nil
}

// resolve passes all requests on, beginning with those that were held.
func (s *snapshotSource) resolve(known storage) {
	s.mu.Lock()
	s.storage = known
	held := s.held
	s.held = nil
	s.mu.Unlock()
	var b sched.Batch
	for _, r := range held {
		known.Submit(r, &b)
	}
	b.Flush()
}

// failingStorage answers every request with an error.
type failingStorage struct{ err error }

func (f failingStorage) Submit(r *rmr.Request, b *sched.Batch) { r.Done(f.err, b) }

func (f failingStorage) Extent(_, _ int64) (n int64, hole bool, err error) { return 0, false, f.err }

// leftForSuccessor has the kernel send its requests again, to the next gateway.
var leftForSuccessor = failingStorage{rmr.ErrClosed}
