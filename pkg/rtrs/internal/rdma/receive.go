package rdma

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"

	"github.com/rmr-nbd/rmr/pkg/ibverbs"
	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/transport"
)

const (
	pollBatch = 32
	// repostAfter spares a call to the device for most receives.
	repostAfter = 16
)

// receiver is the receiving half of a connection.
type receiver struct {
	// Under mu, since Heard and Detach poll too.
	polled  []ibverbs.Completion
	arrived []ibverbs.Completion // receives that Run has not taken
	busy    bool                 // Run is passing some to the sink
	alive   bool                 // some have come since Heard was last called
	ended   error                // why no more will come; those in arrived are still good

	// Run's own.
	head    [headLen]byte
	used    []ibverbs.Receive
	read    ring   // a client's place in the reply ring
	credits uint64 // the latest that a server has seen
}

// poll empties the completion queue, with mu held.
func (c *conn) poll() {
	for c.cause == nil {
		done, err := c.link.Poll(c.polled)
		for _, d := range done {
			if d.Received {
				c.arrived = append(c.arrived, d)
				c.alive = true
			} else {
				c.sent(d.ID)
			}
		}
		if err != nil {
			c.end(err)
			return
		}
		if len(done) < pollBatch {
			return
		}
	}
}

// end notes, with mu held, the first reason why nothing more will arrive.
func (c *conn) end(err error) {
	if c.ended == nil {
		c.ended = err
	}
}

// await polls until ready holds. It lets go of mu while it sleeps.
// The device signals each completion after the last Wait, whoever polls it.
func (c *conn) await(ready func() bool) error {
	for {
		c.poll()
		c.flush()
		switch {
		case c.cause != nil:
			return c.cause
		case ready():
			return nil
		case c.ended != nil:
			return c.ended
		}
		c.mu.Unlock()
		err := c.link.Wait()
		if errors.Is(err, ibverbs.ErrDisconnected) {
			err = transport.ErrHungUp
		}
		c.mu.Lock()
		if err != nil && c.cause == nil {
			c.end(err)
		}
	}
}

func (c *conn) Heard() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.poll()
	heard := c.alive || c.busy || len(c.arrived) > 0
	c.alive = false
	return heard
}

func (c *conn) Run(s transport.Sink) error {
	err := c.receiveAll(s)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.busy = false
	return c.fail(err)
}

// receiveAll passes frames to s until something fails.
func (c *conn) receiveAll(s transport.Sink) (err error) {
	c.read.size = c.layout.step
	var batch []ibverbs.Completion
	for {
		batch, err = c.nextBatch(batch[:0])
		if err != nil {
			return err
		}
		err = c.deliver(batch, s)
		s.Drained()
		if err != nil {
			return err
		}
	}
}

// nextBatch passes what the last batch has freed to the sending half, and waits
// for more. It swaps spare, which is empty, for what has arrived.
func (c *conn) nextBatch(spare []ibverbs.Completion) ([]ibverbs.Completion, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.busy = false
	switch {
	case !c.geo.Server:
		c.replies.head = c.read.head
	case c.credits < c.replies.tail || c.credits > c.replies.head:
		return nil, fmt.Errorf("%w: it has read %d bytes of replies, but %d were sent", transport.ErrProtocol, c.credits, c.replies.head)
	default:
		c.replies.tail = c.credits
	}
	if err := c.await(func() bool { return len(c.arrived) > 0 }); err != nil {
		return nil, err
	}
	batch := c.arrived
	c.arrived = spare
	c.busy = true
	for _, d := range batch {
		// A reply frees the request's data, even if it comes before the request has left.
		if d.Written && d.Imm < uint32(len(c.reading)) {
			c.copyIfQueued(int(d.Imm))
		}
	}
	return batch, nil
}

func (c *conn) deliver(batch []ibverbs.Completion, s transport.Sink) error {
	for _, d := range batch {
		cell := c.cell(d.ID)
		var err error
		if d.Written {
			err = c.deliverWritten(d.Imm, s)
		} else {
			err = c.deliverSent(cell.Mem[:min(d.Len, len(cell.Mem))], s)
		}
		if err != nil {
			return err
		}
		c.used = append(c.used, ibverbs.Receive{ID: d.ID, Into: cell})
		if len(c.used) == repostAfter {
			if err := c.link.Receive(c.used); err != nil {
				return err
			}
			c.used = c.used[:0]
		}
	}
	return nil
}

// parseHead copies a head out of the peer's reach, and only then checks it.
func (c *conn) parseHead(p []byte) (f transport.Frame, size int, err error) {
	c.head = [headLen]byte(p)
	c.credits = binary.LittleEndian.Uint64(c.head[creditAt:])
	return transport.ParseFrame(c.head[:], c.geo)
}

// deliverSent takes a heartbeat or a bare credit.
func (c *conn) deliverSent(p []byte, s transport.Sink) error {
	if len(p) == creditLen && c.geo.Server {
		c.credits = binary.LittleEndian.Uint64(p)
		return nil
	}
	if len(p) != headLen {
		return fmt.Errorf("%w: a message of %d bytes", transport.ErrProtocol, len(p))
	}
	f, _, err := c.parseHead(p)
	if err != nil {
		return err
	}
	if !f.Heartbeat() {
		return fmt.Errorf("%w: a frame of kind %d outside the landing buffers", transport.ErrProtocol, f.Kind)
	}
	return s.Receive(f)
}

// deliverWritten takes a request or a reply.
func (c *conn) deliverWritten(slot uint32, s transport.Sink) error {
	if slot >= uint32(c.geo.Slots) {
		return fmt.Errorf("%w: permit %d in a session that has %d", transport.ErrProtocol, slot, c.geo.Slots)
	}
	offset := c.read.take(0)
	if c.geo.Server {
		offset = int(slot)*c.layout.step + os.Getpagesize() - headLen
	}
	f, size, err := c.parseHead(c.exposed.Mem[offset:])
	if err != nil {
		return err
	}
	if f.Heartbeat() || f.Slot != int(slot) {
		return fmt.Errorf("%w: a frame of kind %d for permit %d where one for %d was announced", transport.ErrProtocol, f.Kind, f.Slot, slot)
	}
	if c.geo.Server {
		f.Buf = &c.buffers[slot]
		f.Buf.Retain()
		f.Data = f.Buf.Mem[:size]
	} else {
		f.Data = partOf(c.exposed, offset+headLen, size).Mem
		c.read.take(ringCost(size))
	}
	return s.Receive(f)
}
