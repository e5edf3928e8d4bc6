package tcp

// Writing. Any goroutine can queue a frame, and one at a time is busy writing.
// The goroutine that flushes becomes that one if nobody is, and writes without
// blocking. If the socket fills up, others keep queueing, or there is much to
// encrypt, it hands the job to a new goroutine, which waits for the socket until all is sent.
//
// A request's data is not copied: it is borrowed from the caller until the
// socket has taken it. The lock io covers every use of borrowed data, so whoever
// holds io knows that no system call is reading it.

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/rmr-nbd/rmr/pkg/internal/nowait"
	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/transport"
)

const (
	// One system call takes up to this many frames and about this many bytes,
	// which then are still in the cache from their checksum.
	maxWriteFrames = 256
	maxWriteBytes  = 512 << 10
	// inlineRounds bounds how long others' frames can keep a caller of Flush.
	inlineRounds = 4
	// From this many bytes on, sealing is worth a goroutine of its own. One flush of a batch
	// then encrypts for all its connections side by side.
	parallelBytes = 64 << 10
	// unlimitedRounds is for the goroutine that has nothing else to do.
	unlimitedRounds = math.MaxInt
	// Heartbeats beyond this many in the queue are dropped.
	maxQueuedHeartbeats = 8
)

// outFrame is a frame on its way into the socket.
type outFrame struct {
	head    [maxHead]byte
	headLen int
	summed  bool // the checksums are filled in
	slot    int
	data    []byte
	buf     *transport.Buffer
}

func (o *outFrame) size() int { return o.headLen + len(o.data) }

// writer turns frames into a byte stream.
type writer struct {
	conn     *Conn
	limit    int
	borrowed []atomic.Bool // on a client, the slots whose data is still needed
	queued   atomic.Int64  // bytes of data since the last flush

	// io is held while frames are read, which is never across a wait.
	io     sync.Mutex
	active []outFrame // taken from the queue
	next   int        // the first of them that is not through
	offset int        // how much of that one is
	iov    []unix.Iovec
	sealer *records // nil unless frames are sealed

	encrypted ciphertext

	mu         sync.Mutex // after io
	queue      []outFrame
	heartbeats int
	busy       bool // somebody is in write, or waits for the socket
	closed     bool
	idle       sync.Cond

	// Bound once, to spare an allocation each time.
	backgroundFn func()
	writeAllFn   func(uintptr) bool
}

func (w *writer) init(c *Conn) {
	w.conn = c
	w.idle.L = &w.mu
	w.backgroundFn = w.writeInBackground
	w.writeAllFn = func(uintptr) bool { return w.write(unlimitedRounds) }
}

func (w *writer) prepare(g transport.Geometry) {
	w.limit = g.QueueLimit()
	if !g.Server {
		w.borrowed = make([]atomic.Bool, g.Slots)
	}
}

func (w *writer) send(f *transport.Frame) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closed {
		return
	}
	if f.Heartbeat() && w.heartbeats == maxQueuedHeartbeats {
		return
	}
	if len(w.queue) >= w.limit {
		w.conn.Abort(fmt.Errorf("%w: it sends requests and does not read the replies", transport.ErrProtocol))
		return
	}
	switch {
	case f.Heartbeat():
		w.heartbeats++
	case f.Buf != nil:
		f.Buf.Retain()
	case w.borrows(f.Data):
		w.borrowed[f.Slot].Store(true)
	}
	w.queued.Add(int64(len(f.Data)))
	w.queue = append(w.queue, outFrame{slot: f.Slot, data: f.Data, buf: f.Buf})
	o := &w.queue[len(w.queue)-1]
	head := transport.AppendFrame(o.head[:SumsLen], f)
	o.headLen = len(head)
}

// borrows reports whether data is a client's payload.
func (w *writer) borrows(data []byte) bool { return len(data) > 0 && w.borrowed != nil }

func (w *writer) flush() {
	w.mu.Lock()
	queued := w.queued.Swap(0)
	if w.busy || len(w.queue) == 0 {
		w.mu.Unlock()
		return
	}
	w.busy = true
	w.mu.Unlock()

	if w.sealer != nil && queued >= parallelBytes {
		go w.backgroundFn()
		return
	}
	finished := w.write(inlineRounds)
	if !finished {
		go w.backgroundFn()
	}
}

func (w *writer) writeInBackground() {
	if err := w.conn.raw.Write(w.writeAllFn); err != nil {
		w.conn.fail(err)
		w.write(unlimitedRounds) // it finds the abort, and stops being busy
	}
}

// write writes, and refills from the queue up to rounds times. Its caller is the
// busy one. It returns true if it has finished, and is busy no longer.
func (w *writer) write(rounds int) (finished bool) {
	for {
		w.io.Lock()
		if w.conn.aborted() || w.activeSent() {
			switch w.refill(rounds) {
			case nothingLeft:
				w.io.Unlock()
				return true
			case outOfRounds:
				w.io.Unlock()
				return false
			case refilled:
				rounds--
			}
		}
		err := w.writeSome()
		w.io.Unlock()
		if errors.Is(err, unix.EAGAIN) {
			return false
		}
		if err != nil {
			w.conn.fail(err) // the next turn finds the abort
		}
	}
}

