package rdma

// Send only queues a frame. flush turns queued frames into work requests, in
// order, for as long as the send queue, the bounce ring and a server's reply ring
// have room, and rings one doorbell for them all. Few requests ask for a
// completion; one that arrives frees the room of all before it.

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"sync"

	"github.com/rmr-nbd/rmr/pkg/ibverbs"
	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/transport"
)

const (
	// sendDepth is the most work requests that the NIC has at a time.
	sendDepth = 127
	// signalEvery spares the receiving goroutine a wake-up for most sends.
	signalEvery = 32
	// maxQueuedHeartbeats keeps heartbeats from filling the queue of a stalled connection.
	maxQueuedHeartbeats = 8
	// copyBelow is the size under which a copy is cheaper than a second read by the NIC.
	copyBelow = 512

	stillQueued = math.MaxUint64
)

// outgoing is a frame that the NIC does not have yet.
type outgoing struct {
	head      [headLen]byte
	heartbeat bool
	slot      int
	data      []byte
	buf       *transport.Buffer // retained
}

// sender is the sending half of a connection, under its mu.
type sender struct {
	queue      []outgoing // from next on
	next       int
	heartbeats int // in the queue
	work       []ibverbs.Work

	// Work requests are numbered from 1.
	posted, signalled, completed uint64
	// reading has, for each of a client's slots, the work request that reads the
	// caller's data, or stillQueued.
	reading        []uint64
	needCompletion bool // Detach waits for a completion that nothing has asked for

	bounce          ring
	bounceAfter     [sendDepth]uint64 // its head, by work request
	bounceSignalled uint64

	// replies is the reply ring. A server takes from it, and credits move its tail.
	// A client's head is how far it has read, and its tail how far it has said so.
	replies ring

	segments    []arenaSegment
	registering sync.WaitGroup
}

func (c *conn) Send(f transport.Frame) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.cause != nil:
		return
	case f.Heartbeat() && c.heartbeats == maxQueuedHeartbeats:
		return
	case len(f.Data) > c.geo.MaxData:
		_ = c.fail(fmt.Errorf("a payload of %d bytes, the limit is %d", len(f.Data), c.geo.MaxData))
		return
	case len(c.queue)-c.next >= c.geo.QueueLimit():
		_ = c.fail(fmt.Errorf("%w: it sends requests but takes no replies", transport.ErrProtocol))
		return
	}
	c.enqueue(&f)
}

func (c *conn) enqueue(f *transport.Frame) {
	switch {
	case f.Heartbeat():
		c.heartbeats++
	case f.Buf != nil:
		f.Buf.Retain()
	case !c.geo.Server:
		c.reading[f.Slot] = stillQueued
	}
	if len(c.queue) == cap(c.queue) && c.next >= len(c.queue)/2 {
		n := copy(c.queue, c.queue[c.next:])
		clear(c.queue[n:])
		c.queue = c.queue[:n]
		c.next = 0
	}
	c.queue = append(c.queue, outgoing{heartbeat: f.Heartbeat(), slot: f.Slot, data: f.Data, buf: f.Buf})
	transport.AppendFrame(c.queue[len(c.queue)-1].head[:0], f)
}

func (c *conn) Flush() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.flush()
}

// flush gives the NIC all that there is room for, with one doorbell. Whatever
// makes room wakes Run, which flushes again.
func (c *conn) flush() {
	if c.cause != nil || c.ended != nil || c.peer.step == 0 {
		return
	}
	for c.next < len(c.queue) {
		staged := c.stageFrame(&c.queue[c.next])
		if !staged {
			break
		}
		c.dequeue()
	}
	if c.owesCredit() && c.hasRoom(headLen) {
		credit := c.takeBounce(creditLen)
		c.putCredit(credit.Mem)
		c.stage(ibverbs.Work{Op: ibverbs.OpSend, Parts: [2]ibverbs.Buffer{credit}}, c.needCompletion)
		c.needCompletion = false
	}
	if err := c.ringDoorbell(); err != nil {
		_ = c.fail(err)
	}
}

// owesCredit says whether a client should send its credit now, without a frame to carry it.
func (c *conn) owesCredit() bool {
	if c.geo.Server {
		return false
	}
	return c.needCompletion || c.replies.due(c.replies.tail, c.replies.head)
}

