package link

import (
	"errors"
	"sync"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

var (
	// ErrTimeout ends a call that has had its time.
	ErrTimeout = errors.New("no answer in time")
	// ErrAborted ends a call whose answer is no longer wanted.
	ErrAborted = errors.New("given up")
)

// Buffer holds the data of any message.
type Buffer [wire.MaxData]byte

var buffers = sync.Pool{New: func() any { return new(Buffer) }}

// NewBuffer returns a buffer with any contents.
func NewBuffer() *Buffer { return buffers.Get().(*Buffer) }

// Free gives a buffer back.
func (b *Buffer) Free() { buffers.Put(b) }

// Call is one request. A control request has Body and Answer, any other Data and Into.
type Call struct {
	wire.Header
	Body, Answer wire.Message
	Data, Into   []byte

	Timeout time.Duration
	// Abort is looked at whenever the monitor is woken.
	Abort func() bool
	// Extend, if set, is asked at each time-out whether to wait as long again. It may block.
	Extend func() bool

	// Reply and N, the number of bytes in Into, are set by Do.
	Reply wire.Reply
	N     int
}

// Do makes a call. The caller holds mon, which is released meanwhile.
func (l *Link) Do(mon *sched.Monitor, c *Call) error {
	if err := l.Connect(mon, c.Timeout, c.aborted); err != nil {
		return err
	}
	var header [wire.HeaderLen]byte
	c.Put(&header)
	r := rtrs.Request{Control: c.Op.Control(), Header: header[:], Data: c.Data, Into: c.Into}
	if r.Control {
		buf := NewBuffer()
		defer buf.Free()
		r.Data = wire.Encode(c.Body)
		r.Into = buf[:]
	}
	err := l.exchange(mon, c, &r)
	if refusal, ok := errors.AsType[*wire.Refusal](err); ok && r.Control && c.N > 0 {
		refusal.Text = wire.Printable(string(r.Into[:min(c.N, 1024)]))
	}
	if err != nil {
		return err
	}
	if c.Answer == nil {
		return nil
	}
	return wire.Decode(r.Into[:c.N], c.Answer)
}

// exchange returns only once the transport has given r back, also after a
// time-out, since until then it may write to r's buffers.
func (l *Link) exchange(mon *sched.Monitor, c *Call, r *rtrs.Request) error {
	var done bool
	var result error
	r.Done = func(header []byte, n int, err error, _ *sched.Batch) {
		mon.Lock()
		defer mon.Unlock()
		if err == nil {
			c.Reply, err = wire.ParseReply(header)
		}
		c.N = n
		result = err
		done = true
		mon.Broadcast()
	}
	l.Submit(r, nil)
	c.wait(mon, func() bool { return done || c.aborted() })
	if done {
		return result
	}
	why := ErrTimeout
	if c.aborted() {
		why = ErrAborted
	}
	l.Cancel(r)
	mon.Until(func() bool { return done })
	if errors.Is(result, rtrs.ErrCanceled) {
		return why
	}
	return result
}

// wait gives the call its time, and as many extensions as it is granted.
func (c *Call) wait(mon *sched.Monitor, over func() bool) {
	for {
		inTime := mon.Within(c.Timeout, over)
		if inTime || c.Extend == nil {
			return
		}
		extended := c.Extend()
		if !extended {
			return
		}
	}
}

func (c *Call) aborted() bool { return c.Abort != nil && c.Abort() }

// Connect waits for the outcome of a new session's first attempt. The caller holds mon.
func (l *Link) Connect(mon *sched.Monitor, timeout time.Duration, abort func() bool) error {
	settled := func() bool { return abort() || !errors.Is(l.Err(), rtrs.ErrConnecting) }
	if !settled() {
		stop := l.watch(mon)
		defer stop()
		mon.Within(timeout, settled)
	}
	if abort() {
		return ErrAborted
	}
	return l.Err()
}
