package transport

import (
	"encoding/binary"
	"fmt"
)

const (
	// MaxHeader is the most bytes in the header of a request or a reply.
	MaxHeader = 96
	// MaxQueueDepth is the most I/O permits that a session can have.
	MaxQueueDepth = 512

	// MaxControlDepth is the most control permits.
	MaxControlDepth = 256
	// MaxPayload is the most bytes of data in a request or a reply.
	MaxPayload = 4 << 20

	// The protocol versions that this code speaks.
	MinVersion = 1
	MaxVersion = 1

	// PrefixLen is the fixed part of an encoded frame, which its header follows.
	PrefixLen = 20
)

// Kind says what a frame is.
type Kind uint8

const (
	KindRequest Kind = 1 + iota
	KindReply
	KindPing // from the client; seq comes back in a pong
	KindPong // from the server; seq is 0 if no ping asked for it
)

// Flags qualify a frame.
type Flags uint8

const (
	// FlagMoved marks a request that was first sent on another path.
	FlagMoved Flags = 1 << iota
	// FlagVoid stands in for a canceled request whose path has failed. It asks
	// for the answer, and keeps the original from the handler if that is late.
	FlagVoid
	// FlagAllAnswered marks a ping that follows the answers to all requests with
	// lower numbers, so that the server can forget them.
	FlagAllAnswered

	knownFlags = FlagMoved | FlagVoid | FlagAllAnswered
)

// Frame is the unit that a running connection carries.
// Heartbeats have no slot, header or data.
type Frame struct {
	Kind   Kind
	Flags  Flags
	Slot   int
	Seq    uint64
	Header []byte
	Data   []byte
	Buf    *Buffer // holds data, on the server
}

// Heartbeat reports whether f is a ping or a pong.
func (f *Frame) Heartbeat() bool { return f.Kind >= KindPing }

// AppendFrame appends f's prefix and header, at most PrefixLen+MaxHeader bytes.
func AppendFrame(p []byte, f *Frame) []byte {
	p = append(p, MaxVersion, byte(f.Kind), byte(len(f.Header)), byte(f.Flags))
	p = binary.LittleEndian.AppendUint16(p, uint16(f.Slot))
	p = append(p, 0, 0)
	p = binary.LittleEndian.AppendUint32(p, uint32(len(f.Data)))
	p = binary.LittleEndian.AppendUint64(p, f.Seq)
	return append(p, f.Header...)
}

// FrameHeadLen returns the length of the prefix and header that p starts with.
// p holds at least the prefix, and nothing in it has been checked yet.
func FrameHeadLen(p []byte) int { return PrefixLen + int(p[2]) }

// ParseFrame checks the prefix and header at the start of p, which must be
// private memory, and returns the frame with the length of its data.
func ParseFrame(p []byte, g Geometry) (f Frame, size int, err error) {
	if len(p) < PrefixLen || len(p) < FrameHeadLen(p) {
		return Frame{}, 0, fmt.Errorf("%w: a frame is cut short", ErrProtocol)
	}
	f = Frame{
		Kind:   Kind(p[1]),
		Flags:  Flags(p[3]),
		Slot:   int(binary.LittleEndian.Uint16(p[4:])),
		Seq:    binary.LittleEndian.Uint64(p[12:]),
		Header: p[PrefixLen:FrameHeadLen(p)],
	}
	version := p[0]
	dataLen := binary.LittleEndian.Uint32(p[8:])
	if err := f.check(version, dataLen, g); err != nil {
		return Frame{}, 0, fmt.Errorf("%w: %w", ErrProtocol, err)
	}
	return f, int(dataLen), nil
}

// check returns why a frame that has arrived breaks the protocol, or nil.
func (f *Frame) check(version uint8, dataLen uint32, g Geometry) error {
	knownKind := f.Kind >= KindRequest && f.Kind <= KindPong
	fromClient := f.Kind == KindRequest || f.Kind == KindPing
	switch {
	case version < MinVersion || version > MaxVersion:
		return fmt.Errorf("a frame of version %d on a connection of version %d", version, MaxVersion)
	case !knownKind || fromClient != g.Server:
		return fmt.Errorf("an unexpected frame of kind %d", f.Kind)
	case f.Flags&^knownFlags != 0:
		return fmt.Errorf("a frame with unknown flags %#x", uint8(f.Flags))
	case len(f.Header) > MaxHeader:
		return fmt.Errorf("a header of %d bytes, the limit is %d", len(f.Header), MaxHeader)
	case f.Slot >= g.Slots:
		return fmt.Errorf("permit %d in a session that has %d", f.Slot, g.Slots)
	case uint64(dataLen) > uint64(g.MaxData):
		return fmt.Errorf("a payload of %d bytes, the limit is %d", dataLen, g.MaxData)
	case f.Heartbeat() && (dataLen != 0 || len(f.Header) != 0):
		return fmt.Errorf("a heartbeat that carries %d bytes", int(dataLen)+len(f.Header))
	}
	return nil
}
