package transport

import (
	"sync/atomic"

	"github.com/rmr-nbd/rmr/pkg/sched"
)

// MaxMsg bounds a handshake message, and MaxKeys what Prepare may return.
const (
	MaxMsg  = 1024
	MaxKeys = 256
)

// Conn is one reliable, ordered connection.
//
// Send, Detach, Heard and Abort may be called from any goroutine, at any time
// after Start, even after Release, and with locks of the core held: they never
// block and never call the sink. The same goes for Flush and Info. Abort may
// also be called before Start.
type Conn interface {
	// WriteMsg and ReadMsg carry handshake messages of 1 to MaxMsg bytes, which
	// the ends send in turns. They may block until Abort. A message is often a
	// refusal that Release follows at once, and it should still arrive.
	// ReadMsg returns memory that the caller may keep.
	WriteMsg(p []byte) error
	ReadMsg() ([]byte, error)

	// Prepare sets up this end's landing buffers and returns what the peer needs
	// to reach them. Frames may arrive from then on, and wait for Run.
	Prepare(g Geometry) (keys []byte, err error)
	// Start takes the peer's keys, which it must check like any other input.
	Start(keys []byte) error
	// Run passes what arrives to s, and returns why the connection ended: the
	// first cause given to Abort, if there was one.
	Run(s Sink) error

	// Send queues f, and Flush starts it on its way. It copies f.Header. It may
	// read f.Data until the slot's reply arrives, Detach succeeds or Release
	// returns. If f.Buf is set, f.Data is its start, and the connection must
	// instead retain it for as long as it reads it; it may be a buffer of
	// another connection. A failure aborts the connection, as does a queue
	// longer than Geometry.QueueLimit. A heartbeat may be dropped.
	Send(f Frame)
	sched.Flusher
	// Detach makes the connection stop reading the data of the slot's request,
	// which must still arrive whole. If it cannot yet, as when a NIC has the
	// request, it returns false and is asked again every few milliseconds.
	Detach(slot int) bool

	// Heard reports whether the peer has shown any sign of life since the last
	// call. What has arrived but is unread, because the sink is slow, counts.
	Heard() bool
	// Abort makes ReadMsg, WriteMsg and Run return soon, and later sends vanish.
	Abort(cause error)
	// Release closes the connection, so that the peer hears of it, and frees it.
	// When it returns, neither the connection nor a NIC touches any request's
	// data or any buffer, and no memory of the connection is registered. Buffers
	// that are still retained stay mapped, each until its own last Drop: one of
	// them can outlive the connection by long, and must not keep the others.
	Release()

	Info() Info
}

// Sink is the core's side of a running connection. Only Run calls it, with no
// lock held. It may call any method of the connection that does not block.
type Sink interface {
	// Receive takes one frame that ParseFrame has accepted. f.Header is private
	// memory, which the peer cannot change, and is valid during the call. So is a
	// reply's f.Data, though it may lie in a landing buffer. A request has f.Buf,
	// with f.Data at its start, and one reference passes to the sink.
	// An error ends the connection.
	Receive(f Frame) error
	// Drained ends a batch of frames, such as one poll's or one read's, and
	// flushes what they caused. Call it before blocking or returning.
	Drained()
}

// Lender is a client's sink, for a transport that can put a reply's data
// straight into its destination. That transport's Detach must end the loan too.
type Lender interface {
	// Lend returns where the size bytes of reply f belong, or nil.
	Lend(f *Frame, size int) []byte
}

// Trimmer is a Conn that can give back memory it has not used since the last
// call. Trim may be called whenever Send may.
type Trimmer interface {
	Trim()
}

// Encrypter is a Conn that can run over TLS.
type Encrypter interface {
	// Encrypt switches to TLS between two handshake messages, and returns a
	// secret that only the two ends of this TLS channel share.
	Encrypt(server bool) (binding []byte, err error)
}

// Geometry is what the ends agreed on.
type Geometry struct {
	Server  bool // this end receives requests and sends replies
	Slots   int  // permits of both classes
	MaxData int  // the largest payload, in either direction
}

// QueueLimit is more frames than a peer that follows the rules can have waiting.
func (g Geometry) QueueLimit() int { return g.Slots + 64 }

// Buffer is a server's memory for one request and then for its reply.
type Buffer struct {
	Mem  []byte        // MaxData bytes, page-aligned
	Free func(*Buffer) // called on any goroutine, perhaps under the core's locks, whenever refs falls to zero
	refs atomic.Int32
}

// Retain adds a reference.
func (b *Buffer) Retain() { b.refs.Add(1) }

// Refs counts the references.
func (b *Buffer) Refs() int { return int(b.refs.Load()) }

// Drop gives up a reference.
func (b *Buffer) Drop() {
	left := b.refs.Add(-1)
	if left == 0 {
		b.Free(b)
	}
}

// Name is a transport's scheme in an address.
type Name string

// The transports.
const (
	TCP  Name = "tcp"
	RDMA Name = "rdma"
	Mem  Name = "mem"
)

// Info describes a connection for logs and statistics.
type Info struct {
	Transport     Name
	Local, Remote string // host:port
	Device        string // RDMA only
	Port          int    // of the device
}

// Listener accepts connections of one transport.
type Listener interface {
	// Accept blocks until a peer connects. After Close it returns net.ErrClosed;
	// after any other error it is called again. A new connection should cost
	// little, since its peer is not authenticated yet.
	Accept() (Conn, error)
	Port() int
	// Close leaves the accepted connections alone.
	Close()
}
