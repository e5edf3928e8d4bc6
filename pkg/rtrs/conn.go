package rtrs

// This file is the whole contract between the core (sessions, permits,
// failover, heartbeats, authentication) and a back end (RDMA, TCP, memory).
//
// A connection lives on one goroutine, which calls in this order:
//
//	writeMsg, readMsg   the handshake: versions, then proof of the key
//	prepare             only after the peer is authenticated
//	start               with what the peer's prepare returned
//	run                 until the connection fails or is aborted
//	release             always, once, however far it got
//
// Three rules keep late and repeated frames harmless:
//
//  1. Landing buffers belong to one connection. A peer can reach nothing else,
//     and nothing at all once release has returned.
//  2. A client has one request at a time on a slot, and sends it at most once on
//     each connection. It sends it again, elsewhere, only after release.
//  3. Requests on a slot are numbered, and the server drops the old ones.
//
// So a late copy can only land in its own dead connection's buffer for a slot,
// whose earlier contents the client has already been answered for.

import (
	"context"
	"errors"
	"net/netip"
	"sync/atomic"

	"github.com/rmr-nbd/rmr/pkg/sched"
)

// maxMsg bounds a handshake message, and maxKeys what prepare may return.
const (
	maxMsg  = 1024
	maxKeys = 256
)

// errMemlock marks a failure to register memory. A bare host name does not fall
// back to TCP after it, since the operator can and should cure it.
var errMemlock = errors.New("cannot lock memory for RDMA")

// conn is one reliable, ordered connection.
//
// send, detach, heard and abort may be called from any goroutine, at any time
// after start, even after release, and with locks of the core held: they never
// block and never call the sink. The same goes for Flush and info. abort may
// also be called before start.
type conn interface {
	// writeMsg and readMsg carry handshake messages of 1 to maxMsg bytes, which
	// the ends send in turns. They may block until abort. A message is often a
	// refusal that release follows at once, and it should still arrive.
	// readMsg returns memory that the caller may keep.
	writeMsg(p []byte) error
	readMsg() ([]byte, error)

	// prepare sets up this end's landing buffers and returns what the peer needs
	// to reach them. Frames may arrive from then on, and wait for run.
	prepare(g geometry) (keys []byte, err error)
	// start takes the peer's keys, which it must check like any other input.
	start(keys []byte) error
	// run passes what arrives to s, and returns why the connection ended: the
	// first cause given to abort, if there was one.
	run(s sink) error

	// send queues f, and Flush starts it on its way. It copies f.header. It may
	// read f.data until the slot's reply arrives, detach succeeds or release
	// returns. If f.buf is set, f.data is its start, and the connection must
	// instead retain it for as long as it reads it; it may be a buffer of
	// another connection. A failure aborts the connection, as does a queue
	// longer than geometry.queueLimit. A heartbeat may be dropped.
	send(f frame)
	sched.Flusher
	// detach makes the connection stop reading the data of the slot's request,
	// which must still arrive whole. If it cannot yet, as when a NIC has the
	// request, it returns false and is asked again every few milliseconds.
	detach(slot int) bool

	// heard reports whether the peer has shown any sign of life since the last
	// call. What has arrived but is unread, because the sink is slow, counts.
	heard() bool
	// abort makes readMsg, writeMsg and run return soon, and later sends vanish.
	abort(cause error)
	// release closes the connection, so that the peer hears of it, and frees it.
	// When it returns, neither the connection nor a NIC touches any request's
	// data or any buffer, and no memory of the connection is registered. Buffers
	// that are still retained stay mapped, each until its own last drop: one of
	// them can outlive the connection by long, and must not keep the others.
	release()

	info() connInfo
}

// sink is the core's side of a running connection. Only run calls it, with no
// lock held. It may call any method of the connection that does not block.
type sink interface {
	// receive takes one frame that parseFrame has accepted. f.header is private
	// memory, which the peer cannot change, and is valid during the call. So is a
	// reply's f.data, though it may lie in a landing buffer. A request has f.buf,
	// with f.data at its start, and one reference passes to the sink.
	// An error ends the connection.
	receive(f frame) error
	// drained ends a batch of frames, such as one poll's or one read's, and
	// flushes what they caused. Call it before blocking or returning.
	drained()
}

// lender is a client's sink, for a back end that can put a reply's data
// straight into its destination. That back end's detach must end the loan too.
type lender interface {
	// lend returns where the size bytes of reply f belong, or nil.
	lend(f *frame, size int) []byte
}

// trimmer is a conn that can give back memory it has not used since the last
// call. trim may be called whenever send may.
type trimmer interface {
	trim()
}

// encrypter is a conn that can run over TLS.
type encrypter interface {
	// encrypt switches to TLS between two handshake messages, and returns a
	// secret that only the two ends of this TLS channel share.
	encrypt(server bool) (binding []byte, err error)
}

// geometry is what the ends agreed on.
type geometry struct {
	server  bool // this end receives requests and sends replies
	slots   int  // permits of both classes
	maxData int  // the largest payload, in either direction
}

// queueLimit is more frames than a peer that follows the rules can have waiting.
func (g geometry) queueLimit() int { return g.slots + 64 }

// buffer is a server's memory for one request and then for its reply.
type buffer struct {
	mem  []byte        // maxData bytes, page-aligned
	free func(*buffer) // called on any goroutine, perhaps under the core's locks, whenever refs falls to zero
	refs atomic.Int32
}

func (b *buffer) retain() { b.refs.Add(1) }

func (b *buffer) drop() {
	if b.refs.Add(-1) == 0 {
		b.free(b)
	}
}

// connInfo describes a connection for logs and statistics.
type connInfo struct {
	transport     Scheme
	local, remote string // host:port
	device        string // RDMA only
	port          int    // of the device
}

// listener accepts connections of one back end.
type listener interface {
	// accept blocks until a peer connects. After close it returns net.ErrClosed;
	// after any other error it is called again. A new connection should cost
	// little, since its peer is not authenticated yet.
	accept() (conn, error)
	port() int
	// close leaves the accepted connections alone.
	close()
}

// rdmaStack is an Endpoint's access to RDMA. newRDMA makes one, and must be
// cheap: libraries, devices and registrations wait for their first use.
type rdmaStack interface {
	// route names the device that traffic to dst would use, or says why there is
	// none. src is the zero value unless the user chose one.
	route(src, dst netip.Addr) (device string, err error)
	// serves names the device that has the local address, or any device if the
	// address is unspecified, or says why there is none.
	serves(local netip.Addr) (device string, err error)
	// dial connects. ctx bounds the call, not the connection.
	dial(ctx context.Context, src netip.Addr, dst netip.AddrPort) (conn, error)
	// listen takes port 0 too. An unspecified IPv6 address covers IPv4 as well.
	listen(local netip.AddrPort) (listener, error)
	// counters reads a port's counters, or returns nil. It may block briefly.
	counters(device string, port int) map[string]uint64
	baseline(device string, port int) map[string]uint64 // the same, for a reset
	// close follows the release of every connection and listener.
	close()
}

// segments is how the RDMA back end sees the arena. It registers a segment, for
// local access only, when a payload in it is first sent through a device.
type segments interface {
	// segment returns the segment that holds all of p, if there is one. Indexes
	// are small, and a segment stays mapped until rdmaStack.close has returned.
	// It takes no lock.
	segment(p []byte) (index int, mem []byte, ok bool)
}
