package node

// A request for data starts on its connection's goroutine, which must not wait. It
// takes the cheapest way that the disk offers: it is finished at once from the cache,
// or goes into the disk's queue, or gets a goroutine of its own. So a slow disk sees
// many requests, and holds up no other store.
//
// Every way ends in conclude and then answer. Nothing here allocates.

import (
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// job is one request for data. Whoever hands it to the disk's queue or to a goroutine
// touches it no more.
type job struct {
	m       *member
	r       *rtrs.Incoming
	h       wire.Header
	running bool       // the member's admission counts it
	claim   claim      // of a write that has gone to the disk at once
	step    func(*job) // for its own goroutine

	besides  atomic.Int32 // its transfers in the disk's queue, less one
	queueErr error        // of the data's

	reply wire.Reply
	n     int // bytes in r's buffer
	err   error

	// Bound once, to spare an allocation each time.
	run      func()
	dequeued func(error, *sched.Batch)
	arrived  func(*sched.Batch)
}

// progress is how far a step has taken a job.
type progress int

const (
	refused     progress = iota // it is to be answered with an error, also after a panic
	handedOver                  // a goroutine or the disk's queue has it
	forTheDisk                  // only its data is left to move
	transferred                 // its data has moved
)

var jobs sync.Pool

// startJob takes a request for data. The caller does not hold the lock.
func startJob(m *member, h *wire.Header, r *rtrs.Incoming, b *sched.Batch) {
	j, _ := jobs.Get().(*job)
	if j == nil {
		j = new(job)
		j.run = j.runStep
		j.dequeued = j.afterQueue
		j.arrived = j.arrive
	}
	j.m = m
	j.r = r
	j.h = *h

	next := refused
	m.mon.Lock()
	m.mon.guard(func() { next = j.admit() })
	m.mon.Unlock()
	if next == forTheDisk {
		next = refused
		m.mon.guardUnlocked(func() { next = j.offer(b) })
	}
	j.goOn(next, b)
}

// goOn answers the job, unless it has been handed over.
func (j *job) goOn(next progress, b *sched.Batch) {
	switch next {
	case refused:
		j.finish(nil, b)
	case transferred:
		j.finish((*job).noteTransfer, b)
	}
}

func (j *job) admit() progress {
	if j.h.Op == wire.OpWrite || j.h.Op == wire.OpZero {
		return j.admitChange()
	}
	return j.admitQuery()
}

func (j *job) admitChange() progress {
	chunks, err := j.m.writer.admit(&j.h, j.r.Data)
	if err != nil {
		j.err = err
		return refused
	}
	recorded := j.m.writer.recordAtOnce(&j.h, chunks)
	if !recorded {
		j.later((*job).change)
		return handedOver
	}
	j.enter()
	return forTheDisk
}

func (j *job) admitQuery() progress {
	j.err = j.m.reader.admit(&j.h)
	if j.err != nil {
		return refused
	}
	j.enter()
	if j.h.Op == wire.OpRead {
		j.m.traffic.countRead(&j.h)
	}
	if j.m.reader.readsAtOnce(&j.h) {
		return forTheDisk
	}
	j.later((*job).query)
	return handedOver
}

func (j *job) enter() {
	j.m.admission.enter()
	j.running = true
}

// offer finds a way for a read, a whole fetch or a recorded write. It is called without the lock.
func (j *job) offer(b *sched.Batch) progress {
	if j.h.Op == wire.OpWrite {
		return j.offerWrite(b)
	}
	return j.offerRead(b)
}

func (j *job) data() []byte { return j.r.Buffer[:j.h.Length] }

func (j *job) offerWrite(b *sched.Batch) progress {
	data := j.m.data
	var claimed bool
	j.claim, claimed = data.tryClaim(j.h.Offset, j.h.Length)
	if !claimed {
		j.lockAndLater((*job).apply)
		return handedOver
	}
	done := data.raw.tryWrite(j.data(), j.h.Offset)
	if done {
		return j.afterTransfer()
	}
	queued := data.raw.startWrite(j.data(), j.h.Offset, j.dequeued, b)
	if !queued {
		j.lockAndLater((*job).applyClaimed)
	}
	return handedOver
}

func (j *job) offerRead(b *sched.Batch) progress {
	data := j.m.data
	done := data.raw.tryRead(j.data(), j.h.Offset)
	if done {
		return j.afterTransfer()
	}
	cold := data.lacksSums(j.h.Offset, j.h.Length)
	if cold {
		j.besides.Store(1)
	}
	queued := data.raw.startRead(j.data(), j.h.Offset, j.dequeued, b)
	switch {
	case queued && cold:
		j.queueSums(b)
	case cold:
		j.m.reader.prefetchSums(j.h.Offset, j.h.Length)
		j.lockAndLater((*job).query)
	case !queued:
		j.lockAndLater((*job).query)
	}
	return handedOver
}

// queueSums has the checksums read beside the data, which is in the disk's queue.
func (j *job) queueSums(b *sched.Batch) {
	queued := j.m.data.startLoadingSums(j.h.Offset, j.h.Length, j.arrived, b)
	if !queued {
		j.m.reader.prefetchSums(j.h.Offset, j.h.Length)
		j.arrive(b)
	}
}

// afterQueue follows the data's time in the disk's queue, on a goroutine that must not wait.
func (j *job) afterQueue(err error, b *sched.Batch) {
	j.queueErr = err
	j.arrive(b)
}

// arrive follows each of a job's transfers in the disk's queue. The last takes the job on.
func (j *job) arrive(b *sched.Batch) {
	others := j.besides.Add(-1)
	switch {
	case others >= 0:
	case j.queueErr == nil:
		next := refused
		j.m.mon.guardUnlocked(func() { next = j.afterTransfer() })
		j.goOn(next, b)
	case j.h.Op == wire.OpWrite:
		j.err = j.queueErr
		j.lockAndLater((*job).failWrite)
	default:
		j.lockAndLater((*job).query) // which finds the bad block
	}
}

// afterTransfer sums what has been written, or verifies what has been read. It is called without the lock.
func (j *job) afterTransfer() progress {
	if j.h.Op == wire.OpWrite {
		j.claim.end(j.data(), nil)
		return transferred
	}
	if !j.m.data.tryVerify(j.data(), j.h.Offset) {
		j.lockAndLater((*job).verify)
		return handedOver
	}
	j.fillReply()
	return transferred
}

func (j *job) fillReply() {
	switch j.h.Op {
	case wire.OpRead:
		j.n = int(j.h.Length)
	case wire.OpFetch:
		j.n = comparer{}.pack(j.data(), &j.reply)
	}
}

// The steps that a job can end with. They are called with the lock held.

func (j *job) change() { j.err = j.m.writer.change(&j.h, j.r.Data) }

func (j *job) apply() { j.err = j.m.writer.apply(&j.h, j.r.Data, nil) }

func (j *job) applyClaimed() { j.err = j.m.writer.apply(&j.h, j.r.Data, &j.claim) }

// verify waits for the sums of what has been read. Only if they do not match is it read again.
func (j *job) verify() {
	var good bool
	j.m.mon.runUnlocked(func() { good = j.m.data.verify(j.data(), j.h.Offset) })
	if !good {
		j.query()
		return
	}
	j.fillReply()
	j.noteTransfer()
}

func (j *job) query() { j.n, j.err = j.m.reader.query(&j.h, j.r, &j.reply) }

func (j *job) failWrite() { j.err = j.m.durable.fail("write", j.err) }

func (j *job) noteTransfer() {
	switch j.h.Op {
	case wire.OpWrite:
		j.m.durable.noteWritten()
	case wire.OpFetch:
		j.n = j.m.reader.appendWrites(&j.h, j.r.Buffer[:j.n], &j.reply)
	}
}

// later has a step that may wait run on a goroutine, and the job answered.
func (j *job) later(step func(*job)) {
	j.step = step
	j.m.mon.beginTask()
	j.m.mon.rt.Go(j.run)
}

func (j *job) lockAndLater(step func(*job)) {
	mon := j.m.mon
	mon.Lock()
	defer mon.Unlock()
	j.later(step)
}

// growStack enlarges a new goroutine's stack, which is too small for a call to the disk.
// That costs the runtime time for each frame, so it is best done while there are few.
//
//go:noinline
func growStack() {
	var frame [5 << 10]byte
	runtime.KeepAlive(&frame)
}

func (j *job) runStep() {
	growStack()
	mon := j.m.mon
	mon.Lock()
	j.conclude(j.step)
	mon.endTask()
	mon.Unlock()
	j.answer(nil)
}

// finish runs a step that does not wait, if any, and answers. It is called without the lock.
func (j *job) finish(step func(*job), b *sched.Batch) {
	j.m.mon.Lock()
	j.conclude(step)
	j.m.mon.Unlock()
	j.answer(b)
}

// conclude runs the job's last step. A halted member acknowledges nothing, however that went.
func (j *job) conclude(step func(*job)) {
	admission := j.m.admission
	if step != nil {
		j.m.mon.guard(func() { step(j) })
	}
	j.claim.end(nil, errUnjoined) // one that is still held has failed
	if j.running {
		j.m.writer.syncer.endEarly(&j.h, j.err)
		admission.leave()
	}
	if admission.is(halted) {
		j.err = admission.failure
	}
}

func (j *job) answer(b *sched.Batch) {
	if j.err != nil {
		refuse(j.r, j.err, b)
	} else {
		answer(j.r, j.reply, j.n, nil, b)
	}
	*j = job{run: j.run, dequeued: j.dequeued, arrived: j.arrived}
	jobs.Put(j)
}