// activeSent reports whether the socket has all active frames. It needs w.io.
func (w *writer) activeSent() bool { return w.next == len(w.active) && !w.encrypted.waiting() }

type refillResult uint8

const (
	refilled refillResult = iota
	nothingLeft
	outOfRounds
)

// refill makes the queued frames active. It needs w.io.
//
// It finds the queue empty and stops being busy under one hold of w.mu. If a
// frame were queued between the two, its flush would leave it to a writer that
// has gone.
func (w *writer) refill(rounds int) refillResult {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.queue) == 0 || w.conn.aborted() {
		w.busy = false
		w.idle.Broadcast()
		return nothingLeft
	}
	if rounds == 0 {
		return outOfRounds
	}
	w.active, w.queue = w.queue, w.active[:0]
	w.next = 0
	w.heartbeats = 0
	return refilled
}

// writeSome makes one system call. It needs w.io.
func (w *writer) writeSome() (err error) {
	switch {
	case w.encrypted.waiting():
	case w.sealer != nil:
		err = w.sealSome()
	case w.conn.tls != nil:
		err = w.passOn(w.conn.tls.encrypt)
	default:
		return w.passOn(w.conn.writeVector)
	}
	if err != nil {
		return err
	}
	return w.encrypted.write(w.conn.fd)
}

// passOn gives the next frames, with their checksums, to a function that takes some of their bytes.
// It needs w.io.
func (w *writer) passOn(take func([]unix.Iovec) (int, error)) error {
	w.gather()
	n, err := take(w.iov)
	clear(w.iov)
	w.advance(n)
	return err
}

// sealSome encrypts the next frames, after which their data is no longer needed. It needs w.io.
func (w *writer) sealSome() (err error) {
	out := &w.encrypted
	out.mu.Lock()
	defer out.mu.Unlock()
	for w.next < len(w.active) && len(out.bytes) < encryptAhead {
		o := &w.active[w.next]
		out.bytes, err = w.sealer.sealFrame(out.bytes, o.head[SumsLen:o.headLen], o.data)
		if err != nil {
			return err
		}
		w.retire(o)
		w.next++
	}
	return nil
}

// gather points w.iov at what is to be written next. It needs w.io.
func (w *writer) gather() {
	iov := w.iov[:0]
	size := 0
	skip := w.offset
	end := min(len(w.active), w.next+maxWriteFrames)
	for i := w.next; i < end && size < maxWriteBytes; i++ {
		o := &w.active[i]
		head := o.head[:o.headLen]
		if !o.summed {
			SealHead(head, o.data)
			o.summed = true
		}
		iov = nowait.Append(iov, head[min(skip, len(head)):])
		iov = nowait.Append(iov, o.data[max(skip-len(head), 0):])
		size += o.size() - skip
		skip = 0
	}
	w.iov = iov
}

// advance notes that n more bytes are written. It needs w.io.
func (w *writer) advance(n int) {
	w.offset += n
	for w.next < len(w.active) {
		o := &w.active[w.next]
		if w.offset < o.size() {
			return
		}
		w.offset -= o.size()
		w.retire(o)
		w.next++
	}
}

// retire lets go of a frame's data.
func (w *writer) retire(o *outFrame) {
	if o.buf != nil {
		o.buf.Drop()
	} else if w.borrows(o.data) {
		w.borrowed[o.slot].Store(false)
	}
	o.data = nil
	o.buf = nil
}

// checkSent refuses a reply to a request whose data is still borrowed, since the
// reply would hand that data back to the caller. An honest reply can overtake
// the return of the system call that sent its request, so it waits for that.
func (w *writer) checkSent(slot int) error {
	if !w.borrowed[slot].Load() {
		return nil
	}
	w.io.Lock()
	defer w.io.Unlock()
	if w.borrowed[slot].Load() {
		return fmt.Errorf("%w: a reply came before its request was sent", transport.ErrProtocol)
	}
	return nil
}

// detach gives the slot's frame its own copy of the data. Its caller holds the
// session's lock, so it does not wait for a system call to return.
func (w *writer) detach(slot int) bool {
	if !w.borrowed[slot].Load() {
		return true
	}
	locked := w.io.TryLock()
	if !locked {
		return false
	}
	defer w.io.Unlock()
	w.mu.Lock()
	defer w.mu.Unlock()
	copyData(w.active, slot)
	copyData(w.queue, slot)
	w.borrowed[slot].Store(false)
	return true
}

func copyData(frames []outFrame, slot int) {
	for i := range frames {
		if frames[i].slot == slot {
			frames[i].data = slices.Clone(frames[i].data)
		}
	}
}

// close follows the connection's abort. It waits for the busy goroutine, so
// that nothing uses the descriptor or a frame's data once it returns.
func (w *writer) close() {
	w.mu.Lock()
	w.closed = true
	for w.busy {
		w.idle.Wait()
	}
	queue := w.queue
	w.queue = nil
	w.mu.Unlock()

	w.io.Lock()
	defer w.io.Unlock()
	for i := range w.active {
		w.retire(&w.active[i])
	}
	for i := range queue {
		w.retire(&queue[i])
	}
	w.active = nil
	w.next = 0
	w.encrypted.drop()
}