// stageFrame turns o into a work request, unless there is no room for it yet.
func (c *conn) stageFrame(o *outgoing) bool {
	// The NIC reads the data where it lies, or else from a copy behind the head.
	var direct ibverbs.Buffer
	copied := o.data
	if key, ok := c.keyOf(o); ok {
		direct = ibverbs.Buffer{Mem: o.data, Key: key}
		copied = nil
	}
	if !c.hasRoom(ringCost(len(copied))) {
		return false
	}
	w := ibverbs.Work{Op: ibverbs.OpWriteImm, Imm: uint32(o.slot)}
	cost := ringCost(len(o.data))
	switch {
	case o.heartbeat:
		w.Op = ibverbs.OpSend
	case !c.geo.Server:
		w.To = c.peer.at(o.slot * c.peer.step)
		c.reading[o.slot] = 0
		if direct.Mem != nil {
			c.reading[o.slot] = c.posted + 1
		}
	case c.replies.fits(cost):
		w.To = c.peer.at(c.replies.take(cost))
	default:
		return false
	}
	if !c.geo.Server {
		c.putCredit(o.head[creditAt:])
	}
	bounced := c.takeBounce(headLen + len(copied))
	copy(bounced.Mem, o.head[:])
	copy(bounced.Mem[headLen:], copied)
	w.Parts = [2]ibverbs.Buffer{bounced, direct}
	c.stage(w, false)
	return true
}

// keyOf returns the key under which the NIC can read o's data where it lies.
// Our own buffer needs no reference meanwhile: it stays mapped until Release,
// and the client leaves it alone until it has the reply.
func (c *conn) keyOf(o *outgoing) (key uint32, ok bool) {
	switch {
	case len(o.data) < copyBelow:
		return 0, false
	case c.geo.Server:
		return c.exposed.Key, o.buf == &c.buffers[o.slot]
	}
	return c.arenaKey(o.data)
}

func (c *conn) hasRoom(cost int) bool {
	return c.posted-c.completed < sendDepth && c.bounce.fits(cost)
}

func (c *conn) takeBounce(size int) ibverbs.Buffer {
	return partOf(c.local, c.layout.receives*headLen+c.bounce.take(roundUp(size, headLen)), size)
}

func (c *conn) putCredit(p []byte) {
	c.replies.tail = c.replies.head
	binary.LittleEndian.PutUint64(p, c.replies.tail)
}

// stage adds w to the next doorbell. It asks for a completion often enough that
// one is on its way whenever the send queue or the bounce ring is full.
func (c *conn) stage(w ibverbs.Work, signal bool) {
	c.posted++
	c.bounceAfter[c.posted%sendDepth] = c.bounce.head
	w.ID = c.posted
	w.Inline = true
	if signal || c.posted-c.signalled >= signalEvery || c.bounce.due(c.bounceSignalled, c.bounce.head) {
		w.Signal = true
		c.signalled = c.posted
		c.bounceSignalled = c.bounce.head
	}
	c.work = append(c.work, w)
}

func (c *conn) ringDoorbell() error {
	err := c.link.Send(c.work)
	c.work = c.work[:0]
	return err
}

// sent notes that the work requests up to id are complete.
func (c *conn) sent(id uint64) {
	c.completed = id
	c.bounce.tail = c.bounceAfter[id%sendDepth]
}

func (c *conn) dequeue() {
	o := &c.queue[c.next]
	if o.heartbeat {
		c.heartbeats--
	} else if o.buf != nil {
		o.buf.Drop()
	}
	o.data = nil
	o.buf = nil
	c.next++
	if c.next == len(c.queue) {
		c.queue = c.queue[:0]
		c.next = 0
	}
}

func (c *conn) dropQueue() {
	for c.next < len(c.queue) {
		c.dequeue()
	}
}

// Detach guards against the NIC reading a caller's data after the caller has it
// back. A frame that is only queued gets a copy. One that is posted cannot be
// recalled, so Detach reports false until its completion, and makes sure of one.
func (c *conn) Detach(slot int) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.released || c.geo.Server {
		return true
	}
	c.copyIfQueued(slot)
	if c.reading[slot] > c.signalled {
		c.needCompletion = true
		c.flush()
	}
	c.poll()
	return c.reading[slot] <= c.completed
}

func (c *conn) copyIfQueued(slot int) {
	if c.reading[slot] != stillQueued {
		return
	}
	c.reading[slot] = 0
	for i := c.next; i < len(c.queue); i++ {
		if o := &c.queue[i]; !o.heartbeat && o.slot == slot {
			o.data = bytes.Clone(o.data)
		}
	}
}
