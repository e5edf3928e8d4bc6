package tcp

// Reading. This file parses frames with checksums, and read_sealed.go sealed ones.
//
// Bytes go into one buffer, where heads are parsed. A small reply is passed on
// from there. Any other frame is opened: it gets a destination (a landing buffer,
// or the memory that its request lent), and what is still to come of its data is
// read straight into that.
//
// A cancel on another goroutine can take lent memory back in the middle of a
// frame. So the open frame's data is touched only under reader.mu.

import (
	"encoding/binary"
	"errors"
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

	unsealer *unsealer // nil unless frames are sealed

	buf     []byte // its length is what waits to be parsed
	large   bool   // the last payload was a large one
	batched int    // bytes since the last batch ended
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
	r.geo = g
	r.out = out
	r.buffers.size = g.MaxData
}

func (r *reader) attach(s transport.Sink) {
	r.sink = s
	size := readBufferSize
	if r.unsealer != nil {
		size = max(size, sealedLen(r.geo.MaxData)+lookAhead)
	}
	r.buf = make([]byte, 0, size)
	r.lender, _ = s.(transport.Lender)
}

// space is where the next bytes go, if not into an open frame.
func (r *reader) space() []byte { return r.buf[len(r.buf):cap(r.buf)] }

// spaceToNextHead is as much of the space as is needed to find the next head.
func (r *reader) spaceToNextHead() []byte {
	if r.unsealer == nil {
		return r.space()[:lookAhead]
	}
	missing := max(0, r.unsealer.awaited()-len(r.buf))
	return r.space()[:missing+lookAhead]
}

// readFrom reads once without blocking, and reports whether more may be there.
func (r *reader) readFrom(fd uintptr) (n int, more bool, err error) {
	space := r.space()
	if r.large {
		space = r.spaceToNextHead()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	var missing []byte
	if r.open {
		missing = r.frame.Data[r.filled:]
	}
	iov := nowait.Append(r.iov[:0], missing)
	iov = nowait.Append(iov, space)
	n, err = nowait.ReadVector(fd, iov)
	switch {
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
func (r *reader) consume() error {
	parse := (*reader).parse
	if r.unsealer != nil {
		parse = (*reader).parseSealed
	}
	rest, err := parse(r, r.buf)
	if err != nil {
		return err
	}
	kept := copy(r.buf, rest)
	r.buf = r.buf[:kept]
	if r.batched >= maxBatchBytes {
		r.endBatch()
	}
	return nil
}

// parse returns the end of p, which is less than a head.
func (r *reader) parse(p []byte) (rest []byte, err error) {
	for {
		r.limitAnswers()
		switch {
		case r.open:
			p, err = r.fill(p)
			if err != nil {
				return nil, err
			}
			if r.open {
				return nil, nil // it has taken all of p, and needs more
			}
		case hasHead(p):
			p, err = r.begin(p)
			if err != nil {
				return nil, err
			}
		default:
			return p, nil
		}
	}
}

// hasHead reports whether p starts with the whole head of a frame.
func hasHead(p []byte) bool {
	return len(p) >= SumsLen+transport.PrefixLen && len(p) >= SumsLen+transport.FrameHeadLen(p[SumsLen:])
}

func (r *reader) limitAnswers() {
	if r.out.queued.Load() >= maxAnswerBytes {
		r.endBatch()
	}
}

func (r *reader) endBatch() {
	r.batched = 0
	r.sink.Drained()
}

// begin takes the head at the start of p, and returns what it has not used.
func (r *reader) begin(p []byte) (rest []byte, err error) {
	end := SumsLen + transport.FrameHeadLen(p[SumsLen:])
	headSum := binary.LittleEndian.Uint32(p)
	dataSum := binary.LittleEndian.Uint32(p[4:])
	if headSum != checksum(p[4:end]) {
		return nil, errChecksum
	}
	f, size, err := r.parseHead(p[SumsLen:end])
	if err != nil {
		return nil, err
	}
	rest = p[end:]
	if f.Kind == transport.KindRequest || size > len(rest) {
		return rest, r.openFrame(&f, size, dataSum)
	}
	f.Data = rest[:size]
	if checksum(f.Data) != dataSum {
		return nil, errChecksum
	}
	return rest[size:], r.sink.Receive(f)
}

// parseHead takes a prefix and header that have arrived intact, and returns the length of their data.
func (r *reader) parseHead(head []byte) (f transport.Frame, size int, err error) {
	f, size, err = transport.ParseFrame(head, r.geo)
	if err != nil {
		return f, 0, err
	}
	if !f.Heartbeat() {
		r.large = size >= LargePayload
	}
	if f.Kind == transport.KindReply {
		err = r.out.checkSent(f.Slot)
	}
	return f, size, err
}

// openFrame makes f the open frame. Its header is copied, since the buffer that
// it lies in is used again before the data is whole.
func (r *reader) openFrame(f *transport.Frame, size int, sum uint32) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.frame = *f
	r.frame.Header = append(r.header[:0], f.Header...)
	r.filled = 0
	r.sum = sum
	if f.Kind == transport.KindRequest {
		buf, err := r.buffers.get()
		if err != nil {
			return err
		}
		r.frame.Buf = buf
		r.frame.Data = buf.Mem[:size]
	} else {
		r.frame.Data = r.replyDestination(size)
	}
	r.open = true
	return nil
}

// replyDestination needs r.mu.
func (r *reader) replyDestination(size int) []byte {
	if lent := r.lent(&r.frame, size); lent != nil {
		return lent
	}
	r.spare = slices.Grow(r.spare[:0], size)
	return r.spare[:size]
}

// lent returns the memory that a reply's request has for its data, or nil. It needs r.mu.
func (r *reader) lent(reply *transport.Frame, size int) []byte {
	if r.lender == nil {
		return nil
	}
	return r.lender.Lend(reply, size)
}

// fill adds the start of p to the open frame, and passes that on if it is whole.
func (r *reader) fill(p []byte) (rest []byte, err error) {
	r.mu.Lock()
	f := r.frame
	n := copy(f.Data[r.filled:], p)
	r.filled += n
	if r.filled < len(f.Data) {
		r.mu.Unlock()
		return nil, nil
	}
	if checksum(f.Data) != r.sum {
		r.mu.Unlock()
		return nil, errChecksum
	}
	r.open = false
	r.frame = transport.Frame{}
	r.mu.Unlock()
	return p[n:], r.sink.Receive(f)
}

// detach ends the loan of a request's Into in the middle of its reply.
//
// It must not wait for r.mu. Its caller holds the session's lock, and the reader
// takes that lock in Lend while it holds r.mu.
func (r *reader) detach(slot int) bool {
	locked := r.mu.TryLock()
	if !locked {
		return false
	}
	defer r.mu.Unlock()
	if r.open && r.frame.Slot == slot {
		r.frame.Data = slices.Clone(r.frame.Data)
	}
	return true
}

// close lets go of all memory, since a dead connection can stay referenced for long.
func (r *reader) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.frame.Buf != nil {
		r.frame.Buf.Drop()
	}
	r.open = false
	r.frame = transport.Frame{}
	r.buf = nil
	r.spare = nil
	clear(r.iov[:])
	r.buffers.close()
}
