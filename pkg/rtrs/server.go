package rtrs

// The server's side of its sessions.
//
// Each connection has one goroutine, from accept to release. Server.mu guards
// who is connected, and no request takes it. A request takes only the lock of
// its own Peer, which comes second when both are held.
//
//	listen.go        the listeners, and what is offered to a bare host
//	accept.go        accepts connections, and logs those that fail
//	pending.go       the connections that are in the handshake
//	admit.go         the handshake, the limits, and joining a session
//	peer.go          a session and its paths
//	server_conn.go   takes frames, and calls the handler
//	server_slot.go   sees to it that the handler gets a request at most once

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/rmr-nbd/rmr/pkg/sched"
)

// trimInterval is how long a buffer may lie unused before it is given back.
const trimInterval = 5 * time.Second

// Server accepts sessions and passes their requests to a handler.
type Server struct {
	ep        *Endpoint
	id        uint64
	limits    Limits
	listeners listenerSet
	refusals  refusalLog

	full, readOnly access
	readOnlyKeys   *Keyring // nil if it admits none

	mu        sched.Monitor // taken before a Peer's lock
	closed    bool
	tasks     int // goroutines that Close waits for
	pending   pendingConns
	peers     []*Peer
	ticker    sched.Timer // runs while there are peers
	ticking   bool
	sinceTrim time.Duration
}

// Serve listens on all of cfg's addresses, or on none.
func (e *Endpoint) Serve(cfg ServerConfig) (*Server, error) {
	if cfg.Handler == nil || len(cfg.Listen) == 0 {
		return nil, errors.New("a server needs a handler and an address to listen on")
	}
	if e.ReadOnly() {
		return nil, fmt.Errorf("%w, and a server needs the full key", ErrReadOnlyKey)
	}
	cfg.Limits.complete()
	s := &Server{ep: e, id: e.newID(), limits: cfg.Limits}
	s.full = access{handler: cfg.Handler, room: room{limits: &s.limits}}
	s.readOnly = access{handler: cfg.ReadOnlyHandler, room: room{limits: readOnlyLimits(s.limits)}}
	if cfg.ReadOnlyHandler != nil && e.cfg.Keys != nil {
		s.readOnlyKeys = e.cfg.Keys.deriveReadOnly()
	}
	s.mu.Init(e.rt)
	s.listeners.ep = e
	for _, a := range cfg.Listen {
		if err := s.listeners.listen(a); err != nil {
			s.Close()
			return nil, fmt.Errorf("cannot listen on %s: %w", a, err)
		}
	}
	if err := e.register(s); err != nil {
		s.Close()
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, l := range s.listeners.open {
		s.spawn(func() { s.acceptAll(l) })
	}
	return s, nil
}

// Addrs returns the addresses of [ServerConfig.Listen], with their real ports.
func (s *Server) Addrs() []Addr { return slices.Clone(s.listeners.addrs) }

// Close ends every session, and returns once no handler call runs. It does not
// wait for replies: a later one is harmless, and frees its buffer.
func (s *Server) Close() {
	s.mu.Lock()
	s.closed = true
	listeners := s.listeners.takeAll()
	if s.ticking {
		s.ticker.Stop()
	}
	s.pending.abortAll(ErrClosed)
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
	s.ep.unregister(s)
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
		p.counters = counters{deviceBase: base}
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

func (s *Server) allPaths() (paths []*serverPath) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range s.peers {
		paths = append(paths, p.paths...)
	}
	return paths
}

// startTicking needs s.mu.
func (s *Server) startTicking() {
	if !s.ticking {
		s.ticking = true
		s.ticker = s.ep.rt.AfterFunc(s.ep.heartbeat.tick, s.tick)
	}
}

// spawn needs s.mu, and runs f without it.
func (s *Server) spawn(f func()) {
	s.tasks++
	s.ep.rt.Go(func() {
		f()
		s.mu.Lock()
		s.tasks--
		if s.closed {
			s.mu.Broadcast()
		}
		s.mu.Unlock()
	})
}
