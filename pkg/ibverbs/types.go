package ibverbs

import (
	"errors"
	"net/netip"
)

var (
	// ErrInterrupted is what [Conn.Wait] returns after [Conn.Interrupt].
	ErrInterrupted = errors.New("interrupted")
	// ErrDisconnected is what [Conn.Wait] returns once the peer has closed its end.
	ErrDisconnected = errors.New("the peer closed the connection")
	// ErrWindow is in the error of a connection whose device failed to bind a
	// memory window. Later connections on that device do without, so connect again.
	ErrWindow = errors.New("the RDMA device cannot bind a memory window, so the next connection will do without")
)

// Config holds the settings that a connection needs before it has a route.
// [Resolve] and [Listen] use the zero value.
type Config struct {
	// TOS is the type of service of the packets that this end sends: the DSCP
	// times 4, plus the ECN bits. With 0, a client takes the device's default,
	// and a server answers with the client's.
	TOS uint8
}

// Options size a connection's queues.
type Options struct {
	// Sends and Receives are the most work requests that may be outstanding.
	// A send counts until it, or a later one, has been polled as complete.
	Sends, Receives int
	// Group, if set, shares [Conn.RegisterShared] with its other connections.
	Group *Group
	// RelaxedOrdering promises that this end writes to a place in the peer's
	// memory again only after the peer has polled a completion that followed the
	// last write there, and reads exposed memory only after such a completion.
	// If both ends promise it, their devices may store writes in any order.
	RelaxedOrdering bool
}

// Info describes a connection.
type Info struct {
	Local, Remote netip.AddrPort
	Device        string
	Port          int
	MTU           int // payload bytes in a packet: once connected, the smaller of the two ends'
	// RelaxedOrdering says, once connected, that both ends have set it in their [Options].
	RelaxedOrdering bool
}

// Buffer is a part of registered memory, with the key of its registration.
type Buffer struct {
	Mem []byte
	Key uint32
}

// Remote is a place in the memory that a peer has exposed.
type Remote struct {
	Addr uint64
	Key  uint32
}

// Op is what a work request does.
type Op uint8

// The operations.
const (
	OpSend     Op = iota // fills the peer's next receive
	OpWrite              // writes to the peer's memory, unnoticed
	OpWriteImm           // writes, and then uses up a receive to deliver Imm
)

// Work is a request for the send queue.
type Work struct {
	ID     uint64 // any but the largest
	Op     Op
	Signal bool      // report its completion; a failure is always reported
	Inline bool      // copy it into the request if it is small enough, which saves the NIC a read
	Parts  [2]Buffer // sent one after the other; either may be empty
	To     Remote    // for writes
	Imm    uint32
}

// Receive is a request for the receive queue.
type Receive struct {
	ID   uint64
	Into Buffer
}

// Completion reports a work request that has succeeded.
type Completion struct {
	ID       uint64
	Received bool   // it was a Receive
	Written  bool   // the peer used it up with OpWriteImm, and its buffer is untouched
	Len      int    // bytes received
	Imm      uint32 // if Written
}

// RejectedError is a refusal by the program that listens at the other end.
type RejectedError struct {
	Reason string // as given to [Conn.Reject], in printable ASCII
}

func (e *RejectedError) Error() string { return "the peer refused the connection: " + e.Reason }
