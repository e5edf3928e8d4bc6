package tcp

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/rmr-nbd/rmr/pkg/internal/nowait"
	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/transport"
)

const (
	readBufferSize = 256 << 10
	// After a payload of LargePayload bytes another is likely, so a read takes
	// only lookAhead bytes beyond it. That finds the next head, and leaves its
	// payload to be read straight into place.
	LargePayload = 32 << 10
	lookAhead    = 1 << 10
	// A batch ends when the socket is empty, or after this many bytes.
	maxBatchBytes = 512 << 10
	// It also ends once its answers have this many, which are then still in the cache.
	maxAnswerBytes = 256 << 10
)

// reader turns a byte stream into frames. Apart from detach and the pool,
// it belongs to the connection's goroutine.
type reader struct {
	geo     transport.Geometry
	sink    transport.Sink
	lender  transport.Lender
	out     *writer
	buffers bufferPool

	buf     []byte // its length is what waits to be parsed
	large   bool
	batched int
	iov     [2]unix.Iovec
	header  [transport.MaxHeader]byte
	spare   []byte // for a reply that has nowhere else to go

	// mu is held while the data of an open frame is touched, which may be lent.
	mu     sync.Mutex
	open   bool // frame's head has come, and filled bytes of its data
	frame  transport.Frame
	filled int
	sum    uint32
}

func (r *reader) init(g transport.Geometry, out *writer) {
	r.geo, r.out, r.buffers.size = g, out, g.MaxData
}

func (r *reader) attach(s transport.Sink) {
	r.sink, r.buf = s, make([]byte, 0, readBufferSize)
	r.lender, _ = s.(transport.Lender)
}

// space is where the next bytes go, if not into an open frame.
func (r *reader) space() []byte { return r.buf[len(r.buf):cap(r.buf)] }

// readFrom reads once without blocking, and reports whether more may be there.
func (r *reader) readFrom(fd uintptr) (n int, more bool, err error) {
	space := r.space()
	if r.large {
		space = space[:lookAhead]
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	var missing []byte
	if r.open {
		missing = r.frame.Data[r.filled:]
	}
	iov := nowait.Append(nowait.Append(r.iov[:0], missing), space)
	switch n, err = nowait.ReadVector(fd, iov); {
	case errors.Is(err, unix.EAGAIN):
		return 0, false, nil
	case err != nil:
		return 0, false, err
	case n == 0:
		return 0, false, io.EOF
	}
	direct := min(n, len(missing))
	r.filled += direct
	r.batched += direct
	r.extend(n - direct)
	return n, n == len(missing)+len(space), nil
}

// extend takes n bytes that were put into space.
func (r *reader) extend(n int) {
	r.buf = r.buf[:len(r.buf)+n]
	r.batched += n
}

// consume passes on every frame that is whole.
func (r *reader) consume() (err error) {
	rest := r.buf
	for err == nil {
		if r.out.queued.Load() >= maxAnswerBytes {
			r.endBatch()
		}
		if r.open {
			var whole bool
			if rest, whole, err = r.fill(rest); !whole {
				break
			}
		} else if len(rest) >= SumsLen+transport.PrefixLen && len(rest) >= SumsLen+transport.FrameHeadLen(rest[SumsLen:]) {
			rest, err = r.begin(rest)
		} else {
			break
		}
	}
	r.buf = r.buf[:copy(r.buf, rest)]
	if r.batched >= maxBatchBytes {
		r.endBatch()
	}
	return err
}

func (r *reader) endBatch() {
	r.batched = 0
	r.sink.Drained()
}

// begin takes the head at the start of p, and returns what it has not used.
func (r *reader) begin(p []byte) (rest []byte, err error) {
	end := SumsLen + transport.FrameHeadLen(p[SumsLen:])
	if binary.LittleEndian.Uint32(p) != checksum(p[4:end]) {
		return nil, errChecksum
	}
	sum, rest := binary.LittleEndian.Uint32(p[4:]), p[end:]
	f, size, err := transport.ParseFrame(p[SumsLen:end], r.geo)
	if err != nil {
		return nil, err
	}
	if !f.Heartbeat() {
		r.large = size >= LargePayload
	}
	if f.Kind == transport.KindReply && !r.out.letGo(f.Slot) {
		return nil, fmt.Errorf("%w: a reply came before its request was sent", transport.ErrProtocol)
	}
	if f.Kind != transport.KindRequest && size <= len(rest) {
		if f.Data = rest[:size]; checksum(f.Data) != sum {
			return nil, errChecksum
		}
		return rest[size:], r.sink.Receive(f)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.frame, r.filled, r.sum = f, 0, sum
	r.frame.Header = append(r.header[:0], f.Header...)
	err = r.place(size)
	r.open = err == nil
	return rest, err
}

// place finds the destination of the frame's data. It needs r.mu.
func (r *reader) place(size int) (err error) {
	f := &r.frame
	if f.Kind == transport.KindRequest {
		if f.Buf, err = r.buffers.get(); err == nil {
			f.Data = f.Buf.Mem[:size]
		}
		return err
	}
	if r.lender != nil {
		f.Data = r.lender.Lend(f, size)
	}
	if f.Data == nil {
		r.spare = slices.Grow(r.spare[:0], size)
		f.Data = r.spare[:size]
	}
	return nil
}

// fill adds the start of p to the open frame, and passes that on if it is whole.
func (r *reader) fill(p []byte) (rest []byte, whole bool, err error) {
	r.mu.Lock()
	f := r.frame
	n := copy(f.Data[r.filled:], p)
	if r.filled += n; r.filled < len(f.Data) {
		r.mu.Unlock()
		return nil, false, nil
	}
	if checksum(f.Data) != r.sum {
		r.mu.Unlock()
		return nil, false, errChecksum
	}
	r.open, r.frame = false, transport.Frame{}
	r.mu.Unlock()
	return p[n:], true, r.sink.Receive(f)
}

// detach ends the loan of a request's Into in the middle of its reply.
func (r *reader) detach(slot int) bool {
	if !r.mu.TryLock() {
		return false
	}
	defer r.mu.Unlock()
	if r.open && r.frame.Slot == slot {
		r.frame.Data = slices.Clone(r.frame.Data)
	}
	return true
}

func (r *reader) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.frame.Buf != nil {
		r.frame.Buf.Drop()
	}
	r.open, r.frame, r.buf, r.spare, r.iov = false, transport.Frame{}, nil, nil, [2]unix.Iovec{}
	r.buffers.close()
}
