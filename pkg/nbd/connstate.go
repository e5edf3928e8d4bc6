package nbd

// The state of a suspended connection, in big-endian order:
//
//	version     uint32, which is 1
//	flags       uint32: 1 for a read-only export, 2 for structured replies
//	size        uint64
//	block size  uint32
//	alignment   uint32
//	contexts    uint32, their number
//	strings     the export's name, and each context's, each after its length as a uint32
//	unread      all the bytes that follow
//
// A later release must go on reading this version. It adds a flag for anything new that
// a client can negotiate, so that this release refuses just the connections that use it.

import (
	"errors"
	"fmt"
)

const (
	stateVersion   = 1
	stateFixedSize = 28

	stateReadOnly   = 1 << 0
	stateStructured = 1 << 1

	// maxUnread is an unfinished write, or a full read buffer behind a header.
	maxUnread = requestSize + MaxPayload
)

var errBadState = errors.New("its state is malformed")

// promises are what an export has told its clients.
type promises struct {
	name                 string
	size                 uint64
	blockSize, alignment uint32
	readOnly             bool
}

func (e *Export) promises() promises {
	c := &e.config
	return promises{c.Name, uint64(e.Size()), uint32(c.BlockSize), uint32(c.Alignment), c.ReadOnly}
}

func (p promises) String() string {
	access := "writable"
	if p.readOnly {
		access = "read-only"
	}
	return fmt.Sprintf("%.80q (%s, %d bytes, blocks of %d, alignment %d)", p.name, access, p.size, p.blockSize, p.alignment)
}

// connState is all that a server knows of a connection that has no request in flight.
type connState struct {
	promises
	structured bool
	contexts   []string // in the order of their ids
	unread     []byte
}

func (s connState) encode() []byte {
	var flags uint32
	if s.readOnly {
		flags |= stateReadOnly
	}
	if s.structured {
		flags |= stateStructured
	}
	b := be.AppendUint32(nil, stateVersion)
	b = be.AppendUint32(b, flags)
	b = be.AppendUint64(b, s.size)
	b = be.AppendUint32(b, s.blockSize)
	b = be.AppendUint32(b, s.alignment)
	b = be.AppendUint32(b, uint32(len(s.contexts)))
	for _, text := range append([]string{s.name}, s.contexts...) {
		b = be.AppendUint32(b, uint32(len(text)))
		b = append(b, text...)
	}
	return append(b, s.unread...)
}

func parseConnState(b []byte) (s connState, err error) {
	if len(b) < stateFixedSize {
		return s, errBadState
	}
	if version := be.Uint32(b); version != stateVersion {
		return s, fmt.Errorf("its state has version %d, and this release reads version %d", version, stateVersion)
	}
	flags := be.Uint32(b[4:])
	if flags&^(stateReadOnly|stateStructured) != 0 {
		return s, errors.New("its client has negotiated something that this release lacks")
	}
	s.readOnly = flags&stateReadOnly != 0
	s.structured = flags&stateStructured != 0
	s.size = be.Uint64(b[8:])
	s.blockSize = be.Uint32(b[16:])
	s.alignment = be.Uint32(b[20:])
	count := be.Uint32(b[24:])
	if count > maxExtents || (count > 0 && !s.structured) {
		return s, errBadState
	}

	rest := b[stateFixedSize:]
	names := make([]string, 1+count)
	for i := range names {
		var ok bool
		names[i], rest, ok = cutString(rest)
		if !ok {
			return s, errBadState
		}
	}
	if len(rest) > maxUnread {
		return s, errBadState
	}
	s.name = names[0]
	s.contexts = names[1:]
	s.unread = rest
	return s, nil
}
