package nbdclient

import (
	"errors"
	"slices"
	"sort"

	"github.com/rmr-nbd/rmr/internal/nbdproto"
)

// zeroStep is how many zeros go in one write, to a server that cannot make them itself.
const zeroStep = 1 << 20

// Size is the export's size in bytes.
func (c *Conn) Size() int64 { return c.size }

// ReadOnly reports whether the server refuses all changes.
func (c *Conn) ReadOnly() bool { return c.flags&nbdproto.FlagReadOnly != 0 }

// Alignment is what the offset and length of each request must be a multiple of.
func (c *Conn) Alignment() int { return c.alignment }

// ReadAt reads all of p or fails.
func (c *Conn) ReadAt(p []byte, off int64) (int, error) { return c.transfer(nbdproto.CmdRead, p, off) }

// WriteAt writes all of p or fails. The data is durable after Flush.
func (c *Conn) WriteAt(p []byte, off int64) (int, error) {
	c.wrote.Store(true)
	return c.transfer(nbdproto.CmdWrite, p, off)
}

func (c *Conn) transfer(command uint16, p []byte, off int64) (n int, err error) {
	for part := range slices.Chunk(p, c.maxPayload) {
		if err := c.do(&request{command: command, offset: off + int64(n), length: len(part), data: part}); err != nil {
			return n, err
		}
		n += len(part)
	}
	return n, nil
}

// Zero makes a range read as zeros, and lets the server give its space back.
func (c *Conn) Zero(off, n int64) error {
	c.wrote.Store(true)
	for end := off + n; off < end; {
		r := &request{command: nbdproto.CmdZero, offset: off, length: int(min(end-off, int64(c.maxPayload)))}
		if c.flags&nbdproto.FlagZeroes == 0 {
			r.command = nbdproto.CmdWrite
			r.length = min(r.length, zeroStep)
			r.data = make([]byte, r.length)
		}
		if err := c.do(r); err != nil {
			return err
		}
		off += int64(r.length)
	}
	return nil
}

// Flush makes all changes durable. A server that offers no flush is taken to need none.
func (c *Conn) Flush() error {
	if c.flags&nbdproto.FlagFlush == 0 {
		return nil
	}
	return c.do(&request{command: nbdproto.CmdFlush})
}

// Extent reports whether the byte at off is known to read as zero, and for how many bytes that stays
// so: at least 1, and at most limit. It is for a connection that has asked for [Allocation].
func (c *Conn) Extent(off, limit int64) (n int64, hole bool, err error) {
	if !c.hasContext {
		return limit, false, nil
	}
	// The state that the protocol calls a hole promises nothing about the content.
	return c.status(off, limit, nbdproto.StateZero)
}

// Dirty is as Extent, for a connection that has asked for a [DirtyBitmap].
func (c *Conn) Dirty(off, limit int64) (n int64, dirty bool, err error) {
	if !c.hasContext {
		return 0, false, errors.New("the NBD server has no such dirty bitmap")
	}
	return c.status(off, limit, nbdproto.StateDirty)
}

// extent is a range, without its end, whose bytes are in one state.
type extent struct {
	from, to int64
	state    uint32
}

// status keeps a server's whole answer for the next calls, but only until this client changes the export.
func (c *Conn) status(off, limit int64, bit uint32) (n int64, set bool, err error) {
	mayKeep := !c.wrote.Load()
	e, found := c.recall(off)
	if !found || !mayKeep {
		r := &request{command: nbdproto.CmdStatus, offset: off, length: int(min(limit, maxStatusLength))}
		if !mayKeep {
			r.flags = nbdproto.CmdFlagOne
		}
		if err := c.do(r); err != nil {
			return 0, false, err
		}
		c.known.Store(&r.extents)
		e = r.extents[0]
	}
	return min(e.to-off, limit), e.state&bit != 0, nil
}

func (c *Conn) recall(off int64) (e extent, found bool) {
	known := c.known.Load()
	if known == nil {
		return e, false
	}
	extents := *known
	i := sort.Search(len(extents), func(i int) bool { return extents[i].to > off })
	if i == len(extents) || extents[i].from > off {
		return e, false
	}
	return extents[i], true
}
