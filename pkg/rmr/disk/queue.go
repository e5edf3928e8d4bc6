package disk

import (
	"sync"

	"github.com/rmr-nbd/rmr/pkg/sched"
)

const queueDepth = 256

// StartReadAt begins a [Disk.ReadAt] when b is flushed, and reports whether it
// will: only with direct I/O, on a device or on ext4 or XFS, for whole sectors. It never
// waits. Another goroutine then gives the result to done, which must not block.
func (d *Disk) StartReadAt(p []byte, off int64, done func(error, *sched.Batch), b *sched.Batch) bool {
	return d.queue.start(transfer{op: aioRead, p: p, off: off, done: done}, b)
}

// StartWriteAt is the same for [Disk.WriteAt], on a device. It also takes whole, reserved
// pages of a buffered file on ext4 or XFS.
func (d *Disk) StartWriteAt(p []byte, off int64, done func(error, *sched.Batch), b *sched.Batch) bool {
	t := transfer{op: aioWrite, p: p, off: off, done: done}
	if d.cached != nil {
		return d.cached.start(t, b)
	}
	if !d.device {
		return false
	}
	return d.queue.start(t, b)
}

type transfer struct {
	op   uint16
	p    []byte
	off  int64
	done func(error, *sched.Batch)
}

func (t *transfer) claim() claim { return claim{from: t.off, to: t.off + int64(len(t.p))} }

// queue has a device work on many requests without a thread for each, with one
// system call for a batch of them, and one for a batch of results. It leaves the writes
// to a file alone, since they often run within that call, one after another.
//
// Submitting blocks while the device is full or throttled, so it has a goroutine.
// RWF_NOWAIT would spare that, but some kernels' RAID1 then skips a busy mirror.
type queue struct {
	data    *dataIO
	opening sync.Once
	aio     *aio // nil if the kernel gives none

	// Its lock guards the transfers and their free ids too.
	backlog[aioRequest]
	transfers [queueDepth]transfer
	free      []uint64
}

func (q *queue) open() {
	var err error
	q.aio, err = newAIO(queueDepth)
	if err != nil {
		return
	}
	q.init()
	for i := range uint64(queueDepth) {
		q.free = append(q.free, i)
	}
	go q.submit()
	go q.reap()
}

func (q *queue) start(t transfer, b *sched.Batch) bool {
	if q == nil || len(t.p) == 0 {
		return false
	}
	if !q.data.aligned(t.p, t.off) {
		return false
	}
	if err := q.data.begin(t.off, int64(len(t.p)), t.op == aioWrite); err != nil {
		return false
	}
	q.opening.Do(q.open)
	added := q.add(t)
	if !added {
		q.data.leave()
		return false
	}
	b.Add(q)
	return true
}

func (q *queue) add(t transfer) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	last := len(q.free) - 1
	if last < 0 {
		return false
	}
	if t.op == aioWrite {
		locked := q.data.writes.tryLock(t.claim())
		if !locked {
			return false
		}
	}
	id := q.free[last]
	q.free = q.free[:last]
	q.transfers[id] = t
	q.pending = append(q.pending, q.aio.request(id, t.op, q.data.fd, t.p, t.off))
	return true
}

// submit and reap run until the disk is released, which no transfer outlasts.
func (q *queue) submit() {
	for batch := q.take(nil); batch != nil; batch = q.take(batch) {
		for rest := batch; len(rest) > 0; {
			n, err := q.aio.submit(rest)
			if err != nil {
				go q.redo(rest[0].id)
				n = 1
			}
			rest = rest[n:]
		}
	}
}

func (q *queue) reap() {
	defer q.aio.destroy()
	var b sched.Batch
	for results := q.aio.await(); results != nil; results = q.aio.await() {
		for _, r := range results {
			n, err := r.outcome()
			switch {
			case err != nil:
				// A failed write is never tried again: the device may have lost its cache with it.
				q.finish(r.id, err, &b)
			case n < len(q.transfer(r.id).p):
				go q.redo(r.id)
			default:
				q.finish(r.id, nil, &b)
			}
		}
		b.Flush()
	}
}

func (q *queue) transfer(id uint64) transfer {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.transfers[id]
}

// redo does by plain calls what the kernel has refused to queue, or has cut short.
func (q *queue) redo(id uint64) {
	t := q.transfer(id)
	if t.op == aioWrite {
		q.finish(id, q.data.writeAll(q.data.fd, t.p, t.off), nil)
	} else {
		q.finish(id, q.data.read(t.p, t.off), nil)
	}
}

func (q *queue) finish(id uint64, err error, b *sched.Batch) {
	q.mu.Lock()
	t := q.transfers[id]
	q.transfers[id] = transfer{}
	q.free = append(q.free, id)
	q.mu.Unlock()
	doing := "read"
	if t.op == aioWrite {
		doing = "write"
		q.data.writes.unlock(t.claim())
	} else if err == nil {
		err = q.data.checkRead(t.p, t.off)
	}
	q.data.leave()
	t.done(q.data.failAt(doing, t.off, int64(len(t.p)), err), b)
}

func (q *queue) close() {
	if q == nil || q.aio == nil {
		return
	}
	q.backlog.close()
	q.aio.interrupt()
}
