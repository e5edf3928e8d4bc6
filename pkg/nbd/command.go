package nbd

import (
	"errors"

	"github.com/rmr-nbd/rmr/internal/nbdproto"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// slot is the server's part of a [Command].
type slot struct {
	conn    *conn
	submit  func(*sched.Batch) // hands the enclosing Request to the device
	pending bool               // admitted and not completed; guarded by conn.mu
	number  uint64             // in order of admission
	kind    uint16
	cookie  uint64

	cost    int      // counted against the connection
	charged *account // that its cost is counted against too, or nil
	buf     []byte   // the memory under Data
	lent    bool     // buf is the device's

	// What is left to send of the reply.
	head, body []byte
	headBuf    [28]byte
}

func (c *Command) fill(h header) {
	c.kind = h.kind
	c.cookie = h.cookie
	c.Offset, c.Length = int64(h.offset), int64(h.length)
	c.FUA = h.flags&nbdproto.CmdFlagFUA != 0 && h.changesData()
	c.NoHole = h.flags&nbdproto.CmdFlagNoHole != 0
	c.FastZero = h.flags&nbdproto.CmdFlagFastZero != 0
	switch h.kind {
	case nbdproto.CmdRead:
		c.Op = OpRead
	case nbdproto.CmdWrite:
		c.Op = OpWrite
	case nbdproto.CmdFlush:
		c.Op = OpFlush
		c.Offset, c.Length = 0, 0
	case nbdproto.CmdTrim:
		c.Op = OpTrim
	case nbdproto.CmdZero:
		c.Op = OpZero
	}
}

func (c *Command) allocate(n int) {
	e := c.conn.export
	if e.allocator != nil && !e.throttled.Load() {
		c.buf = e.allocator.Alloc(n)
	}
	c.lent = c.buf != nil
	if !c.lent {
		c.buf = e.server.buffers.get(n)
	}
	c.Data = c.buf[:n]
}

func (c *Command) freePayload() {
	e := c.conn.export
	switch {
	case c.buf == nil:
	case c.lent:
		e.allocator.Free(c.buf)
	default:
		e.server.buffers.put(c.buf)
	}
	c.buf, c.Data, c.body = nil, nil, nil
}

// Complete ends the request. The answer goes out when b, the calling
// goroutine's batch, is flushed, or at once if b is nil. Neither step blocks or
// calls Submit, but sending may call [Allocator.Free].
//
// The client sees ENOSPC, EPERM, EINVAL, ENOMEM or ESHUTDOWN if err wraps that
// [syscall.Errno], ENOTSUP for a refused fast zero, and otherwise EIO. See also
// [ErrDisconnect].
func (c *Command) Complete(err error, b *sched.Batch) {
	if err != nil && errors.Is(err, ErrDisconnect) {
		c.conn.abort(err)
	}
	if err == nil && c.conn.kernel != nil && c.conn.aborted.Load() {
		c.conn.kernel.late.note(c)
	}
	c.answer(toErrno(err, c.FastZero), b)
}

func (c *Command) answer(code errno, b *sched.Batch) {
	if code == 0 && c.kind == nbdproto.CmdRead {
		c.body = c.Data
	}
	structured := c.conn.structured && (c.kind == nbdproto.CmdRead || c.kind == nbdproto.CmdStatus)
	switch {
	case !structured:
		head := be.AppendUint32(be.AppendUint32(c.headBuf[:0], nbdproto.MagicSimple), uint32(code))
		c.head = be.AppendUint64(head, c.cookie)
	case code != 0:
		c.head = be.AppendUint16(be.AppendUint32(c.chunk(nbdproto.ChunkError, 6), uint32(code)), 0)
	case c.kind == nbdproto.CmdStatus:
		c.head = nil // The body has a whole chunk for each context.
	case len(c.body) == 0:
		c.head = c.chunk(nbdproto.ChunkNone, 0)
	default:
		c.head = be.AppendUint64(c.chunk(nbdproto.ChunkData, 8+len(c.body)), uint64(c.Offset))
	}
	c.enqueue(b)
}

// chunk starts the only chunk of a structured reply.
func (c *Command) chunk(kind uint16, length int) []byte {
	return c.appendChunkHeader(c.headBuf[:0], nbdproto.ChunkFlagDone, kind, length)
}

func (c *Command) appendChunkHeader(b []byte, flags, kind uint16, length int) []byte {
	b = be.AppendUint16(be.AppendUint32(b, nbdproto.MagicChunk), flags)
	b = be.AppendUint64(be.AppendUint16(b, kind), c.cookie)
	return be.AppendUint32(b, uint32(length))
}

// unsent is the number of bytes of the reply that have yet to leave.
func (c *Command) unsent() int { return len(c.head) + len(c.body) }

// discard ends a request that was not read in full, with an empty reply.
func (c *Command) discard() {
	c.head = nil
	c.enqueue(&c.conn.batch)
}

func (c *Command) enqueue(b *sched.Batch) {
	conn := c.conn
	conn.mu.Lock()
	if !c.pending {
		conn.mu.Unlock()
		panic("nbd: a request was completed twice")
	}
	c.pending = false
	conn.out.queue = append(conn.out.queue, c)
	conn.held--
	if conn.held == 0 {
		conn.changed()
	}
	conn.mu.Unlock()
	b.Add(&conn.out)
}
