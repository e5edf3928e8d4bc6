package rtrs

import (
	"fmt"
	"slices"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/transport"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// clientConn is one running connection of a path, on the client. It is the
// transport's sink.
type clientConn struct {
	s    *Session
	path *path
	wire transport.Conn

	// Guarded by s.mu.
	silence silence
	pingSeq uint64 // the ping that is being timed, or 0
	pingAt  time.Time

	// Owned by the connection's goroutine.
	batch sched.Batch
	poll  pollClock
}

func (c *clientConn) Receive(f transport.Frame) error {
	switch {
	case f.Kind != transport.KindPong:
		c.receiveReply(&f)
	case f.Seq == wakeSeq:
		c.receiveWake()
	default:
		c.receivePong(f.Seq)
	}
	return nil
}

// receiveReply completes a request. It takes the request out of its slot before
// it lets go of the lock, so that a Cancel at that moment cannot complete it a
// second time.
func (c *clientConn) receiveReply(f *transport.Frame) {
	s := c.s
	c.poll.count(s.ep.rt)
	s.mu.Lock()
	sl := &s.slots[f.Slot]
	if !sl.awaits(c, f) {
		s.mu.Unlock()
		return // the second reply to a request that arrived twice
	}
	r := sl.request
	sl.request = nil
	n, err := c.copyReply(r, f.Data)

	p := c.path
	p.completed(c.poll.frames)
	p.answered(c.poll.now.Sub(sl.since))
	p.received += uint64(len(f.Data))
	p.inFlight--
	s.inFlight--
	out := s.freeSlot(f.Slot)
	s.mu.Unlock()

	flushWith(&c.batch, out)
	if r != nil {
		r.Done(f.Header, n, err, &c.batch)
	}
}

// copyReply puts a reply's data into r.Into. r is nil if it was canceled.
//
// It needs s.mu, and lets go of it while it copies. The slot stays taken
// meanwhile: data may lie in the slot's landing buffer, where the reply to the
// next request would overwrite it.
func (c *clientConn) copyReply(r *Request, data []byte) (n int, err error) {
	if r == nil || len(data) == 0 {
		return 0, nil
	}
	if len(data) > len(r.Into) {
		return 0, fmt.Errorf("a reply of %d bytes to a request that has room for %d", len(data), len(r.Into))
	}
	inPlace := &data[0] == &r.Into[0]
	if !inPlace {
		c.s.mu.Unlock()
		copy(r.Into, data)
		c.s.mu.Lock()
	}
	return len(data), nil
}

func (c *clientConn) Lend(f *transport.Frame, size int) []byte {
	c.s.mu.Lock()
	defer c.s.mu.Unlock()
	sl := &c.s.slots[f.Slot]
	r := sl.request
	if !sl.awaits(c, f) || r == nil || size > len(r.Into) {
		return nil
	}
	if len(r.Data) > 0 {
		// Into may overlap Data, which half a reply must not spoil for a failover.
		return nil
	}
	return r.Into[:size]
}

func (c *clientConn) Drained() {
	c.poll.reset()
	c.batch.Flush()
}

func (c *clientConn) receivePong(seq uint64) {
	c.s.mu.Lock()
	defer c.s.mu.Unlock()
	switch {
	case seq == 0: // the server asks for a ping: its time-outs may be shorter than ours
		c.ping(&c.batch)
	case seq == c.pingSeq:
		c.path.observeRoundTrip(c.s.ep.rt.Now().Sub(c.pingAt))
		c.pingSeq = 0
	case seq > c.pingSeq: // the timed ping was dropped
		c.pingSeq = 0
	}
}

// The methods below need s.mu.

func (c *clientConn) ping(b *sched.Batch) {
	s := c.s
	f := transport.Frame{Kind: transport.KindPing, Seq: s.nextSeq()}
	if s.inFlight == 0 {
		f.Flags = transport.FlagAllAnswered
	}
	if c.pingSeq == 0 {
		c.pingSeq = f.Seq
		c.pingAt = s.ep.rt.Now()
	}
	c.wire.Send(f)
	b.Add(c.wire)
}

// run runs the connection to its end, without s.mu meanwhile, and then moves
// its requests to other paths, or fails them if there is none.
//
// The requests move only after Release. Before that the dead connection could
// still read a request's data, or write half a reply into it, after the reply on
// another path has handed that memory back to the caller.
func (c *clientConn) run() {
	s := c.s
	s.mu.Unlock()
	err := c.wire.Run(c)
	c.Drained()

	s.mu.Lock()
	// If the path was dropped already, it may be up again with other connections.
	if slices.Contains(c.path.conns, c) {
		c.path.drop(err)
	}
	s.mu.Unlock()
	c.wire.Release()

	s.mu.Lock()
	for i := range s.slots {
		if s.slots[i].conn == c {
			c.failOver(i)
		}
	}
	s.unreleased--
	s.mu.Broadcast()
	s.mu.Unlock()
	c.batch.Flush()
	s.mu.Lock()
}

// failOver sends a slot's request again on another path, or fails it.
//
// If the session is up, it is still in the request's own incarnation, because
// path.connect starts the next one only when every old connection has been
// through here.
func (c *clientConn) failOver(slot int) {
	s := c.s
	sl := &s.slots[slot]
	c.path.inFlight--
	if sl.cancelPending() {
		s.completeCanceled(sl)
	}
	if s.up() {
		c.path.failovers++
		out := s.transmit(slot, transport.FlagMoved)
		c.batch.Add(out)
		return
	}
	if sl.request != nil {
		s.completer.add(sl.request, s.downErr)
	}
	s.inFlight--
	s.freeSlot(slot)
}
