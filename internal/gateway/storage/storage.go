// Package storage carries a gateway's requests from the NBD server to a pool or a snapshot. It counts them,
// and keeps them while their target is replaced or not yet known. It knows nothing of sockets, devices or commands.
package storage

import (
	"sync/atomic"

	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// Target is the part of [rmr.Pool] and [rmr.Snapshot] that an export uses.
type Target interface {
	Submit(*rmr.Request, *sched.Batch)
	Extent(offset, limit int64) (n int64, hole bool, err error)
}

func submitAll(target Target, requests []*rmr.Request) {
	var b sched.Batch
	for _, r := range requests {
		target.Submit(r, &b)
	}
	b.Flush()
}

// Failing is a [Target] that answers every request with an error.
type Failing struct{ Err error }

// Submit answers before it returns.
func (f Failing) Submit(r *rmr.Request, b *sched.Batch) { r.Done(f.Err, b) }

// Extent fails too.
func (f Failing) Extent(_, _ int64) (n int64, hole bool, err error) { return 0, false, f.Err }

// Flushed returns a target that has nothing to flush until it has had another request. So a QEMU that
// flushes as it exits does not take the pool back from the host to which it has migrated.
func Flushed(t Target) Target { return &flushed{Target: t} }

type flushed struct {
	Target
	used atomic.Bool
}

func (s *flushed) Submit(r *rmr.Request, b *sched.Batch) {
	if s.used.Load() {
		s.Target.Submit(r, b)
		return
	}
	if r.Op == rmr.OpFlush {
		r.Done(nil, b)
		return
	}
	s.used.Store(true)
	s.Target.Submit(r, b)
}
