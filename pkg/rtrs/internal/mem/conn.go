package mem

import (
	"fmt"
	"slices"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/transport"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// maxRepeatDelay bounds how much later than its original a repeat arrives.
const maxRepeatDelay = 20 * time.Millisecond

// packet is a message, an encoded frame with its data, or, if empty, a close.
type packet struct {
	wire    []byte
	request bool
	arrived bool
}

func (p *packet) isClose() bool { return len(p.wire) == 0 }

// conn is one end of a connection on a Net, whose lock guards it.
type conn struct {
	net           *Net
	host          *Host
	peer          *conn
	local, remote Addr
	cond          sched.Cond
	geo           transport.Geometry

	unflushed []*packet
	inbox     []*packet // in order of sending, arrived or not
	lost      bool      // nothing more gets through to the peer
	heard     bool      // a packet was taken since Heard was last called
	cause     error
}

func (n *Net) newConn(local, remote Addr) *conn {
	return &conn{net: n, local: local, remote: remote, cond: n.rt.NewCond(&n.mu)}
}

func (c *conn) Info() transport.Info {
	return transport.Info{Transport: transport.Mem, Local: c.local.hostPort(), Remote: c.remote.hostPort()}
}

func (c *conn) Prepare(g transport.Geometry) ([]byte, error) {
	c.geo = g
	return nil, nil
}

func (c *conn) Start([]byte) error { return nil }

// Detach has nothing to do, since Send copies.
func (c *conn) Detach(int) bool { return true }

func (c *conn) WriteMsg(p []byte) error {
	c.net.mu.Lock()
	defer c.net.mu.Unlock()
	if c.cause != nil {
		return c.cause
	}
	c.transmit(c.net.newPacket(p))
	return c.cause // set if the message has broken the connection
}

func (c *conn) ReadMsg() ([]byte, error) {
	p, err := c.next()
	if err != nil {
		return nil, err
	}
	return p.wire, nil
}

func (c *conn) Send(f transport.Frame) {
	c.net.mu.Lock()
	defer c.net.mu.Unlock()
	if c.cause == nil {
		p := c.net.newPacket(nil)
		p.wire = transport.AppendFrame(p.wire, &f)
		p.wire = append(p.wire, f.Data...)
		p.request = f.Kind == transport.KindRequest
		c.unflushed = append(c.unflushed, p)
	}
}

func (c *conn) Flush() {
	c.net.mu.Lock()
	defer c.net.mu.Unlock()
	for _, p := range c.unflushed {
		if c.cause == nil {
			c.transmit(p)
		}
	}
	c.unflushed = c.unflushed[:0]
}

func (c *conn) Run(s transport.Sink) error {
	defer s.Drained()
	free := func(b *transport.Buffer) { c.net.heap.put(b.Mem) }
	for {
		if c.wouldWait() {
			s.Drained()
		}
		p, err := c.next()
		if err != nil {
			return err
		}
		f, err := c.parse(p)
		if err != nil {
			return err
		}
		if f.Kind == transport.KindRequest {
			f.Buf = &transport.Buffer{Mem: c.net.heap.get(c.geo.MaxData), Free: free}
			f.Buf.Retain()
			n := copy(f.Buf.Mem, f.Data)
			f.Data = f.Buf.Mem[:n]
		}
		if err := s.Receive(f); err != nil {
			return err
		}
		c.net.recycle(p)
	}
}

// parse returns a frame whose header and data lie in p.
func (c *conn) parse(p *packet) (transport.Frame, error) {
	f, size, err := transport.ParseFrame(p.wire, c.geo)
	if err != nil {
		return transport.Frame{}, err
	}
	f.Data = p.wire[transport.FrameHeadLen(p.wire):]
	if len(f.Data) != size {
		return transport.Frame{}, fmt.Errorf("%w: a frame of the wrong length", transport.ErrProtocol)
	}
	return f, nil
}

// wouldWait reports whether next would block.
func (c *conn) wouldWait() bool {
	c.net.mu.Lock()
	defer c.net.mu.Unlock()
	return c.cause == nil && !c.readable()
}

// next waits for the next packet.
func (c *conn) next() (*packet, error) {
	c.net.mu.Lock()
	defer c.net.mu.Unlock()
	for c.cause == nil && !c.readable() {
		c.cond.Wait()
	}
	if c.cause != nil {
		return nil, c.cause
	}
	p := c.inbox[0]
	if p.isClose() {
		c.fail(transport.ErrHungUp)
		return nil, c.cause
	}
	c.inbox = slices.Delete(c.inbox, 0, 1)
	c.heard = true
	return p, nil
}

func (n *Net) recycle(p *packet) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.packets = append(n.packets, p)
}

func (c *conn) Heard() bool {
	c.net.mu.Lock()
	defer c.net.mu.Unlock()
	heard := c.heard || c.readable()
	c.heard = false
	return heard
}

func (c *conn) Abort(cause error) {
	c.net.mu.Lock()
	defer c.net.mu.Unlock()
	c.fail(cause)
}

func (c *conn) Release() {
	c.net.mu.Lock()
	defer c.net.mu.Unlock()
	c.dispose()
}

// The methods below need net.mu.

func (n *Net) newPacket(wire []byte) *packet {
	last := len(n.packets) - 1
	if last < 0 {
		return &packet{wire: slices.Clone(wire)}
	}
	p := n.packets[last]
	n.packets = n.packets[:last]
	*p = packet{wire: append(p.wire[:0], wire...)}
	return p
}

func (c *conn) attachTo(h *Host) {
	c.host = h
	h.conns = append(h.conns, c)
}

func (c *conn) readable() bool { return len(c.inbox) > 0 && c.inbox[0].arrived }

func (c *conn) fail(cause error) {
	if c.cause == nil {
		c.cause = cause
		c.inbox = nil
		c.cond.Broadcast()
	}
}

func (c *conn) hangUp() {
	c.transmit(new(packet))
	c.lost = true
}

func (c *conn) dispose() {
	c.hangUp()
	c.fail(transport.ErrClosed)
	c.host.conns = without(c.host.conns, c)
}

func (c *conn) transmit(p *packet) {
	n := c.net
	if c.lost {
		return
	}
	fate := n.fate(c.local, c.remote)
	switch {
	case fate.Break:
		c.lost = true
		c.peer.lost = true
		c.fail(ErrBroken)
		c.peer.fail(ErrBroken)
	case fate.Lose:
		c.lost = true
	default:
		if fate.Repeat && p.request {
			again := n.newPacket(p.wire)
			later := 1 + time.Duration(n.rt.Uint64()%uint64(maxRepeatDelay))
			n.after(fate.Delay+later, func() { c.peer.enqueue(again, 0) })
		}
		c.peer.enqueue(p, fate.Delay)
	}
}

func (c *conn) enqueue(p *packet, delay time.Duration) {
	if c.cause != nil {
		return
	}
	c.inbox = append(c.inbox, p)
	if delay > 0 {
		c.net.after(delay, func() { c.arrive(p) })
	} else {
		c.arrive(p)
	}
}

func (c *conn) arrive(p *packet) {
	p.arrived = true
	if c.readable() {
		c.cond.Broadcast()
	}
}
