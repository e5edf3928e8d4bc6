package nbd

import (
	"fmt"

	"github.com/rmr-nbd/rmr/internal/nbdproto"
)

const (
	// maxExtents bounds a reply. The selected contexts share it.
	maxExtents = 8192
	extentSize = 8 // on the wire: a length and a state
	// statusCost stands for a reply and its goroutine, and so limits how many run at once.
	statusCost = 1 << 20
)

// status answers a BLOCK_STATUS request. It blocks.
func (c *Command) status(one bool) {
	var err error
	c.body, err = c.statusChunks(one)
	c.Complete(err, nil)
}

// statusChunks returns the whole reply, which has a chunk for each selected context.
func (c *Command) statusChunks(one bool) ([]byte, error) {
	e, contexts := c.conn.export, c.conn.contexts
	limit := max(maxExtents/len(contexts), 1)
	if one {
		limit = 1
	}
	var reply []byte
	for i, meta := range contexts {
		list := extentList{left: c.Length, limit: limit}
		if err := meta.describe(c.conn.ctx, c.Offset, &list); err != nil {
			return nil, err
		}
		if err := list.check(int64(e.config.Alignment)); err != nil {
			e.server.peerLog.Error().Str("export", e.config.Name).Str("context", meta.name).Err(err).Msg("cannot report extents")
			return nil, err
		}
		var flags uint16
		if i == len(contexts)-1 {
			flags = nbdproto.ChunkFlagDone
		}
		reply = c.appendChunkHeader(reply, flags, nbdproto.ChunkStatus, 4+len(list.encoded))
		reply = be.AppendUint32(reply, contextID(i))
		reply = append(reply, list.encoded...)
	}
	return reply, nil
}

// extentList encodes one context's extents. It merges equal neighbours, and stops at the request's end.
type extentList struct {
	left    int64 // bytes of the request that are not yet described
	limit   int   // the most extents
	closed  bool  // it takes no more
	encoded []byte
}

func (l *extentList) add(length int64, state uint32) {
	if l.closed {
		return
	}
	n := max(min(length, l.left), 0)
	last := len(l.encoded) - extentSize
	switch {
	case n > 0 && last >= 0 && be.Uint32(l.encoded[last+4:]) == state:
		be.PutUint32(l.encoded[last:], be.Uint32(l.encoded[last:])+uint32(n))
	case len(l.encoded) == l.limit*extentSize:
		l.closed = true
		return
	default:
		l.encoded = be.AppendUint32(be.AppendUint32(l.encoded, uint32(n)), state)
	}
	l.left -= n
	l.closed = l.left == 0 || n == 0 // check refuses an empty extent.
}

// check finds what the protocol forbids.
func (l *extentList) check(alignment int64) error {
	if len(l.encoded) == 0 {
		return fmt.Errorf("the device gave no extent for %d bytes", l.left)
	}
	for i := 0; i < len(l.encoded); i += extentSize {
		if n := int64(be.Uint32(l.encoded[i:])); n == 0 || n%alignment != 0 {
			return fmt.Errorf("the device gave an extent of %d bytes, not a positive multiple of %d", n, alignment)
		}
	}
	return nil
}
