package rtrs

import (
	"fmt"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/transport"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// MaxHeader is the most bytes in the header of a request or a reply.
const MaxHeader = transport.MaxHeader

const detachInterval = 2 * time.Millisecond

// Request is one exchange with the server. The caller owns it, leaves it alone
// from Submit until Done, and may use it again from inside Done on.
//
// Within a session the handler sees each request at most once, whatever paths
// fail. Requests may overtake each other.
type Request struct {
	Control bool   // takes a control permit, and so never waits for an I/O permit
	Share   int    // the share that its I/O permit counts against; see [SessionConfig.Shares]
	Header  []byte // at most MaxHeader bytes
	Data    []byte // sent; requests on many sessions may share it
	Into    []byte // receives the reply's data; a longer reply is an error

	// Done is called exactly once, when nothing touches Data or Into any more,
	// with the reply's header and the length of its data. header is valid
	// during the call. After an error, Into holds arbitrary bytes.
	//
	// No lock of this package is held, and the call is never on the stack of
	// Submit, Send, Cancel or a Batch's Flush. Done must not block. It may
	// submit requests, and should then pass b.
	Done func(header []byte, n int, err error, b *sched.Batch)

	next   *Request
	err    error   // while it waits for Done
	waiter *waiter // set if this is only Acquire's place in the queue
}

// clientSlot is the client's side of one of the server's buffers. A permit is
// the right to a slot.
type clientSlot struct {
	request  *Request    // nil once canceled and detached
	conn     *clientConn // where the reply is due
	seq      uint64
	since    time.Time
	canceled bool
	serial   uint64 // of the Permit that holds it
}

// awaits reports whether f, which came on c, is the reply that is due.
func (sl *clientSlot) awaits(c *clientConn, f *transport.Frame) bool {
	return sl.conn == c && sl.seq == f.Seq
}

// cancelPending reports whether the request is canceled, and its Done still due.
func (sl *clientSlot) cancelPending() bool { return sl.canceled && sl.request != nil }

// Submit sends r when b is flushed, or queues it, first come first served within
// its share, until it can have a permit of its class. While the session is down r fails with
// [ErrDown]. Submit never blocks and allocates nothing.
func (s *Session) Submit(r *Request, b *sched.Batch) {
	s.mu.Lock()
	out := s.submit(r)
	s.mu.Unlock()
	flushWith(b, out)
}

// Cancel has r's Done called soon with [ErrCanceled], unless it is done or
// about to be. The handler may still see r, whole. Its permit stays taken until
// the server answers or the session ends.
func (s *Session) Cancel(r *Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// r may be done and in use elsewhere, so it is looked for and not looked at.
	for i := range s.slots {
		if s.slots[i].request == r {
			s.slots[i].canceled = true
			s.detach(i)
			return
		}
	}
	wasWaiting := s.permits.withdraw(r)
	if wasWaiting {
		s.completer.add(r, ErrCanceled)
	}
}

// flushWith has c, which may be nil, flushed with b.
func flushWith(b *sched.Batch, c transport.Conn) {
	if c != nil {
		b.Add(c)
	}
}

func (s *Session) detachAgain() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.detaching = false
	for i := range s.slots {
		if s.slots[i].cancelPending() {
			s.detach(i)
		}
	}
}

// The methods below need s.mu. Those that return a connection leave it to
// their caller to flush it, once the lock is let go.

func (s *Session) submit(r *Request) transport.Conn {
	if err := s.check(r); err != nil {
		s.completer.add(r, err)
		return nil
	}
	class := s.permits.class(r.Control)
	share := r.Share
	if r.Control {
		share = 0
	}
	if !class.mayTake(share) {
		class.wait(share, r)
		return nil
	}
	return s.start(class.take(share), r)
}

// check returns why r cannot be sent, or nil.
func (s *Session) check(r *Request) error {
	if len(r.Header) > MaxHeader || len(r.Data) > s.geo.MaxData {
		return fmt.Errorf("a request with a header of %d bytes and %d bytes of data; the limits are %d and %d",
			len(r.Header), len(r.Data), MaxHeader, s.geo.MaxData)
	}
	if r.Share < 0 || r.Share >= len(s.permits.io.shares) {
		return fmt.Errorf("a request for share %d, in a session with %d", r.Share, len(s.permits.io.shares))
	}
	return s.downErr
}

// start puts r in a slot, and sends it.
func (s *Session) start(slot int, r *Request) transport.Conn {
	s.inFlight++
	s.slots[slot] = clientSlot{request: r, seq: s.nextSeq(), since: s.ep.rt.Now()}
	return s.transmit(slot, 0)
}

// transmit sends a slot's request on the path that the policy chooses.
func (s *Session) transmit(slot int, flags transport.Flags) transport.Conn {
	p := s.router.choose(s.cfg.Policy)
	sl := &s.slots[slot]
	f := transport.Frame{Kind: transport.KindRequest, Flags: flags, Slot: slot, Seq: sl.seq}
	var bytes int
	if sl.request == nil {
		f.Flags |= transport.FlagVoid
	} else {
		f.Header = sl.request.Header
		f.Data = sl.request.Data
		bytes = len(f.Data) + len(sl.request.Into)
	}
	sl.conn = p.nextConn(bytes)
	p.inFlight++
	p.requests++
	p.sent += uint64(len(f.Data))
	sl.conn.wire.Send(f)
	return sl.conn.wire
}

// detach completes a canceled request as soon as its connection lets go of it.
// Done hands the memory back to the caller. If that came first, the caller could
// change data that is half sent, and the handler would get a mix of old and new.
func (s *Session) detach(slot int) {
	sl := &s.slots[slot]
	detached := sl.conn.wire.Detach(slot)
	if detached {
		s.completeCanceled(sl)
		return
	}
	if !s.detaching {
		s.detaching = true
		s.ep.rt.AfterFunc(detachInterval, s.detachAgain)
	}
}

// completeCanceled leaves the slot taken: the server may still use its buffer.
func (s *Session) completeCanceled(sl *clientSlot) {
	s.completer.add(sl.request, ErrCanceled)
	sl.request = nil
}
