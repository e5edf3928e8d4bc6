package nbd

import (
	"context"
	"errors"

	"github.com/rmr-nbd/rmr/pkg/sched"
)

// Device is the storage behind an export. S is the state that it keeps for
// each request. A Device may also be an [Allocator], a [Mapper] and a [Tracker].
type Device[S any] interface {
	// Submit starts a request and must not block. The device calls r.Complete
	// exactly once, during Submit or later from any goroutine. Submit is called
	// from several goroutines, with requests that lie within the export and,
	// but for a flush, are not empty.
	Submit(r *Request[S], b *sched.Batch)
}

// Request is a command together with the device's own state for it. Requests
// are pooled: the device must not touch one after completing it.
type Request[S any] struct {
	Command
	// State is zero when a Request is first used, and after that is as the
	// device left it. Its address never changes, so it can hold a callback that
	// is bound only once.
	State S
}

// Op is what a command asks for.
type Op uint8

const (
	// OpRead fills all of Data, which may hold an earlier request's bytes.
	OpRead Op = iota
	// OpWrite stores Data.
	OpWrite
	// OpFlush makes durable every change completed so far, on any connection.
	OpFlush
	// OpTrim says that the range is no longer needed.
	OpTrim
	// OpZero makes the range read as zeros.
	OpZero
)

// Command is what a client asked for. The device must not change its fields.
type Command struct {
	Op Op
	// FUA asks that a write, trim or zero be durable before it completes.
	FUA bool
	// NoHole asks OpZero to leave the range allocated.
	NoHole bool
	// FastZero asks OpZero to fail at once with [errors.ErrUnsupported] if it
	// would be no faster than a write.
	FastZero bool
	// Offset and Length are in bytes, and zero for a flush. Length is at most
	// [MaxPayload] for a read or write, and under 4 GiB otherwise.
	Offset, Length int64
	// Data has Length bytes for a read or write, and is nil otherwise.
	Data []byte

	slot
}

// MaxPayload is the size of the largest read or write.
const MaxPayload = 32 << 20

// ErrDisconnect, given to [Command.Complete], closes the connection without an
// answer. Use it before a restart: Linux turns every error into EIO, but sends
// an unanswered request again.
var ErrDisconnect = errors.New("nbd: disconnect without answering")

// Allocator is a [Device] that supplies payload memory, such as memory that is
// registered for RDMA. Its methods are called from several goroutines, also
// from within a batch's Flush, and must not block.
type Allocator interface {
	// Alloc returns at least n bytes, or nil to have the server use its own.
	Alloc(n int) []byte
	// Free takes back the very slice that Alloc returned.
	Free(buf []byte)
}

// Mapper is a [Device] that knows where its holes are. Clients see that as the
// base:allocation context.
type Mapper interface {
	// Extents describes consecutive ranges, the first of which starts at offset.
	// It returns at least one, and may stop short of length or run past it.
	// Their lengths are multiples of the export's alignment. It may block until
	// ctx ends, which it does when the connection is dropped.
	Extents(ctx context.Context, offset, length int64) ([]Extent, error)
}

// Extent is a range whose bytes are all in one state.
type Extent struct {
	Length int64
	Hole   bool // not allocated
	Zero   bool // reads as zeros
}

// Tracker is a [Device] that knows what has changed since earlier points in
// time. Clients see each as the context qemu:dirty-bitmap:NAME.
type Tracker interface {
	// DirtyBitmaps returns those that are on offer now, under distinct names. A
	// client keeps the ones that it has selected for as long as it is connected.
	DirtyBitmaps() []DirtyBitmap
}

// DirtyBitmap tells what has changed since one point in time.
type DirtyBitmap struct {
	Name string
	// Extent reports whether the byte at offset may have changed, and for how many
	// bytes that stays so: a positive multiple of the export's alignment. It is
	// called from several goroutines, and may block briefly.
	Extent func(offset, limit int64) (n int64, dirty bool, err error)
}
