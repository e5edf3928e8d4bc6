package rtrs

// The server accepts connections, and sees each through its life. admit.go has the handshake.

import (
	"errors"
	"fmt"
	"net"
	"syscall"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/transport"
)

const (
	acceptPause = 50 * time.Millisecond
	// probeTime tells a check that the port is open from a client that waits to
	// be spoken to.
	probeTime = 500 * time.Millisecond
)

var (
	errSaidNothing      = errors.New("the peer said nothing, as an NBD client would; this port speaks RTRS, so point NBD clients at the gateway")
	errHandshakeTimeout = errors.New("the handshake took too long")
)

func (s *Server) acceptAll(l transport.Listener) {
	for {
		wire, err := l.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			s.acceptFailed(err)
			continue
		}
		s.accepted(wire)
	}
}

func (s *Server) accepted(wire transport.Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	pending := s.pending.add(wire, s.limits.Handshakes)
	if s.closed {
		// Close has aborted the others, and would wait for this one's time-out.
		wire.Abort(ErrClosed)
	}
	s.spawn(func() { s.serveConn(pending) })
}

func (s *Server) acceptFailed(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.refusals.write(s.ep, "", fmt.Errorf("cannot accept a connection: %w", err), true)
	outOfDescriptors := errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)
	if outOfDescriptors {
		s.pending.evict()
	}
	s.mu.Within(acceptPause, func() bool { return s.closed })
}

// serveConn is the life of a connection on the server. Its memory counts as
// reserved until Release has freed it, so that a client that reconnects fast
// cannot take the server past its limit.
func (s *Server) serveConn(pending *pendingConn) {
	start := s.ep.rt.Now()
	c, err := s.handshake(pending)
	if err != nil {
		s.logFailedHandshake(pending, err, s.ep.rt.Now().Sub(start))
	} else {
		err = c.run()
	}
	s.mu.Lock()
	s.pending.remove(pending)
	if c != nil {
		c.leave(err)
	}
	s.mu.Unlock()
	pending.wire.Release()
	if c != nil {
		pending.access.room.free(c.booking)
	}
}

// logFailedHandshake writes at most one line.
func (s *Server) logFailedHandshake(pending *pendingConn, err error, after time.Duration) {
	_, sentToRDMA := refusedWith(err, refuseUseRDMA)
	_, sessionEnded := refusedWith(err, refuseGone)
	_, onlySpare := refusedWith(err, refuseSpare)
	spoke := pending.spoke.Load()
	hungUp := errors.Is(err, transport.ErrHungUp)
	saidNothing := !spoke && (hungUp || errors.Is(err, errHandshakeTimeout))
	portCheck := !spoke && hungUp && after < probeTime

	remote := pending.wire.Info().Remote
	switch {
	case sentToRDMA, sessionEnded, onlySpare, portCheck, errors.Is(err, ErrClosed):
		s.ep.log.Debug().Str("remote", remote).Err(err).Msg("connection ended in the handshake")
	case saidNothing:
		s.refusals.write(s.ep, remote, errSaidNothing, false)
	default:
		// Our own clients try again every second, and get a line now and then.
		recurrent := spoke || errors.Is(err, errEvicted)
		s.refusals.write(s.ep, remote, err, recurrent)
	}
}
