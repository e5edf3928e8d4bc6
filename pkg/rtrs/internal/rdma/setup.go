package rdma

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/rmr-nbd/rmr/pkg/ibverbs"
	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/transport"
)

const (
	// helloReceives take the handshake's messages. They stay ahead of the small
	// cells that prepare posts, so that so many messages may still follow it.
	helloReceives = 3
	helloSize     = (helloReceives + 1) * transport.MaxMsg

	maxReceives = helloReceives + transport.MaxQueueDepth + transport.MaxControlDepth + spareReceives

	// The probe's time is counted in ticks, so that a pause of this process is not blamed on the MTU.
	probeTicks = 30
	probeTick  = 100 * time.Millisecond
)

// open makes the connection ready for the handshake.
func (c *conn) open(group *ibverbs.Group) (err error) {
	if err := c.link.Open(ibverbs.Options{Sends: sendDepth, Receives: maxReceives, Group: group}); err != nil {
		return err
	}
	c.polled = make([]ibverbs.Completion, 0, pollBatch)
	if c.hello.Mem, err = mapRDMA(helloSize); err != nil {
		return err
	}
	if c.hello.Key, err = c.link.Register(c.hello.Mem); err != nil {
		return err
	}
	return c.postReceives(0, helloReceives)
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

// WriteMsg returns once the peer's NIC has p, so that a refusal survives release.
func (c *conn) WriteMsg(p []byte) error {
	if len(p) == 0 || len(p) > transport.MaxMsg {
		return fmt.Errorf("a handshake message of %d bytes, the limit is %d", len(p), transport.MaxMsg)
	}
	out := partOf(c.hello, helloReceives*transport.MaxMsg, len(p))
	copy(out.Mem, p)
	c.mu.Lock()
	defer c.mu.Unlock()
	err := c.perform(ibverbs.Work{Op: ibverbs.OpSend, Parts: [2]ibverbs.Buffer{out}})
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
	if err := c.postReceives(got.ID, 1); err != nil && c.ended == nil {
		c.ended = err
	}
	return msg, nil
}

// perform sends one work request and waits for it, with mu held.
func (c *conn) perform(w ibverbs.Work) error {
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
	c.g, c.layout = g, layOut(g)
	total := c.layout.total()
	c.reserved = total
	if held := c.stack.reserved.Add(total); held > maxRegistered {
		return nil, fmt.Errorf("a connection with %d permits of %d bytes would bring registered memory to %d MiB, the limit is %d MiB; "+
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
	return memoryKeys{first, c.layout.step}.encode(), c.postReceives(helloReceives, c.layout.receives)
}

func (c *conn) register() (remote ibverbs.Remote, err error) {
	if c.local.Mem, err = mapRDMA(c.layout.local); err != nil {
		return remote, err
	}
	if c.local.Key, err = c.link.Register(c.local.Mem); err != nil {
		return remote, err
	}
	if c.exposed.Mem, err = mapRDMA(c.layout.exposed); err != nil {
		return remote, err
	}
	c.exposed.Key, remote, err = c.link.Expose(c.exposed.Mem)
	return remote, err
}

func (c *conn) makeBuffers() {
	c.buffers = make([]transport.Buffer, c.g.Slots)
	for i := range c.buffers {
		slot := partOf(c.exposed, i*c.layout.step, c.layout.step)
		b := &c.buffers[i]
		b.Mem = partOf(slot, os.Getpagesize(), c.g.MaxData).Mem
		b.Free = func(*transport.Buffer) { unmapRDMA(slot.Mem) }
		b.Retain()
	}
}

func (c *conn) Start(keys []byte) error {
	peer, err := parseKeys(keys, c.g)
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.peer = peer
	if c.g.Server {
		c.replies.size = peer.step
		return nil
	}
	return c.probe()
}

// probe writes one full packet to the first slot. The ends have agreed on an
// MTU, but a switch between them may have a smaller one; heartbeats would then
// pass and data vanish. It needs mu.
func (c *conn) probe() error {
	var timer *time.Timer
	left := probeTicks // under mu; 0 once the probe is over
	timer = time.AfterFunc(probeTick, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if left--; left > 0 {
			timer.Reset(probeTick)
		} else if left == 0 {
			_ = c.fail(os.ErrDeadlineExceeded)
		}
	})
	defer func() {
		left = 0
		timer.Stop()
	}()
	size := min(c.link.Info().MTU, ringCost(c.g.MaxData))
	err := c.perform(ibverbs.Work{Op: ibverbs.OpWrite, To: c.peer.first, Parts: [2]ibverbs.Buffer{partOf(c.exposed, 0, size)}})
	if err != nil && c.ended == nil {
		return fmt.Errorf("small packets get through but one with %d bytes of payload did not (%w); "+
			"give every switch on the path the interfaces' MTU, or lower theirs", size, err)
	}
	return err
}
