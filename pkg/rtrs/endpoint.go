package rtrs

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/arena"
	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/rdma"
	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/transport"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// Config sets up an [Endpoint]. The zero value works.
type Config struct {
	Runtime   sched.Runtime // nil: the system's
	Log       zerolog.Logger
	Name      string   // told to servers after authentication; see [Peer.Name]
	Keys      *Keyring // nil: no authentication
	Plaintext bool     // with Keys: authenticate, but leave TCP unencrypted
	Mem       *MemHost // serves mem:// addresses

	// PathTimeout is the silence after which a path is given up in favour of
	// one that still answers. The default is 2 s.
	PathTimeout time.Duration
	// SessionTimeout is the same when no path answers. The default is twice
	// PathTimeout.
	SessionTimeout time.Duration

	// RDMATOS is the type of service of the RDMA packets that the endpoint
	// sends, by which a lossless RoCE network sorts them. With 0, a session takes
	// the device's default, and a server answers with its client's.
	RDMATOS uint8
}

// Endpoint is what the sessions and servers of one process share.
type Endpoint struct {
	cfg       Config
	rt        sched.Runtime
	log       zerolog.Logger
	heartbeat heartbeatRules
	memory    allocator
	rdma      rdmaStack

	mu     sync.Mutex
	closed bool
	open   []closer
}

// closer is a Session or a Server.
type closer interface{ Close() }

// allocator is the memory behind [Endpoint.Alloc].
type allocator interface {
	Alloc(n int) []byte
	Free(p []byte)
	Close()
}

// rdmaStack is an Endpoint's access to RDMA. It is an interface so that tests
// can choose between transports on a host that has no RDMA.
type rdmaStack interface {
	// Route names the device that traffic to dst would use, or says why there is
	// none. src is the zero value unless the user chose one.
	Route(src, dst netip.Addr) (device string, err error)
	// Serves names the device that has the local address, or any device if the
	// address is unspecified, or says why there is none.
	Serves(local netip.Addr) (device string, err error)
	// Dial connects. ctx bounds the call, not the connection.
	Dial(ctx context.Context, src netip.Addr, dst netip.AddrPort) (transport.Conn, error)
	// Listen takes port 0 too. An unspecified IPv6 address covers IPv4 as well.
	Listen(local netip.AddrPort) (transport.Listener, error)
	// Counters reads a port's counters, or returns nil. It may block briefly.
	Counters(device string, port int) map[string]uint64
	Baseline(device string, port int) map[string]uint64 // the same, for a reset
	// Close follows the release of every connection and listener.
	Close()
}

// NewEndpoint is cheap: memory and RDMA devices wait for their first use.
func NewEndpoint(cfg Config) *Endpoint {
	cfg.PathTimeout = cmp.Or(max(cfg.PathTimeout, 0), 2*time.Second)
	cfg.SessionTimeout = cmp.Or(max(cfg.SessionTimeout, 0), 2*cfg.PathTimeout)
	cfg.PathTimeout = min(cfg.PathTimeout, cfg.SessionTimeout)
	a := new(arena.Arena)
	e := &Endpoint{
		cfg:       cfg,
		rt:        sched.OrSystem(cfg.Runtime),
		log:       cfg.Log,
		heartbeat: newHeartbeatRules(cfg.PathTimeout, cfg.SessionTimeout),
		memory:    a,
		rdma:      rdma.New(a, cfg.RDMATOS, cfg.Log),
	}
	if cfg.Mem != nil {
		e.memory = cfg.Mem.host.NewArena(arena.Size)
	}
	return e
}

// Close closes every session and server. Memory from Alloc stays valid until
// it is freed.
func (e *Endpoint) Close() {
	e.mu.Lock()
	wasClosed := e.closed
	e.closed = true
	open := slices.Clone(e.open)
	e.mu.Unlock()
	for _, c := range open {
		c.Close()
	}
	if !wasClosed {
		e.rdma.Close()
		e.memory.Close()
	}
}

// Alloc returns n bytes, up to 32 MiB, of page-aligned memory with arbitrary
// contents. It comes from a bounded arena that RDMA registers once, so that one
// copy of a payload serves all sessions. Alloc never blocks, and returns nil if
// the arena is full. Requests may use any other memory too.
func (e *Endpoint) Alloc(n int) []byte {
	if n <= 0 || n > arena.MaxAlloc {
		return nil
	}
	return e.memory.Alloc(n)
}

// Free takes back what Alloc returned, at any length. It ignores other memory.
func (e *Endpoint) Free(p []byte) {
	if cap(p) > 0 {
		e.memory.Free(p[:1])
	}
}

// register has c closed with the endpoint.
func (e *Endpoint) register(c closer) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.closed {
		return ErrClosed
	}
	e.open = append(e.open, c)
	return nil
}

func (e *Endpoint) unregister(c closer) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.open = without(e.open, c)
}

// newID returns a random number other than 0, which stands for none.
func (e *Endpoint) newID() uint64 { return max(e.rt.Uint64(), 1) }

func without[T comparable](list []T, x T) []T {
	if i := slices.Index(list, x); i >= 0 {
		return slices.Delete(list, i, i+1)
	}
	return list
}
