package datapath

import (
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// Op is the kind of a request.
type Op uint8

// The kinds that clients send.
const (
	Read Op = iota
	Write
	Flush
	Zero
	// Trim is Zero if every member can give the space back, and otherwise does nothing.
	Trim
)

// The kinds that carry an Inquiry. They are ordered against writes like any other
// request, and are never cut into pieces.
const (
	// Extent asks one complete member whether the range starts with a hole.
	Extent Op = Trim + 1 + iota
	// Hash asks every complete member for the hashes of the range.
	Hash
	// Repair copies the range from one member to others, through Data.
	Repair
	// Sum has members sum the blocks of the range that have no checksums yet.
	Sum
)

// barrier is the kind of [NewBarrier].
const barrier = Sum + 1

func (o Op) zeroes() bool { return o == Zero || o == Trim }

// Changes reports whether the request may change data.
func (o Op) Changes() bool { return o == Write || o.zeroes() || o == Repair }

// NewBarrier returns a request that sends nothing, and finishes after all the changes that were submitted before it.
func NewBarrier() *Request { return &Request{Op: barrier, Length: 1 << 62} }

// NewExtent returns a request that asks whether the bytes from off on are a hole.
func NewExtent(off, limit int64) *Request {
	return &Request{Op: Extent, Offset: off, Length: limit, Inquiry: new(Inquiry)}
}

// Extent returns the answer to a request from NewExtent. n is at least 1, and at most the limit.
func (r *Request) Extent() (n int64, hole bool) {
	reply := r.Inquiry.Replies[r.Inquiry.Answered.First()]
	return min(max(reply.Length, 1), r.Length), reply.Hole && reply.Length > 0
}

// Request is one operation, of any size and alignment. It belongs to the path from
// Submit until Done is called.
type Request struct {
	Op             Op
	Offset, Length int64
	Data           []byte
	FUA, NoHole    bool
	// Fast makes a zeroing fail, before it changes anything, if a member would have to write the zeros.
	Fast bool
	// Beyond lets it reach past the pool's own size, into the space of the snapshots.
	Beyond bool
	// Expendable marks a change that may be lost without harm, so that it needs no flush.
	Expendable bool

	Inquiry *Inquiry
	Done    func(err error, b *sched.Batch)

	progress
}

// SetData sets the buffer, and the length with it.
func (r *Request) SetData(data []byte) {
	r.Data = data
	r.Length = int64(len(data))
}

// progress is how far a request has come.
type progress struct {
	next   *Request
	queued bool
	sent   int64 // bytes that have been given slots
	pieces int   // in flight
	err    error
}

// unsent returns the part of the request that has no slot yet.
func (r *Request) unsent() span { return span{r.Offset + r.sent, r.Offset + r.Length} }

// Inquiry holds the arguments and the results of the kinds of request that carry one.
type Inquiry struct {
	Key wire.ID // of the hashes
	// A repair reads from one of From, and writes to To. A Sum goes to To.
	From, To wire.Set
	// Skip makes a Sum leave the range without checksums.
	Skip bool

	Answered wire.Set
	Replies  [wire.MaxMembers + 1]wire.Reply
	// Hashes has a buffer of the right length for each member.
	Hashes [wire.MaxMembers + 1][]byte
}

// span is the bytes [from, to) of the pool.
type span struct{ from, to int64 }

func (s span) len() int64 { return s.to - s.from }

// blocks widens a span to the blocks that members check. An empty one stays empty.
func (s span) blocks() span {
	if s.len() == 0 {
		return s
	}
	const mask = wire.HashBlock - 1
	return span{s.from &^ mask, (s.to + mask) &^ mask}
}

func (s span) overlaps(t span) bool { return max(s.from, t.from) < min(s.to, t.to) }
