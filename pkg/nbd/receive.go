package nbd

import (
	"io"

	"github.com/rmr-nbd/rmr/internal/nbdproto"
)

// receive reads and submits requests until the connection ends.
func (c *conn) receive() error {
	// A stopped kernel socket is read to its end: a DISC there means that the
	// device was detached, and must not be given new sockets.
	for !c.stopping.Load() || c.kernel != nil {
		h, err := c.in.header()
		if err != nil {
			return err
		}
		if h.kind == nbdproto.CmdDisc {
			c.sawDisc = true
			return nil
		}
		if err := c.request(h); err != nil {
			return err
		}
	}
	return nil
}

// request takes in one request, and reads its payload whatever becomes of it.
func (c *conn) request(h header) error {
	refusal := c.check(h)
	size := 0
	if refusal == 0 {
		size = h.memory()
		if h.changesData() {
			c.fence()
		}
	}
	cmd := c.admit(size)
	if cmd == nil { // the connection is stopping
		if c.kernel == nil {
			c.putBack(h, nil)
			return nil
		}
		_, err := c.in.skip(h.payload())
		return err
	}
	cmd.fill(h)

	empty := h.length == 0 && h.kind != nbdproto.CmdFlush
	if refusal != 0 || empty {
		// Some clients cannot take an answer while they are still sending.
		if left, err := c.in.skip(h.payload()); err != nil {
			c.putBack(h.refusedRest(refusal, left), nil)
			cmd.discard()
			return err
		}
		cmd.answer(refusal, &c.batch)
		return nil
	}
	if h.kind == nbdproto.CmdStatus {
		go cmd.status(h.flags&nbdproto.CmdFlagOne != 0)
		return nil
	}
	if c.kernel != nil && h.changesData() {
		if doneAlready := c.kernel.late.takeRepeat(cmd); doneAlready {
			cmd.answer(0, &c.batch)
			return nil
		}
	}
	if size > 0 {
		cmd.allocate(size)
	}
	if h.kind == nbdproto.CmdWrite {
		if left, err := c.in.payload(cmd.Data); err != nil {
			c.putBack(h, cmd.Data[:size-left])
			cmd.discard()
			return err
		}
		// While the payload came, the client may have repeated this write elsewhere and written newer data.
		if c.aborted.Load() {
			cmd.discard()
			return nil
		}
	}
	cmd.submit(&c.batch)
	return nil
}

// memory is how many bytes a valid request needs until it is answered.
func (h header) memory() int {
	switch h.kind {
	case nbdproto.CmdRead, nbdproto.CmdWrite:
		return int(h.length)
	case nbdproto.CmdStatus:
		return statusCost
	}
	return 0
}

// check returns the error that a request gets without reaching the device, if any.
func (c *conn) check(h header) errno {
	allowed := uint16(nbdproto.CmdFlagFUA)
	switch h.kind {
	case nbdproto.CmdRead:
		if c.structured {
			allowed |= nbdproto.CmdFlagDF
		}
	case nbdproto.CmdWrite, nbdproto.CmdFlush, nbdproto.CmdTrim:
	case nbdproto.CmdZero:
		allowed |= nbdproto.CmdFlagNoHole | nbdproto.CmdFlagFastZero
	case nbdproto.CmdStatus:
		if len(c.contexts) == 0 || h.length == 0 {
			return errInvalid
		}
		allowed |= nbdproto.CmdFlagOne
	default:
		return errInvalid
	}
	config := &c.export.config
	size := uint64(c.export.Size())
	switch {
	case config.ReadOnly && h.changesData():
		return errPerm
	case h.flags&^allowed != 0:
		return errInvalid
	case h.kind == nbdproto.CmdFlush:
		return 0
	case h.offset > size || uint64(h.length) > size-h.offset:
		if h.kind == nbdproto.CmdWrite || h.kind == nbdproto.CmdZero {
			return errNoSpace
		}
		return errInvalid
	case (h.offset|uint64(h.length))&uint64(config.Alignment-1) != 0:
		return errInvalid
	case h.length > MaxPayload && (h.kind == nbdproto.CmdRead || h.kind == nbdproto.CmdWrite):
		return errInvalid
	}
	return 0
}

// fence comes before each change. A client that loses a connection repeats its
// unanswered writes on another, and then writes newer data. The originals must
// be over by then.
func (c *conn) fence() {
	switch {
	case c.kernel != nil:
		// Linux shuts a socket down before it repeats what was sent there. So if
		// all are up after this request was read, it repeats nothing of theirs.
		if c.fencedAt != c.in.reads && !c.kernel.intact() {
			c.abort(io.EOF)
		}
	case c.fencedAt == 0:
		c.awaitLostConns()
	}
	c.fencedAt = c.in.reads
}

// awaitLostConns waits until the export's closed connections have no request at the device.
func (c *conn) awaitLostConns() {
	c.batch.Flush()
	for _, client := range c.export.listClients() {
		old, ok := client.(*conn)
		if !ok || old == c || !c.mustAwait(old) {
			continue
		}
		for !isClosed(old.completed) && !c.stopping.Load() {
			select {
			case <-old.completed:
			case <-c.wake:
			case <-c.stallTimer():
				// It reads on only as its replies leave.
				if old.out.pace.stalled(c.export.server.limits.Stall) {
					old.abort(errStalled)
				}
			}
			c.abortIfLost()
		}
	}
}

func (c *conn) mustAwait(old *conn) bool {
	if old.aborted.Load() || isClosed(old.readDone) {
		return true
	}
	// One that is still reading what its peer left behind may itself be waiting
	// here, so only the younger waits for the older.
	return old.serial < c.serial && old.doneSending()
}
