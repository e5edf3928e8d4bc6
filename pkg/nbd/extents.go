package nbd

import "fmt"

const (
	maxExtents = 8192
	extentSize = 8 // on the wire: a length and a state
	// statusCost stands for a reply and its goroutine, and so limits how many run at once.
	statusCost = 1 << 20
)

// status answers a BLOCK_STATUS request. It blocks.
func (c *Command) status(one bool) {
	e := c.conn.export
	extents, err := e.mapper.Extents(c.conn.ctx, c.Offset, c.Length)
	if err == nil {
		c.body, err = encodeExtents(extents, c.Length, int64(e.config.Alignment), one)
		if err != nil {
			e.server.peerLog.Error().Str("export", e.config.Name).Err(err).Msg("cannot report holes")
		}
	}
	c.Complete(err, nil)
}

// encodeExtents merges equal neighbours and stops at length.
func encodeExtents(extents []Extent, length, alignment int64, one bool) ([]byte, error) {
	limit := maxExtents
	if one {
		limit = 1
	}
	var out []byte
	for _, x := range extents {
		n := min(x.Length, length)
		if n <= 0 {
			return nil, fmt.Errorf("the device gave an extent of %d bytes", x.Length)
		}
		var state uint32
		if x.Hole {
			state |= stateHole
		}
		if x.Zero {
			state |= stateZero
		}
		last := len(out) - extentSize
		continuesLast := last >= 0 && be.Uint32(out[last+4:]) == state
		if !continuesLast && len(out) == limit*extentSize {
			break
		}
		if continuesLast {
			be.PutUint32(out[last:], be.Uint32(out[last:])+uint32(n))
		} else {
			out = be.AppendUint32(be.AppendUint32(out, uint32(n)), state)
		}
		length -= n
		if length == 0 {
			break
		}
	}
	if len(out) == 0 {
		return nil, fmt.Errorf("the device gave no extent for %d bytes", length)
	}
	for i := 0; i < len(out); i += extentSize {
		if n := int64(be.Uint32(out[i:])); n%alignment != 0 {
			return nil, fmt.Errorf("the device gave an extent of %d bytes, not a multiple of %d", n, alignment)
		}
	}
	return out, nil
}
