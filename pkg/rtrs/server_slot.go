package rtrs

// At most once.
//
// When a path fails, the client cannot tell whether its requests arrived, so it
// sends them again on another, with the same slot and number. The copies can
// come in any order, and the first may come long after the last. The server
// therefore keeps, for each slot, the highest number that it has seen and the
// reply to it. A higher number proves that the client has that reply, since it
// uses a slot for one request at a time.

import (
	"fmt"
	"slices"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/transport"
)

// serverSlot is the server's side of one permit. peer.mu guards it, and its
// methods need that lock.
type serverSlot struct {
	peer    *Peer
	request Incoming // the handler's while busy
	busy    bool
	since   time.Time
	replyTo []*serverConn // the first brought the request, the others repeated it

	reply transport.Frame   // its number is set as soon as the request comes
	buf   *transport.Buffer // holds the request's data, and then the reply's

	requestHeader, replyHeader [MaxHeader]byte
}

func newServerSlot(p *Peer, index int) *serverSlot {
	sl := &serverSlot{peer: p, reply: transport.Frame{Kind: transport.KindReply, Slot: index}}
	sl.request.state = sl
	return sl
}

// receive takes a request that came on c. It returns the request for the
// handler, which then owns f's buffer, or nil if there is nothing to handle.
func (sl *serverSlot) receive(c *serverConn, f *transport.Frame) (*Incoming, error) {
	if f.Seq < sl.reply.Seq {
		return nil, nil // a late copy of a request whose reply the client has
	}
	if f.Seq == sl.reply.Seq {
		sl.receiveAgain(c)
		return nil, nil
	}
	if sl.busy {
		return nil, fmt.Errorf("%w: permit %d was used again before its answer", transport.ErrProtocol, f.Slot)
	}
	sl.dropBuffer()
	sl.reply.Seq = f.Seq
	sl.reply.Header = nil
	if f.Flags&transport.FlagVoid != 0 {
		// It was canceled. With its number on record, the original is a repeat.
		sl.replyAtOnce(c)
		return nil, nil
	}
	sl.begin(c, f)
	return &sl.request, nil
}

// receiveAgain sees to it that c gets the reply to the current request too.
func (sl *serverSlot) receiveAgain(c *serverConn) {
	if !sl.busy {
		sl.replyAtOnce(c)
		return
	}
	if slices.Contains(sl.replyTo, c) {
		return
	}
	// Paths may come and go under a slow handler, so the dead ones leave the list.
	// The first stays, because the request counts as in flight on its path.
	live := slices.DeleteFunc(sl.replyTo[1:], func(c *serverConn) bool { return c.gone.Load() })
	sl.replyTo = append(sl.replyTo[:1+len(live)], c)
}

func (sl *serverSlot) begin(c *serverConn, f *transport.Frame) {
	r := &sl.request
	r.Header = append(sl.requestHeader[:0], f.Header...)
	r.Data = f.Data
	r.Buffer = f.Buf.Mem
	r.Slot = f.Slot
	r.Peer = sl.peer

	sl.busy = true
	sl.since = c.poll.now
	sl.buf = f.Buf
	sl.replyTo = append(sl.replyTo[:0], c)
	c.path.inFlight++
}

// finish sends the handler's reply, and keeps it in case the client asks again.
// It appends the connections to flush to out.
func (sl *serverSlot) finish(header []byte, n int, now time.Time, out []transport.Conn) []transport.Conn {
	sl.busy = false
	first := sl.replyTo[0].path
	first.inFlight--
	first.answered(now.Sub(sl.since))

	p := sl.peer
	if !p.Alive() {
		p.access.room.reserved.Add(-p.bufferSize()) // which Peer.retire added
		sl.dropBuffer()
		clear(sl.replyTo)
		return out
	}

	sl.reply.Header = append(sl.replyHeader[:0], header...)
	if n > 0 {
		sl.reply.Data = sl.buf.Mem[:n]
		sl.reply.Buf = sl.buf
	}
	// Any of them may have brought the late copy from a dead path, so all get the reply.
	for _, c := range sl.replyTo {
		sl.sendReply(c)
		out = append(out, c.wire)
	}
	clear(sl.replyTo)
	if n == 0 {
		sl.dropBuffer() // the kept reply has no use for it
	}
	return out
}

// replyAtOnce runs on c's goroutine.
func (sl *serverSlot) replyAtOnce(c *serverConn) {
	sl.sendReply(c)
	c.batch.Add(c.wire)
}

func (sl *serverSlot) sendReply(c *serverConn) {
	c.path.sent += uint64(len(sl.reply.Data))
	c.wire.Send(sl.reply)
}

func (sl *serverSlot) dropBuffer() {
	if sl.buf == nil {
		return
	}
	sl.buf.Drop()
	sl.buf = nil
	sl.reply.Buf = nil
	sl.reply.Data = nil
}
