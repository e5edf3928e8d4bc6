package wire

import (
	"encoding/binary"
	"errors"
	"fmt"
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
	p[0], p[1] = Version, byte(h.Op)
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

// Code is the outcome of a request.
type Code uint8

// The outcomes.
const (
	OK          Code = iota
	Invalid          // the request makes no sense
	Unsupported      // another version's request
	NoStore          // the node does not have that store
	Stale            // the member has promised a higher epoch
	Unjoined         // the member is in no state for this request
	Held             // another gateway holds the member
	Busy             // try again
	NoSpace          // nothing was changed
	ReadFailed
	WriteFailed // the member's cache is gone
	Refused     // for the reason in the text
)

// Refusal is an outcome other than OK.
type Refusal struct {
	Code Code
	Text string
}

func (r *Refusal) Error() string { return r.Text }

// Refuse returns a *Refusal.
func Refuse(code Code, format string, args ...any) error {
	return &Refusal{code, fmt.Sprintf(format, args...)}
}

// IsRefusal reports whether a member has given err as its answer, unlike a failure on the way or of a disk.
func IsRefusal(err error) bool {
	_, refused := errors.AsType[*Refusal](err)
	return refused
}

// NoStoreOfPool is the text with which a node refuses a probe if it has no store of the pool. Any
// other text with the code NoStore says why the store that it has is not usable.
const NoStoreOfPool = "the node has no store of this pool"

// CodeOf returns the outcome that err stands for.
func CodeOf(err error) Code {
	if err == nil {
		return OK
	}
	if r, ok := errors.AsType[*Refusal](err); ok {
		return r.Code
	}
	return Refused
}

const (
	replyLen = 20
	// MaxReply is the greatest length of an encoded Reply.
	MaxReply = 96
)

// Reply is the header of every answer.
type Reply struct {
	Hole bool // OpExtent: the extent is a hole
	Busy bool // OpFetch: the peer is serving clients
	// Length is that of the extent, or for OpHash, OpFetch and OpHole that of the
	// hole, if any, at the start of the range. It may reach beyond the range.
	// For OpOutline it is that of the part of the range which the answer describes.
	Length int64
	// Data and Zero have a bit for each block of a fetch that differs: the first
	// for those whose data follows, the second for those that are zeros.
	// For OpOutline, Data is the number of runs.
	Data, Zero uint32
}

// Append encodes the reply, or err in its place.
func (r Reply) Append(p []byte, err error) []byte {
	var flags byte
	if r.Hole {
		flags |= 1
	}
	if r.Busy {
		flags |= 2
	}
	p = append(p, Version, byte(CodeOf(err)), flags, 0)
	p = le.AppendUint64(p, uint64(r.Length))
	p = le.AppendUint32(le.AppendUint32(p, r.Data), r.Zero)
	if err != nil {
		text := err.Error()
		p = append(p, text[:min(len(text), MaxReply-replyLen)]...)
	}
	return p
}

// ParseReply decodes a reply. A refusal becomes the error.
func ParseReply(p []byte) (Reply, error) {
	switch {
	case len(p) < replyLen || le.Uint64(p[4:]) > 1<<60:
		return Reply{}, ErrMalformed
	case Code(p[1]) != OK:
		return Reply{}, &Refusal{Code(p[1]), Printable(string(p[replyLen:]))}
	case p[0] != Version:
		return Reply{}, Refuse(Unsupported, "the member answers in protocol version %d, and this end speaks %d", p[0], Version)
	}
	return Reply{Hole: p[2]&1 != 0, Busy: p[2]&2 != 0, Length: int64(le.Uint64(p[4:])), Data: le.Uint32(p[12:]), Zero: le.Uint32(p[16:])}, nil
}

// EntryLen is the length of an entry of the last-I/O table in a reply to a peer.
const EntryLen = 10

// AppendEntry encodes the number of a slot's latest write.
func AppendEntry(p []byte, slot int, count uint64) []byte {
	return le.AppendUint64(le.AppendUint16(p, uint16(slot)), count)
}

// ParseEntry decodes the first EntryLen bytes of p.
func ParseEntry(p []byte) (slot int, count uint64) { return int(le.Uint16(p)), le.Uint64(p[2:]) }
