package wire

import (
	"errors"
	"fmt"
)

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
