package tcp

import (
	"errors"
	"fmt"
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
	// Heartbeats beyond this many in the queue are dropped.
	maxQueuedHeartbeats = 8
)

// outFrame is a frame on its way into the socket.
type outFrame struct {
	head    [maxHead]byte
	headLen int
	sealed  bool
	slot    int
	data    []byte
	buf     *transport.Buffer
}

// writer sends on the goroutine that flushes, without blocking. Only when
// the socket is full does a goroutine of its own take over, until all is sent.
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

	mu         sync.Mutex // after io
	queue      []outFrame
	heartbeats int
	busy       bool // somebody is in pump, or waits for the socket
	closed     bool
	idle       sync.Cond

	// Bound once, to spare an allocation each time.
	waitFn func()
	pumpFn func(uintptr) bool
}

func (w *writer) init(c *Conn) {
	w.conn, w.idle.L = c, &w.mu
	w.waitFn, w.pumpFn = w.wait, func(uintptr) bool { return w.pump(-1) }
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
	switch {
	case w.closed || f.Heartbeat() && w.heartbeats == maxQueuedHeartbeats:
		return
	case len(w.queue) >= w.limit:
		w.conn.Abort(fmt.Errorf("%w: it sends requests and does not read the replies", transport.ErrProtocol))
		return
	case f.Heartbeat():
		w.heartbeats++
	case f.Buf != nil:
		f.Buf.Retain()
	case len(f.Data) > 0 && w.borrowed != nil:
		w.borrowed[f.Slot].Store(true)
	}
	w.queued.Add(int64(len(f.Data)))
	w.queue = append(w.queue, outFrame{slot: f.Slot, data: f.Data, buf: f.Buf})
	o := &w.queue[len(w.queue)-1]
	o.headLen = len(transport.AppendFrame(o.head[:SumsLen], f))
}

func (w *writer) flush() {
	w.mu.Lock()
	w.queued.Store(0)
	mine := !w.busy && len(w.queue) > 0
	w.busy = w.busy || mine
	w.mu.Unlock()
	if mine && !w.pump(inlineRounds) {
		go w.waitFn()
	}
}

func (w *writer) wait() {
	if err := w.conn.raw.Write(w.pumpFn); err != nil {
		w.conn.fail(err)
		w.pump(-1)
	}
}

// pump writes, and refills from the queue up to rounds times, or without end if
// that is negative. It returns true if it has finished and given up being busy.
func (w *writer) pump(rounds int) bool {
	for {
		w.io.Lock()
		if w.conn.cause.Load() != nil || w.next == len(w.active) && !w.conn.tls.backlog() {
			if more, finished := w.refill(rounds != 0); !more {
				w.io.Unlock()
				return finished
			}
			rounds--
		}
		err := w.writeSome()
		w.io.Unlock()
		if errors.Is(err, unix.EAGAIN) {
			return false
		} else if err != nil {
			w.conn.fail(err)
		}
	}
}

// refill needs w.io.
func (w *writer) refill(allowed bool) (more, finished bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.queue) == 0 || w.conn.cause.Load() != nil {
		w.busy = false
		w.idle.Broadcast()
		return false, true
	}
	if allowed {
		w.active, w.queue, w.next, w.heartbeats = w.queue, w.active[:0], 0, 0
	}
	return allowed, false
}

// writeSome makes one system call. It needs w.io.
func (w *writer) writeSome() (err error) {
	iov, size, skip := w.iov[:0], 0, w.offset
	for i := w.next; i < min(len(w.active), w.next+maxWriteFrames) && size < maxWriteBytes; i++ {
		o := &w.active[i]
		head := o.head[:o.headLen]
		if !o.sealed {
			SealHead(head, o.data)
			o.sealed = true
		}
		iov = nowait.Append(iov, head[min(skip, len(head)):])
		iov = nowait.Append(iov, o.data[max(skip-len(head), 0):])
		size, skip = size+len(head)+len(o.data)-skip, 0
	}
	var n int
	if tls := w.conn.tls; tls != nil {
		n, err = tls.write(iov)
	} else {
		n, err = nowait.WriteVector(w.conn.fd, iov)
	}
	clear(iov)
	w.iov = iov
	for w.offset += n; w.next < len(w.active); w.next++ {
		o := &w.active[w.next]
		if w.offset < o.headLen+len(o.data) {
			break
		}
		w.offset -= o.headLen + len(o.data)
		w.retire(o)
	}
	return err
}

func (w *writer) retire(o *outFrame) {
	if o.buf != nil {
		o.buf.Drop()
	} else if len(o.data) > 0 && w.borrowed != nil {
		w.borrowed[o.slot].Store(false)
	}
	o.data, o.buf = nil, nil
}

// letGo reports whether the slot's data has been sent. A reply can overtake the
// return of the system call that sent its request, so it waits for that.
func (w *writer) letGo(slot int) bool {
	if !w.borrowed[slot].Load() {
		return true
	}
	w.io.Lock()
	defer w.io.Unlock()
	return !w.borrowed[slot].Load()
}

// detach gives the slot's frame its own copy of the data.
func (w *writer) detach(slot int) bool {
	if !w.borrowed[slot].Load() {
		return true
	}
	if !w.io.TryLock() {
		return false
	}
	defer w.io.Unlock()
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, frames := range [][]outFrame{w.active, w.queue} {
		for i := range frames {
			if o := &frames[i]; o.slot == slot {
				o.data = slices.Clone(o.data)
			}
		}
	}
	w.borrowed[slot].Store(false)
	return true
}

// close follows the connection's abort.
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
	for _, frames := range [][]outFrame{w.active, queue} {
		for i := range frames {
			w.retire(&frames[i])
		}
	}
	w.active, w.next = nil, 0
}
