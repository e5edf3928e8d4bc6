package nbd

import (
	"io"
	"slices"
	"sync/atomic"
	"time"

	"github.com/rmr-nbd/rmr/pkg/sched"
)

const (
	minReadBuffer = 8 << 10 // all that an idle connection has
	maxReadBuffer = 256 << 10
	// From this size on, a payload is worth a system call of its own to save a copy.
	directPayload = 32 << 10
)

// input is a buffered reader that flushes the batch before each call that could block.
type input struct {
	src        io.Reader
	batch      *sched.Batch
	buf        []byte
	start, end int
	reads      uint64 // calls to src so far
	large      bool   // the last payload was large, so the next may be
	pace       pace
}

func (in *input) read(p []byte) (int, error) {
	in.batch.Flush()
	in.reads++
	n, err := in.src.Read(p)
	if n > 0 {
		return n, nil // an error will come again
	}
	return 0, err
}

// fill reads more, up to limit bytes, and returns how many.
func (in *input) fill(limit int) (int, error) {
	rest := in.buf[in.start:in.end]
	switch {
	case len(in.buf) > maxReadBuffer: // only after prepend
		in.buf = make([]byte, maxReadBuffer)
	case in.end == len(in.buf) && len(in.buf) < maxReadBuffer:
		in.buf = make([]byte, min(max(2*len(in.buf), minReadBuffer), maxReadBuffer))
	}
	in.start = 0
	in.end = copy(in.buf, rest)
	n, err := in.read(in.buf[in.end:min(in.end+limit, len(in.buf))])
	in.end += n
	return n, err
}

func (in *input) header() (header, error) {
	for in.end-in.start < requestSize {
		limit := maxReadBuffer
		if in.large {
			limit = requestSize
		}
		if _, err := in.fill(limit); err != nil {
			return header{}, err
		}
	}
	in.large = false
	h, ok := parseHeader(in.buf[in.start:in.end])
	if !ok {
		return header{}, errBadMagic
	}
	in.start += requestSize
	return h, nil
}

// take copies what is buffered to dst, and returns the part of dst that is still to fill.
func (in *input) take(dst []byte) []byte {
	n := copy(dst, in.buf[in.start:in.end])
	in.start += n
	return dst[n:]
}

// unread returns the bytes that are buffered.
func (in *input) unread() []byte { return in.buf[in.start:in.end] }

// prepend puts bytes before those that are buffered.
func (in *input) prepend(first, second []byte) {
	in.buf = slices.Concat(first, second, in.unread())
	in.start = 0
	in.end = len(in.buf)
}

// payload fills dst. If it fails, it returns how many bytes are left to read.
func (in *input) payload(dst []byte) (left int, err error) {
	in.large = len(dst) >= directPayload
	dst = in.take(dst)
	if len(dst) == 0 {
		return 0, nil
	}
	in.pace.begin()
	defer in.pace.end()
	for len(dst) > 0 {
		var n int
		if in.large {
			n, err = in.read(dst)
			dst = dst[n:]
		} else {
			n, err = in.fill(maxReadBuffer)
			dst = in.take(dst)
		}
		if err != nil {
			return len(dst), err
		}
		in.pace.moved(n)
	}
	return 0, nil
}

// skip discards the payload of a refused write. If it fails, it returns how many bytes are left to read.
func (in *input) skip(n int64) (left int64, err error) {
	for {
		have := min(n, int64(in.end-in.start))
		in.start += int(have)
		n -= have
		if n == 0 {
			return 0, nil
		}
		if _, err := in.fill(maxReadBuffer); err != nil {
			return n, err
		}
	}
}

// paceStep is the progress that counts as moving. Less would let a trickle hold memory for ever.
const paceStep = 256 << 10

var epoch = time.Now()

// pace lets other goroutines see for how long a transfer has been waiting on the peer.
type pace struct {
	since atomic.Int64 // after epoch, or 0 between transfers
	bytes int
}

func (p *pace) begin() {
	p.bytes = 0
	p.since.Store(int64(time.Since(epoch)) | 1) // never 0
}

func (p *pace) moved(n int) {
	p.bytes += n
	if p.bytes >= paceStep {
		p.begin()
	}
}

func (p *pace) end() { p.since.Store(0) }

func (p *pace) inTransfer() bool { return p.since.Load() != 0 }

func (p *pace) stalled(limit time.Duration) bool {
	since := p.since.Load()
	return since != 0 && time.Since(epoch)-time.Duration(since) > limit
}
