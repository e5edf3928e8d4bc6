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

// Submit sends r when b is flushed, or queues it, first come first served,
// until a permit of its class is free. While the session is down r fails with
// [ErrDown]. Submit never blocks and allocates nothing.
func (s *Session) Submit(r *Request, b *sched.Batch) {
	var out transport.Conn
	s.mu.Lock()
	class := s.class(r.Control)
	if err := s.admit(r); err != nil {
		s.finish(r, err)
	} else if slot, ok := class.take(); ok {
		out = s.launch(slot, r)
	} else {
		class.waiting.push(r)
	}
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
	if s.io.waiting.remove(r) || s.control.waiting.remove(r) {
		s.finish(r, ErrCanceled)
	}
}

func flushWith(b *sched.Batch, c transport.Conn) {
	if c != nil {
		b.Add(c)
	}
}

// deliver calls Done for the requests that ended without a reply.
func (s *Session) deliver() {
	var b sched.Batch
	s.mu.Lock()
	for s.finished.head != nil {
		queue := s.finished
		s.finished = requestQueue{}
		s.mu.Unlock()
		for r := queue.pop(); r != nil; r = queue.pop() {
			r.Done(nil, 0, r.err, &b)
		}
		b.Flush()
		s.mu.Lock()
	}
	s.delivering = false
	if s.closed {
		s.mu.Broadcast()
	}
	s.mu.Unlock()
}

func (s *Session) detachAgain() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.detaching = false
	for i := range s.slots {
		if s.slots[i].canceled && s.slots[i].request != nil {
			s.detach(i)
		}
	}
}

// The methods below need s.mu.

func (s *Session) admit(r *Request) error {
	if len(r.Header) > MaxHeader || len(r.Data) > s.geo.MaxData {
		return fmt.Errorf("a request with a header of %d bytes and %d bytes of data; the limits are %d and %d",
			len(r.Header), len(r.Data), MaxHeader, s.geo.MaxData)
	}
	return s.downErr
}

// launch puts r in a slot, and returns the connection to flush.
func (s *Session) launch(slot int, r *Request) transport.Conn {
	s.seq++
	s.inFlight++
	s.slots[slot] = permitSlot{request: r, seq: s.seq, since: s.ep.rt.Now()}
	return s.transmit(slot, 0)
}

// transmit sends a slot's request on the path that the policy chooses.
func (s *Session) transmit(slot int, flags transport.Flags) transport.Conn {
	s.lastChoice = s.cfg.Policy.choose(s.carriers, s.lastChoice)
	p := s.carriers[s.lastChoice]
	sl := &s.slots[slot]
	sl.link = p.nextLink()
	f := transport.Frame{Kind: transport.KindRequest, Flags: flags, Slot: slot, Seq: sl.seq}
	if sl.request != nil {
		f.Header, f.Data = sl.request.Header, sl.request.Data
	} else {
		f.Flags |= transport.FlagVoid
	}
	p.inFlight++
	p.requests++
	p.sent += uint64(len(f.Data))
	sl.link.conn.Send(f)
	return sl.link.conn
}

// detach completes a canceled request as soon as its link lets go of it.
func (s *Session) detach(slot int) {
	sl := &s.slots[slot]
	if sl.link.conn.Detach(slot) {
		s.finish(sl.request, ErrCanceled)
		sl.request = nil
	} else if !s.detaching {
		s.detaching = true
		s.ep.rt.AfterFunc(detachInterval, s.detachAgain)
	}
}

// finish has r's Done called on another goroutine, in order.
func (s *Session) finish(r *Request, err error) {
	r.err = err
	s.finished.push(r)
	if !s.delivering {
		s.delivering = true
		s.ep.rt.Go(s.deliverFn)
	}
}

// requestQueue is first in, first out, and linked through the requests.
type requestQueue struct{ head, tail *Request }

func (q *requestQueue) push(r *Request) {
	r.next = nil
	if q.head == nil {
		q.head = r
	} else {
		q.tail.next = r
	}
	q.tail = r
}

func (q *requestQueue) pop() *Request {
	r := q.head
	if r != nil {
		q.remove(r)
	}
	return r
}

func (q *requestQueue) remove(r *Request) bool {
	var before *Request
	for at := &q.head; *at != nil; before, at = *at, &(*at).next {
		if *at == r {
			*at, r.next = r.next, nil
			if q.tail == r {
				q.tail = before
			}
			return true
		}
	}
	return false
}
