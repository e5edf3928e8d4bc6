package rtrs

import (
	"sync/atomic"

	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/transport"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// serverConn is one connection of a session, on the server. It is the
// transport's sink.
type serverConn struct {
	peer    *Peer
	path    *serverPath
	wire    transport.Conn
	booking booking

	// Guarded by server.mu.
	running       bool // its handshake is over
	silence       silence
	unpingedTicks int

	pinged atomic.Bool // since the last tick
	gone   atomic.Bool

	// Owned by the connection's goroutine.
	batch sched.Batch
	poll  pollClock
}

// run runs the connection to its end.
func (c *serverConn) run() error {
	s := c.peer.server
	s.mu.Lock()
	c.running = true
	s.mu.Unlock()
	s.ep.log.Debug().Str("path", c.path.name).Msg("client connection is up")
	err := c.wire.Run(c)
	c.Drained()
	c.gone.Store(true)
	return err
}

func (c *serverConn) Receive(f transport.Frame) error {
	if f.Kind == transport.KindPing {
		c.receivePing(&f)
		return nil
	}
	p := c.peer
	c.poll.count(p.server.ep.rt)
	p.mu.Lock()
	r, err := c.receiveRequest(&f)
	p.mu.Unlock()
	if err != nil {
		f.Buf.Drop()
		return err
	}
	if r == nil {
		f.Buf.Drop()
		return nil
	}
	p.access.handler(r, &c.batch)
	return nil
}

// receiveRequest returns the request if it is new. It needs peer.mu, under which
// a session ends too, so no request starts in a session that has ended.
func (c *serverConn) receiveRequest(f *transport.Frame) (*Incoming, error) {
	if !c.peer.Alive() {
		return nil, ErrClosed
	}
	sp := c.path
	sp.completed(c.poll.frames)
	sp.requests++
	sp.received += uint64(len(f.Data))
	if f.Flags&transport.FlagMoved != 0 {
		sp.failovers++
	}
	return c.peer.slot(f.Slot).receive(c, f)
}

func (c *serverConn) Drained() {
	c.poll.reset()
	c.batch.Flush()
}

func (c *serverConn) receivePing(ping *transport.Frame) {
	c.pinged.Store(true)
	c.wire.Send(transport.Frame{Kind: transport.KindPong, Seq: ping.Seq})
	c.batch.Add(c.wire)
	if ping.Flags&transport.FlagAllAnswered != 0 {
		c.peer.forgetRepliesBelow(ping.Seq)
	}
}

// The methods below need server.mu.

// pongIfUnpinged is called once in each tick. A busy handler may keep pings
// unread, and the client must not take that for silence.
func (c *serverConn) pongIfUnpinged(b *sched.Batch) {
	pinged := c.pinged.Swap(false)
	if pinged {
		c.unpingedTicks = 0
		return
	}
	c.unpingedTicks++
	if c.unpingedTicks > 1 {
		c.wire.Send(transport.Frame{Kind: transport.KindPong})
		b.Add(c.wire)
	}
}

func (c *serverConn) trim() {
	if t, ok := c.wire.(transport.Trimmer); ok {
		t.Trim()
	}
}

// leave takes a connection out after its end. Its path ends with it, unless it
// failed in the handshake and the path has others.
func (c *serverConn) leave(cause error) {
	c.peer.access.room.leave(c.booking)
	sp := c.path
	if c.running || len(sp.conns) == 1 {
		sp.drop(cause)
		return
	}
	sp.conns = without(sp.conns, c)
}
