package wire

import (
	"encoding/binary"
)

// Op says what a request asks for.
type Op uint8

// Operations on data. Their arguments are all in the header.
const (
	OpRead Op = 1 + iota
	OpWrite
	OpZero
	OpFlush
	OpExtent
	OpHash
	OpFetch // between members
	OpHole  // between members
	// OpBlocks asks any active member for its blocks as they are, with its verdicts.
	OpBlocks
	// OpSalvage is a fetch of a piece that has bad blocks. Its answer is that of OpBlocks.
	OpSalvage
	// OpSum has a member sum the blocks of a range that have no checksums yet.
	OpSum
	// OpOutline asks a peer where a range has data, and for the hashes of that data.
	OpOutline
)

// Control operations, which have permits of their own and a Message as their body.
const (
	OpProbe Op = 32 + iota
	OpCreate
	OpConfirm
	OpDelete
	OpGrant
	OpLead
	OpJoinBegin
	OpMapGet
	OpMapAdd
	OpJoinEnd
	OpInstall
	OpPoll
	OpRelease
	OpGrow
	OpReach
	OpCommand
	OpRoom
	OpRanges
	OpReplaced
	OpUpgrade
)

// Control reports whether the operation is a control operation.
func (o Op) Control() bool { return o >= OpProbe }

// Flags modify a request.
type Flags uint16

// The flags. A member refuses one that it does not know.
const (
	FlagFUA Flags = 1 << iota
	FlagNoHole
	// FlagMend marks a write that only this member is sent.
	FlagMend
	// FlagWhole marks a fetch that has no hashes, and asks for every block.
	FlagWhole
	// FlagSkip marks an OpSum that leaves its range without checksums.
	FlagSkip

	knownFlags = FlagFUA | FlagNoHole | FlagMend | FlagWhole | FlagSkip
)

// HeaderLen is the length of an encoded Header.
const HeaderLen = 64

// Header starts every request.
type Header struct {
	Op    Op
	Flags Flags
	Slot  int
	Store ID
	View  ViewID
	// Count numbers a write within its epoch. Between members it is the
	// sequence number of the view with which the sender joined.
	Count          uint64
	Offset, Length int64
}

var le = binary.LittleEndian

// Put encodes the header. Bytes 6 and 7 are kept for an I/O priority.
func (h *Header) Put(p *[HeaderLen]byte) {
	p[0] = Version
	p[1] = byte(h.Op)
	le.PutUint16(p[2:], uint16(h.Flags))
	le.PutUint32(p[4:], uint32(h.Slot))
	*(*ID)(p[8:]) = h.Store
	le.PutUint64(p[24:], h.View.Epoch)
	le.PutUint64(p[32:], h.View.Seq)
	le.PutUint64(p[40:], h.Count)
	le.PutUint64(p[48:], uint64(h.Offset))
	le.PutUint64(p[56:], uint64(h.Length))
}

// Parse decodes and checks a header.
func (h *Header) Parse(p []byte) error {
	if len(p) > 0 && p[0] != Version {
		return Refuse(Unsupported, "got protocol version %d, and this member speaks %d", p[0], Version)
	}
	if len(p) < HeaderLen {
		return Refuse(Invalid, "the header is cut short")
	}
	*h = Header{
		Op: Op(p[1]), Flags: Flags(le.Uint16(p[2:])), Slot: int(le.Uint16(p[4:])), Store: ID(p[8:]),
		View: ViewID{le.Uint64(p[24:]), le.Uint64(p[32:])}, Count: le.Uint64(p[40:]),
		Offset: int64(le.Uint64(p[48:])), Length: int64(le.Uint64(p[56:])),
	}
	switch {
	case h.Flags&^knownFlags != 0:
		return Refuse(Unsupported, "unknown flags %#x", uint16(h.Flags))
	case h.Slot >= MaxSlots || uint64(h.Offset) > 1<<60 || uint64(h.Length) > 1<<60:
		return Refuse(Invalid, "slot or range out of bounds")
	}
	return nil
}
