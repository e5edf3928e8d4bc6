package nbd

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/rs/zerolog"
)

// ErrClosed is returned for a server that was shut down or an export that was removed.
var ErrClosed = errors.New("nbd: no longer serving")

// Config configures a [Server]. The zero value works, and logs nothing.
type Config struct {
	Log    zerolog.Logger
	Limits Limits
}

// Server serves any number of exports on any number of listeners.
type Server struct {
	log     zerolog.Logger
	peerLog zerolog.Logger // for lines that a stranger can cause
	limits  Limits
	budget  budget
	buffers buffers

	mu         sync.Mutex // also guards each export's clients
	closed     bool
	namesOnly  bool
	exports    map[string]*Export
	removing   map[*Export]struct{}
	listeners  map[*net.Listener]struct{}
	handshakes []*handshake // oldest first
	conns      map[*conn]struct{}
	serial     uint64 // of the latest connection
	greeters   sync.WaitGroup
}

// NewServer returns a server with no exports.
func NewServer(cfg Config) *Server {
	limits := cfg.Limits.withDefaults()
	return &Server{
		log:       cfg.Log,
		peerLog:   cfg.Log.Sample(&zerolog.BurstSampler{Burst: 20, Period: time.Second}),
		limits:    limits,
		budget:    budget{limit: limits.TotalBytes},
		buffers:   buffers{limit: limits.TotalBytes},
		exports:   map[string]*Export{},
		removing:  map[*Export]struct{}{},
		listeners: map[*net.Listener]struct{}{},
		conns:     map[*conn]struct{}{},
	}
}

// Serve lets in everyone who can connect to l, and closes l when it returns.
// After [Server.Shutdown] it returns nil.
func (s *Server) Serve(l net.Listener) error { return s.serve(l, nil) }

// ServeConn serves one client, who is connected already, without TLS. It returns when
// it has closed the connection, and the device has completed the client's requests.
func (s *Server) ServeConn(sock net.Conn) { <-s.greet(sock, nil) }

func (s *Server) serve(l net.Listener, tlsConfig *tls.Config) error {
	defer l.Close()
	if closed := s.addListener(&l); closed {
		return nil
	}
	for {
		sock, err := l.Accept()
		if err == nil {
			s.greet(sock, tlsConfig)
			continue
		}
		if errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) ||
			errors.Is(err, syscall.ENOBUFS) || errors.Is(err, syscall.ENOMEM) {
			s.peerLog.Warn().Err(err).Msg("cannot accept an NBD client for now; raise the limit on open files or free memory")
			time.Sleep(100 * time.Millisecond)
			continue
		}
		if closed := s.removeListener(&l); !closed {
			return fmt.Errorf("accept NBD clients on %s: %w", l.Addr(), err)
		}
		return nil
	}
}

func (s *Server) addListener(l *net.Listener) (closed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.closed {
		s.listeners[l] = struct{}{}
	}
	return s.closed
}

func (s *Server) removeListener(l *net.Listener) (closed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.listeners, l)
	return s.closed
}

// greet starts the goroutine that owns a new socket. The channel is closed when that has ended.
func (s *Server) greet(sock net.Conn, tlsConfig *tls.Config) <-chan struct{} {
	ended := make(chan struct{})
	h := &handshake{server: s, sock: sock, stream: sock, tlsConfig: tlsConfig}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		sock.Close()
		close(ended)
		return ended
	}
	if len(s.handshakes) >= s.limits.Connections {
		oldest := s.handshakes[0]
		s.handshakes = slices.Delete(s.handshakes, 0, 1)
		oldest.displaced.Store(true)
		oldest.sock.Close()
	}
	s.handshakes = append(s.handshakes, h)
	s.greeters.Add(1)
	go func() {
		defer close(ended)
		c := h.run()
		s.mu.Lock()
		s.forget(h)
		s.mu.Unlock()
		s.greeters.Done()
		if c != nil {
			c.serve()
			c.export.leave(c)
		}
	}()
	return ended
}

// forget is called with s.mu held.
func (s *Server) forget(h *handshake) {
	if i := slices.Index(s.handshakes, h); i >= 0 {
		s.handshakes = slices.Delete(s.handshakes, i, i+1)
	}
}

// dropStalled disconnects the clients that hold memory and do not move, among
// those of one export or, if only is nil, of all.
func (s *Server) dropStalled(only *Export) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for c := range s.conns {
		if only != nil && c.export != only {
			continue
		}
		if c.in.pace.stalled(s.limits.Stall) || c.out.pace.stalled(s.limits.Stall) {
			c.abort(errStalled)
		}
	}
}

// Shutdown closes the listeners and removes every export, as [Export.Remove] does.
func (s *Server) Shutdown(ctx context.Context) error {
	s.mu.Lock()
	s.closed = true
	listeners := slices.Collect(maps.Keys(s.listeners))
	for _, h := range s.handshakes {
		h.sock.Close()
	}
	exports := slices.AppendSeq(slices.Collect(maps.Values(s.exports)), maps.Keys(s.removing))
	s.mu.Unlock()
	for _, l := range listeners {
		(*l).Close()
	}
	s.greeters.Wait()

	errs := make([]error, len(exports))
	var wg sync.WaitGroup
	for i, e := range exports {
		wg.Go(func() { errs[i] = e.Remove(ctx) })
	}
	wg.Wait()
	return errors.Join(errs...)
}
