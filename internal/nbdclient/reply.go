package nbdclient

import (
	"encoding/binary"
	"io"

	"github.com/rmr-nbd/rmr/internal/nbdproto"
)

// takeReply reads one reply or chunk. Its error ends the connection.
func (c *Conn) takeReply() error {
	var magic uint32
	if err := binary.Read(c.in, be, &magic); err != nil {
		return err
	}
	switch magic {
	case nbdproto.MagicSimple:
		return c.takeSimple()
	case nbdproto.MagicChunk:
		return c.takeChunk()
	}
	return violation("it sends something that is no reply")
}

func (c *Conn) takeSimple() error {
	var h simpleHeader
	if err := binary.Read(c.in, be, &h); err != nil {
		return err
	}
	r, err := c.find(h.Cookie)
	if err != nil {
		return err
	}
	switch {
	case h.Error != 0:
		r.err = serverError(h.Error, nil)
	case r.command == nbdproto.CmdRead:
		r.filled, err = io.ReadFull(c.in, r.data)
		if err != nil {
			return err
		}
	}
	return c.finish(r, h.Cookie)
}

func (c *Conn) takeChunk() error {
	var h chunkHeader
	if err := binary.Read(c.in, be, &h); err != nil {
		return err
	}
	r, err := c.find(h.Cookie)
	if err != nil {
		return err
	}
	if h.Kind == nbdproto.ChunkData {
		err = c.takeData(r, h)
	} else {
		err = c.takeOtherChunk(r, h)
	}
	if err != nil {
		return err
	}
	if h.Flags&nbdproto.ChunkFlagDone == 0 {
		return nil
	}
	return c.finish(r, h.Cookie)
}

// takeData reads straight into the caller's buffer.
func (c *Conn) takeData(r *request, h chunkHeader) error {
	var offset uint64
	if h.Length <= 8 {
		return violation("a chunk of data is empty")
	}
	if err := binary.Read(c.in, be, &offset); err != nil {
		return err
	}
	part, err := r.claim(offset, h.Length-8)
	if err != nil {
		return err
	}
	_, err = io.ReadFull(c.in, part)
	return err
}

func (c *Conn) takeOtherChunk(r *request, h chunkHeader) error {
	if h.Length > maxChunk {
		return violation("a chunk is too long")
	}
	body := make([]byte, h.Length)
	if _, err := io.ReadFull(c.in, body); err != nil {
		return err
	}
	switch {
	case h.Kind == nbdproto.ChunkNone:
		return nil
	case h.Kind == nbdproto.ChunkHole && len(body) == 12:
		part, err := r.claim(be.Uint64(body), be.Uint32(body[8:]))
		clear(part)
		return err
	case h.Kind == nbdproto.ChunkStatus && r.command == nbdproto.CmdStatus:
		return r.takeExtents(body, c.contextID)
	case h.Kind&nbdproto.ChunkErrorBit != 0 && len(body) >= 6:
		message := body[6:]
		message = message[:min(len(message), int(be.Uint16(body[4:])))]
		r.err = serverError(be.Uint32(body), message)
		return nil
	}
	return violation("a chunk is malformed")
}

// claim returns the part of a read's buffer that a chunk is for, and counts it as filled.
func (r *request) claim(offset uint64, length uint32) ([]byte, error) {
	from := offset - uint64(r.offset) // An offset before the read's makes this huge.
	size := uint64(r.length)
	if r.command != nbdproto.CmdRead || from > size || uint64(length) > size-from {
		return nil, violation("a chunk lies outside its read")
	}
	r.filled += int(length)
	return r.data[from:][:length], nil
}

func (r *request) takeExtents(body []byte, contextID uint32) error {
	if len(body)%8 != 4 || be.Uint32(body) != contextID || r.extents != nil {
		return violation("a block status is malformed")
	}
	from := r.offset
	for rest := body[4:]; len(rest) > 0; rest = rest[8:] {
		length := int64(be.Uint32(rest))
		if length == 0 {
			return violation("an extent is empty")
		}
		r.extents = append(r.extents, extent{from: from, to: from + length, state: be.Uint32(rest[4:])})
		from += length
	}
	return nil
}
