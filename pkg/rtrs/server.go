package rtrs

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/transport"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// trimInterval is how long a buffer may lie unused before it is given back.
const trimInterval = 5 * time.Second

// ServerConfig sets up a [Server].
type ServerConfig struct {
	// Listen has the addresses. One without a scheme listens on TCP and, where
	// it can, on RDMA.
	Listen []Addr
	// Handler gets each request, on the goroutine of its connection. It must
	// not block, and must see that [Incoming.Reply] is called once, now or later.
	Handler func(r *Incoming, b *sched.Batch)
	Limits  Limits
}

// Limits bound what clients can make a server hold. Zero takes the default.
type Limits struct {
	Sessions    int // default 256
	Connections int // that have joined a session; default 1024
	// Handshakes bounds the connections that have not joined yet. One more
	// displaces the oldest, silent ones first. The default is 256.
	Handshakes       int
	HandshakeTimeout time.Duration // default 5 s
	// Memory bounds the buffers promised to clients: permits times MaxData for
	// each connection, and what the handler holds of sessions that have ended.
	// The default is 4 GiB.
	Memory int64
}

func (l *Limits) complete() {
	l.Sessions = cmp.Or(max(l.Sessions, 0), 256)
	l.Connections = cmp.Or(max(l.Connections, 0), 1024)
	l.Handshakes = cmp.Or(max(l.Handshakes, 0), 256)
	l.HandshakeTimeout = cmp.Or(max(l.HandshakeTimeout, 0), 5*time.Second)
	l.Memory = cmp.Or(max(l.Memory, 0), 4<<30)
}

// Server accepts sessions and passes their requests to a handler.
type Server struct {
	ep        *Endpoint
	id        uint64
	handler   func(*Incoming, *sched.Batch)
	limits    Limits
	addrs     []Addr
	listeners []transport.Listener
	offers    []netip.AddrPort // where it listens on RDMA
	noOffer   error            // why RDMA is not on offer
	promised  atomic.Int64
	refusals  refusalLog

	mu          sched.Monitor // taken before a Peer's lock
	closed      bool
	tasks       int
	strangers   []*stranger // oldest first
	peers       []*Peer
	connections int
	ticker      sched.Timer // runs while there are peers
	ticking     bool
	sinceTrim   time.Duration
}

// Serve listens on all of cfg's addresses, or on none.
func (e *Endpoint) Serve(cfg ServerConfig) (*Server, error) {
	if cfg.Handler == nil || len(cfg.Listen) == 0 {
		return nil, errors.New("a server needs a handler and an address to listen on")
	}
	cfg.Limits.complete()
	s := &Server{ep: e, id: e.newID(), handler: cfg.Handler, limits: cfg.Limits}
	s.mu.Init(e.rt)
	for _, a := range cfg.Listen {
		if err := s.listen(a); err != nil {
			s.Close()
			return nil, fmt.Errorf("cannot listen on %s: %w", a, err)
		}
	}
	if err := e.adopt(s); err != nil {
		s.Close()
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, l := range s.listeners {
		s.spawn(func() { s.acceptAll(l) })
	}
	return s, nil
}

// Addrs returns the addresses of [ServerConfig.Listen], with their real ports.
func (s *Server) Addrs() []Addr { return slices.Clone(s.addrs) }

// Close ends every session, and returns once no handler call runs. It does not
// wait for replies: a later one is harmless, and frees its buffer.
func (s *Server) Close() {
	s.mu.Lock()
	listeners := s.listeners
	s.closed, s.listeners = true, nil
	if s.ticking {
		s.ticker.Stop()
	}
	for _, st := range s.strangers {
		st.conn.Abort(ErrClosed)
	}
	for len(s.peers) > 0 {
		s.peers[0].end(ErrClosed)
	}
	s.mu.Broadcast()
	s.mu.Unlock()
	for _, l := range listeners {
		l.Close()
	}
	s.mu.Lock()
	s.mu.Until(func() bool { return s.tasks == 0 })
	s.mu.Unlock()
	s.ep.forget(s)
}

// Stats describes each path that is up, oldest session first.
func (s *Server) Stats() []PathStats {
	var stats []PathStats
	for _, p := range s.allPaths() {
		stats = append(stats, p.report())
	}
	return s.ep.addDeviceCounters(stats)
}

// ResetStats sets every counter to zero.
func (s *Server) ResetStats() {
	for _, p := range s.allPaths() {
		base := s.ep.deviceBaseline(p.info.Device, p.info.Port)
		p.peer.mu.Lock()
		p.tally = tally{deviceBase: base}
		p.peer.mu.Unlock()
	}
}

// Disconnect drops the path that has this [PathStats.Name]. Its client moves
// the requests to its other paths, and dials again.
func (s *Server) Disconnect(pathName string) error {
	var names []string
	for _, p := range s.allPaths() {
		if p.name == pathName {
			s.mu.Lock()
			p.drop(errors.New("disconnected on request"))
			s.mu.Unlock()
			return nil
		}
		names = append(names, p.name)
	}
	return fmt.Errorf("there is no path %.200q; the paths are: %s", pathName, cmp.Or(strings.Join(names, ", "), "none"))
}

func (s *Server) allPaths() (paths []*peerPath) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range s.peers {
		paths = append(paths, p.paths...)
	}
	return paths
}

func (s *Server) tick() {
	var b sched.Batch
	defer b.Flush()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ticking = len(s.peers) > 0; !s.ticking {
		return
	}
	s.ticker.Reset(s.ep.pulse.tick)
	if s.sinceTrim += s.ep.pulse.tick; s.sinceTrim >= trimInterval {
		s.sinceTrim = 0
	}
	// Backwards, because a peer that ends leaves the list.
	for i := len(s.peers) - 1; i >= 0; i-- {
		s.peers[i].tick(s.sinceTrim == 0, &b)
	}
}

// spawn needs s.mu, and runs f without it.
func (s *Server) spawn(f func()) {
	s.tasks++
	s.ep.rt.Go(func() {
		f()
		s.mu.Lock()
		if s.tasks--; s.closed {
			s.mu.Broadcast()
		}
		s.mu.Unlock()
	})
}
