package disk

import (
	"errors"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/rmr-nbd/rmr/pkg/sched"
)

const queueDepth = 256

// StartReadAt begins a read when b is flushed, and reports whether it will: only
// on a device with direct I/O, for whole sectors. It never waits. Another goroutine
// then tells done whether p is filled; if it is not, [Disk.ReadAt] finds the reason.
// done must not block.
func (d *Disk) StartReadAt(p []byte, off int64, done func(ok bool, b *sched.Batch), b *sched.Batch) bool {
	return d.queue.start(transfer{op: aioRead, p: p, off: off, done: done}, b)
}

// StartWriteAt is the same for a write. One that is not ok may have written a part of p.
func (d *Disk) StartWriteAt(p []byte, off int64, done func(ok bool, b *sched.Batch), b *sched.Batch) bool {
	return d.queue.start(transfer{op: aioWrite, p: p, off: off, done: done}, b)
}

type transfer struct {
	op   uint16
	p    []byte
	off  int64
	done func(bool, *sched.Batch)
}

// queue has a device work on many requests without a thread for each, with one
// system call for a batch of them, and one for a batch of results. It leaves
// files alone: submitting to a frozen file system blocks.
type queue struct {
	disk     *Disk
	opening  sync.Once
	aio      *aio // nil if the kernel gives none
	unusable atomic.Bool

	mu        sync.Mutex
	transfers [queueDepth]transfer
	free      []uint64
	pending   []aioRequest

	submitting sync.Mutex // before mu
	taken      []aioRequest
}

func (q *queue) open() {
	var err error
	if q.aio, err = newAIO(queueDepth); err != nil {
		q.unusable.Store(true)
		return
	}
	for i := range uint64(queueDepth) {
		q.free = append(q.free, i)
	}
	go q.reap()
}

func (q *queue) start(t transfer, b *sched.Batch) bool {
	if q == nil || q.unusable.Load() || len(t.p) == 0 {
		return false
	}
	d := q.disk
	if !d.aligned(t.p, t.off) || d.begin(t.off, int64(len(t.p)), t.op == aioWrite) != nil {
		return false
	}
	if q.opening.Do(q.open); !q.add(t) {
		d.leave()
		return false
	}
	b.Add(q)
	return true
}

func (q *queue) add(t transfer) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	last := len(q.free) - 1
	if last < 0 || t.op == aioWrite && !q.disk.writes.tryLock(t.claim()) {
		return false
	}
	id := q.free[last]
	q.free, q.transfers[id] = q.free[:last], t
	q.pending = append(q.pending, q.aio.request(id, t.op, q.disk.fd, t.p, t.off))
	return true
}

func (t *transfer) claim() claim { return claim{from: t.off, to: t.off + int64(len(t.p))} }

// Flush gives the kernel what is pending.
func (q *queue) Flush() {
	q.submitting.Lock()
	defer q.submitting.Unlock()
	q.mu.Lock()
	q.taken, q.pending = q.pending, q.taken[:0]
	q.mu.Unlock()
	for rest := q.taken; len(rest) > 0; {
		n, err := q.aio.submit(rest)
		if err != nil {
			go q.finish(rest[0].id, 0, err, nil)
			n = 1
		}
		rest = rest[n:]
	}
}

// reap runs until the disk is released, which no transfer outlasts.
func (q *queue) reap() {
	defer q.aio.destroy()
	var b sched.Batch
	for results := q.aio.await(); results != nil; results = q.aio.await() {
		for _, r := range results {
			n, err := r.outcome()
			q.finish(r.id, n, err, &b)
		}
		b.Flush()
	}
}

func (q *queue) finish(id uint64, n int, err error, b *sched.Batch) {
	if err != nil && (unsupported(err) || errors.Is(err, unix.EINVAL)) {
		q.unusable.Store(true)
	}
	q.mu.Lock()
	t := q.transfers[id]
	q.transfers[id], q.free = transfer{}, append(q.free, id)
	q.mu.Unlock()
	if t.op == aioWrite {
		q.disk.writes.unlock(t.claim())
	}
	q.disk.leave()
	t.done(n == len(t.p), b)
}

func (q *queue) close() {
	if q != nil && q.aio != nil {
		q.aio.interrupt()
	}
}
