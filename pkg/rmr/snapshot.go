package rmr

import (
	"context"
	"syscall"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/datapath"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/snapindex"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/snapshot"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// Snapshot reads what a pool held at one instant. Its methods are safe for concurrent use, and fail with
// ErrNoSnapshot once it has been deleted. It needs no closing.
type Snapshot struct {
	pool   *Pool
	reader *snapshot.Reader
	record snapindex.Snapshot
}

// OpenSnapshot finds a snapshot by its name.
func (p *Pool) OpenSnapshot(ctx context.Context, name string) (*Snapshot, error) {
	record, err := p.snapshots.Catalog.Find(ctx, name)
	if err != nil {
		return nil, err
	}
	return &Snapshot{pool: p, reader: p.snapshots.Reader, record: record}, nil
}

// Size is the size that the pool had.
func (s *Snapshot) Size() int64 { return s.record.Size }

// Created tells it from an earlier snapshot of the same name.
func (s *Snapshot) Created() time.Time { return s.record.Created }

// Submit is as [Pool.Submit]. A flush does nothing, and a change fails with syscall.EPERM.
func (s *Snapshot) Submit(r *Request, b *sched.Batch) {
	switch r.Op {
	case OpRead:
		r.inner = datapath.Request{Op: datapath.Read, Offset: r.Offset, Done: r.Done}
		r.inner.SetData(r.Data)
		s.reader.Submit(&s.record, &r.inner, b)
	case OpFlush:
		r.Done(nil, b)
	default:
		r.Done(s.pool.errorf("snapshot %s is read-only: %w", s.record.Name, syscall.EPERM), b)
	}
}

// ReadAt is as [Pool.ReadAt].
func (s *Snapshot) ReadAt(data []byte, off int64) (int, error) {
	r := &datapath.Request{Op: datapath.Read, Offset: off}
	r.SetData(data)
	waiter := datapath.NewWaiter(s.pool.client.rt, r)
	s.reader.Submit(&s.record, r, nil)
	if err := waiter.Wait(context.Background()); err != nil {
		return 0, err
	}
	return len(data), nil
}

// Extent is as [Pool.Extent].
func (s *Snapshot) Extent(off, limit int64) (n int64, hole bool, err error) {
	if err := s.pool.checkLimit(limit); err != nil {
		return 0, false, err
	}
	return s.reader.Extent(&s.record, off, limit)
}

// ChangedSince reports whether the byte at off may differ from that of an older snapshot of the pool, and
// for how many bytes that stays so: at least 1, and at most limit. Changes are known in units of 16 KiB.
// All that lies beyond the older snapshot's size counts as changed.
func (s *Snapshot) ChangedSince(older *Snapshot, off, limit int64) (n int64, changed bool, err error) {
	if err := s.pool.checkLimit(limit); err != nil {
		return 0, false, err
	}
	if older.pool != s.pool {
		return 0, false, s.pool.errorf("snapshot %s was opened on another pool", older.record.Name)
	}
	return s.reader.Changed(&older.record, &s.record, off, limit)
}
