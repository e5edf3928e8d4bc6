package rtrs

import (
	"cmp"
	"time"

	"github.com/rmr-nbd/rmr/pkg/sched"
)

// ServerConfig sets up a [Server].
type ServerConfig struct {
	// Listen has the addresses. One without a scheme listens on TCP and, where
	// it can, on RDMA.
	Listen []Addr
	// Handler gets each request, on the goroutine of its connection. It must
	// not block, and must see that [Incoming.Reply] is called once, now or later.
	Handler func(r *Incoming, b *sched.Batch)
	// ReadOnlyHandler takes the place of Handler for clients with a read-only key; see
	// [GenerateReadOnlyKey]. Without it they are turned away. They count apart from the other
	// clients, against the same numbers of sessions and connections and a quarter of the memory.
	ReadOnlyHandler func(r *Incoming, b *sched.Batch)
	Limits          Limits
}

// Limits bound what clients can make a server hold. Zero takes the default.
type Limits struct {
	Sessions    int // default 256
	Connections int // that have joined a session; default 1024
	// Handshakes bounds the connections that have not joined yet. One more
	// evicts the oldest, silent ones first. The default is 256.
	Handshakes       int
	HandshakeTimeout time.Duration // default 5 s
	// Memory bounds the buffers reserved for clients: permits times MaxData for
	// each connection, and what the handler holds of sessions that have ended.
	// The default is 4 GiB.
	Memory int64
	// SpareMemory is the same for clients' spare connections, which count against
	// neither Memory nor Connections. By default the server takes none.
	SpareMemory int64
}

func (l *Limits) complete() {
	l.Sessions = cmp.Or(max(l.Sessions, 0), 256)
	l.Connections = cmp.Or(max(l.Connections, 0), 1024)
	l.Handshakes = cmp.Or(max(l.Handshakes, 0), 256)
	l.HandshakeTimeout = cmp.Or(max(l.HandshakeTimeout, 0), 5*time.Second)
	l.Memory = cmp.Or(max(l.Memory, 0), 4<<30)
}
