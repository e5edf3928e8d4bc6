package rtrs

import (
	"errors"
	"sync/atomic"

	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/transport"
)

var errEvicted = errors.New("too many connections are in the handshake, and this was the oldest")

// pendingConn is a connection that has not joined a session yet.
type pendingConn struct {
	wire  transport.Conn
	spoke atomic.Bool // its first message has come
	// access is set once it has been authenticated, and is for its own goroutine.
	access *access
}

// pendingConns holds the connections that are in the handshake. The server's
// lock guards it.
type pendingConns struct {
	conns []*pendingConn // oldest first
}

// add keeps to limit by evicting an old connection. Turning the newest away
// would let idle connections lock everybody out.
func (p *pendingConns) add(wire transport.Conn, limit int) *pendingConn {
	if len(p.conns) >= limit {
		p.evict()
	}
	c := &pendingConn{wire: wire}
	p.conns = append(p.conns, c)
	return c
}

func (p *pendingConns) remove(c *pendingConn) { p.conns = without(p.conns, c) }

// evict aborts the oldest connection that has said nothing, or else the oldest.
func (p *pendingConns) evict() {
	if len(p.conns) == 0 {
		return
	}
	victim := p.conns[0]
	// The newer half may not have had the time to speak.
	for _, c := range p.conns[:len(p.conns)/2] {
		if !c.spoke.Load() {
			victim = c
			break
		}
	}
	victim.wire.Abort(errEvicted)
	p.remove(victim)
}

func (p *pendingConns) abortAll(cause error) {
	for _, c := range p.conns {
		c.wire.Abort(cause)
	}
}
