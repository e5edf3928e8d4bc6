package rtrs

import (
	"fmt"
	"time"

	"github.com/rmr-nbd/rmr/pkg/internal/plural"
	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/transport"
)

// path is one route to the server, on the client. s.mu guards it, and its
// methods need that lock. reconnect.go has those that keep it connected.
type path struct {
	s    *Session
	id   uint32
	addr Addr

	generation uint32 // rises with each attempt, and when the path is dropped
	conns      []*clientConn
	lastConn   int // the index of the one that took the last request
	runLeft    int // of that connection, in bytes
	dialing    []*attempt
	cause      error // why it is down; nil while up and before the first failure

	disconnected, removed bool
	retry                 retryState

	info        transport.Info
	choice      string // why a bare host took its transport
	takesSpares bool   // its server does
	silentTicks int
	roundTrip   time.Duration
	inFlight    int
	counters
}

func (p *path) up() bool { return len(p.conns) > 0 }

// retired reports whether the path will never be used again.
func (p *path) retired() bool { return p.removed || p.s.closed }

// exhausted reports whether the path has used up its attempts.
func (p *path) exhausted() bool {
	limit := p.s.cfg.MaxReconnects
	return limit > 0 && p.retry.failedInRow >= limit
}

// Requests stay with one connection for a run, so that a batch still shares its system calls.
const (
	runBytes = 128 << 10
	// leastCost is what a small request counts for.
	leastCost = runBytes / 16
)

// nextConn returns the connection for a request that moves some bytes. They take runs in turn.
func (p *path) nextConn(bytes int) *clientConn {
	if p.runLeft <= 0 {
		p.lastConn++
		p.runLeft = runBytes
	}
	if p.lastConn >= len(p.conns) {
		p.lastConn = 0
	}
	p.runLeft -= max(bytes, leastCost)
	return p.conns[p.lastConn]
}

// observeRoundTrip keeps a moving average.
func (p *path) observeRoundTrip(d time.Duration) { p.roundTrip += (d - p.roundTrip) / 4 }

// attach adds a connection that has joined the session.
func (p *path) attach(wire transport.Conn, a *attempt) *clientConn {
	s := p.s
	if !p.up() {
		p.info = wire.Info()
		p.choice = a.choice
		p.takesSpares = a.welcome.takesSpares
		p.roundTrip = a.roundTrip
		p.cause = nil
		p.silentTicks = 0
	}
	c := &clientConn{s: s, path: p, wire: wire}
	p.conns = append(p.conns, c)
	s.unreleased++
	if !s.up() {
		s.startIncarnation(&a.welcome)
	}
	s.pathsChanged()
	return c
}

// drop ends the path's connections and attempts. Each connection's goroutine
// does the rest. The new generation keeps an attempt that has just succeeded,
// and waits for the lock, from bringing the path up again.
func (p *path) drop(cause error) {
	if p.up() && !p.retired() {
		p.s.ep.log.Warn().Stringer("path", p.addr).Err(cause).Msg("path is down")
	}
	p.generation++
	for _, a := range p.dialing {
		a.interrupter.abort(cause)
	}
	for _, c := range p.conns {
		c.wire.Abort(cause)
	}
	p.conns = nil
	p.cause = cause
	p.s.pathsChanged()
}

func (p *path) report() PathStats {
	st := p.stats(p.info)
	st.Name = p.addr.String()
	st.Addr = st.Name
	st.Up = p.up()
	st.State = p.state()
	st.Reason = p.reason()
	st.Standby = p.up() && !p.s.router.isActive(p)
	st.Connections = len(p.conns)
	st.InFlight = p.inFlight
	st.RoundTrip = p.roundTrip
	if st.Transport == SchemeAuto { // it has never been up
		st.Transport = p.addr.Scheme
	}
	st.Encrypted = p.s.ep.security(transport.Name(st.Transport)) == securityTLS
	return st
}

func (p *path) state() string {
	switch {
	case p.up():
		return StateUp
	case p.disconnected:
		return StateDisconnected
	case p.exhausted():
		return StateFailed
	case p.retry.tried:
		return StateReconnecting
	}
	return StateConnecting
}

func (p *path) reason() string {
	switch {
	case p.up():
		return p.choice
	case p.cause == nil:
		return ""
	case p.state() == StateFailed:
		return fmt.Sprintf("gave up after %s: %v", plural.Count(p.retry.failedInRow, "attempt", "attempts"), p.cause)
	}
	return p.cause.Error()
}
