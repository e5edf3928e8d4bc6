package storage

import (
	"context"
	"errors"
	"time"

	"github.com/rmr-nbd/rmr/pkg/nbd"
	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// maxExtents bounds the round trips behind one block-status request.
const maxExtents = 64

// Adapter makes a pool an [nbd.Device]. Every request passes through it, on the
// goroutine that read it, so it neither allocates nor locks.
type Adapter struct {
	pool  Target
	arena *rtrs.Endpoint
	stats *Stats // nil without metrics
}

// NewAdapter takes the requests' memory from arena. stats may be nil.
func NewAdapter(pool Target, arena *rtrs.Endpoint, stats *Stats) *Adapter {
	return &Adapter{pool: pool, arena: arena, stats: stats}
}

// transit lives inside a pooled NBD request.
type transit struct {
	rmr.Request
	began time.Duration
}

var poolOps = [...]rmr.Op{
	nbd.OpRead: rmr.OpRead, nbd.OpWrite: rmr.OpWrite, nbd.OpFlush: rmr.OpFlush,
	nbd.OpTrim: rmr.OpTrim, nbd.OpZero: rmr.OpZero,
}

// Submit passes a request on. It disconnects the client if the pool has been closed.
func (a *Adapter) Submit(r *nbd.Request[transit], b *sched.Batch) {
	t := &r.State
	if t.Done == nil {
		t.Done = func(err error, b *sched.Batch) { a.complete(r, err, b) }
	}
	t.Op = poolOps[r.Op]
	t.Offset = r.Offset
	t.Length = r.Length
	t.Data = r.Data
	t.FUA = r.FUA
	t.NoHole = r.NoHole
	t.Fast = r.FastZero
	if a.stats != nil {
		t.began = a.stats.begin()
	}
	a.pool.Submit(&t.Request, b)
}

func (a *Adapter) complete(r *nbd.Request[transit], err error, b *sched.Batch) {
	if a.stats != nil {
		a.stats.end(r.Op, r.Length, r.State.began, err != nil)
	}
	if err != nil && errors.Is(err, rmr.ErrClosed) {
		err = nbd.ErrDisconnect // The client sends it again, to the next gateway.
	}
	r.State.Data = nil
	r.Complete(err, b)
}

// Alloc returns memory that RDMA has registered.
func (a *Adapter) Alloc(n int) []byte { return a.arena.Alloc(n) }

// Free takes back what Alloc has returned.
func (a *Adapter) Free(buf []byte) { a.arena.Free(buf) }

// Extents may describe only the start of the range.
func (a *Adapter) Extents(ctx context.Context, offset, length int64) ([]nbd.Extent, error) {
	var extents []nbd.Extent
	for length > 0 && len(extents) < maxExtents {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		n, hole, err := a.pool.Extent(offset, length)
		if errors.Is(err, rmr.ErrClosed) {
			return nil, nbd.ErrDisconnect
		}
		if err != nil {
			return nil, err
		}
		extents = append(extents, nbd.Extent{Length: n, Hole: hole, Zero: hole})
		offset += n
		length -= n
	}
	return extents, nil
}
