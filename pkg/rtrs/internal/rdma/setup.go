package rdma

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/rmr-nbd/rmr/pkg/ibverbs"
	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/transport"
)

const (
	// helloReceives take the handshake's messages. They stay ahead of the small
	// cells that Prepare posts, so that so many messages may still follow it.
	helloReceives = 3
	helloSize     = (helloReceives + 1) * transport.MaxMsg

	maxReceives = helloReceives + transport.MaxQueueDepth + transport.MaxControlDepth + spareReceives
)

func (c *conn) connect(ctx context.Context) error {
	if err := c.open(&c.stack.group); err != nil {
		return err
	}
	return c.link.Connect(ctx)
}

func (c *conn) accept() error {
	if err := c.open(nil); err != nil {
		return err
	}
	return c.link.Accept()
}

// open makes the connection ready for the handshake.
func (c *conn) open(group *ibverbs.Group) error {
	if err := c.link.Open(ibverbs.Options{Sends: sendDepth, Receives: maxReceives, Group: group, RelaxedOrdering: true}); err != nil {
		return err
	}
	c.polled = make([]ibverbs.Completion, 0, pollBatch)
	if err := c.mapAndRegister(&c.hello, helloSize); err != nil {
		return err
	}
	return c.postReceives(0, helloReceives)
}

// mapAndRegister fills in b. Release unmaps it, even after a failure.
func (c *conn) mapAndRegister(b *ibverbs.Buffer, size int) (err error) {
	b.Mem, err = mapRDMA(size)
	if err != nil {
		return err
	}
	b.Key, err = c.link.Register(b.Mem)
	return err
}

// cell returns the buffer of the receive with this id.
func (c *conn) cell(id uint64) ibverbs.Buffer {
	if id < helloReceives {
		return partOf(c.hello, int(id)*transport.MaxMsg, transport.MaxMsg)
	}
	return partOf(c.local, int(id-helloReceives)*headLen, headLen)
}

func (c *conn) postReceives(first uint64, n int) error {
	receives := make([]ibverbs.Receive, n)
	for i := range receives {
		id := first + uint64(i)
		receives[i] = ibverbs.Receive{ID: id, Into: c.cell(id)}
	}
	return c.link.Receive(receives)
}

// WriteMsg returns once the peer's NIC has p, so that a refusal survives Release.
func (c *conn) WriteMsg(p []byte) error {
	if len(p) == 0 || len(p) > transport.MaxMsg {
		return fmt.Errorf("a handshake message of %d bytes, the limit is %d", len(p), transport.MaxMsg)
	}
	out := partOf(c.hello, helloReceives*transport.MaxMsg, len(p))
	copy(out.Mem, p)
	c.mu.Lock()
	defer c.mu.Unlock()
	err := c.sendAndWait(ibverbs.Work{Op: ibverbs.OpSend, Parts: [2]ibverbs.Buffer{out}})
	if len(c.arrived) > 0 && c.cause == nil {
		return nil // the peer answered and left before its acknowledgement came
	}
	return err
}

func (c *conn) ReadMsg() ([]byte, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.await(func() bool { return len(c.arrived) > 0 }); err != nil {
		return nil, err
	}
	got := c.arrived[0]
	c.arrived = c.arrived[1:]
	cell := c.cell(got.ID).Mem
	if got.Written || got.Len == 0 || got.Len > len(cell) {
		return nil, fmt.Errorf("%w: no handshake message where one was due", transport.ErrProtocol)
	}
	msg := bytes.Clone(cell[:got.Len])
	if err := c.postReceives(got.ID, 1); err != nil {
		c.end(err) // the message may say why, so it goes first
	}
	return msg, nil
}

// sendAndWait sends one work request and waits for it, with mu held.
func (c *conn) sendAndWait(w ibverbs.Work) error {
	if c.cause != nil {
		return c.cause
	}
	c.stage(w, true)
	if err := c.ringDoorbell(); err != nil {
		return err
	}
	return c.await(func() bool { return c.completed == c.posted })
}

func (c *conn) Prepare(g transport.Geometry) ([]byte, error) {
	c.geo = g
	c.layout = layOut(g)
	total := c.layout.total()
	c.reserved = total
	held := c.stack.reserved.Add(total)
	if held > maxRegistered {
		return nil, fmt.Errorf("a connection with %d buffers of %d bytes would bring registered memory to %d MiB, the limit is %d MiB; "+
			"lower the queue depth, or use fewer paths", g.Slots, g.MaxData, held>>20, maxRegistered>>20)
	}
	need := ibverbs.Registered() + total
	first, err := c.register()
	if m, ok := errors.AsType[*ibverbs.MemlockError](err); ok {
		m.Need = max(m.Need, need) // of both mappings, whichever failed
	}
	if err != nil {
		return nil, markMemlock(err)
	}
	if g.Server {
		first.Addr += uint64(os.Getpagesize() - headLen)
		c.makeBuffers()
	} else {
		c.replies.size = c.layout.step
		c.reading = make([]uint64, g.Slots)
	}
	c.bounce.size = c.layout.bounce
	if err := c.postReceives(helloReceives, c.layout.receives); err != nil {
		return nil, err
	}
	return memoryKeys{first, c.layout.step}.encode(), nil
}

func (c *conn) register() (remote ibverbs.Remote, err error) {
	if err := c.mapAndRegister(&c.local, c.layout.local); err != nil {
		return remote, err
	}
	c.exposed.Mem, err = mapRDMA(c.layout.exposed)
	if err != nil {
		return remote, err
	}
	c.exposed.Key, remote, err = c.link.Expose(c.exposed.Mem)
	return remote, err
}

func (c *conn) makeBuffers() {
	c.buffers = make([]transport.Buffer, c.geo.Slots)
	for i := range c.buffers {
		slot := partOf(c.exposed, i*c.layout.step, c.layout.step)
		b := &c.buffers[i]
		b.Mem = partOf(slot, os.Getpagesize(), c.geo.MaxData).Mem
		b.Free = func(*transport.Buffer) { unmapRDMA(slot.Mem) }
		b.Retain()
	}
}

func (c *conn) Start(keys []byte) error {
	peer, err := parseKeys(keys, c.geo)
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.peer = peer
	if c.geo.Server {
		c.replies.size = peer.step
		return nil
	}
	return c.probe()
}
