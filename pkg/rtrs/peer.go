package rtrs

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/pages"
	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/transport"
)

// maxServerPaths leaves room for removed paths, which linger until they time out.
const maxServerPaths = 2 * maxPaths

var errRedialled = errors.New("the client has dialled the path again")

// Peer is one session, as its server sees it. The pointer is its identity.
type Peer struct {
	server                         *Server
	access                         *access
	client, incarnation, sessionID uint64
	name                           string
	geo                            transport.Geometry
	ended                          atomic.Bool

	paths []*serverPath // guarded by server.mu

	mu    sync.Mutex    // guards slots, and the paths' statistics
	slots []*serverSlot // each made on first use
}

// Alive is false, for good, once the session's last path has gone.
func (p *Peer) Alive() bool { return !p.ended.Load() }

// Name returns the client's [Config.Name], cut to 64 bytes and made safe for a
// log line or a terminal.
func (p *Peer) Name() string { return p.name }

// bufferSize is the memory behind one permit.
func (p *Peer) bufferSize() int64 { return int64(pages.RoundUp(p.geo.MaxData)) }

// share is the memory that is reserved for each connection.
func (p *Peer) share() int64 { return int64(p.geo.Slots) * p.bufferSize() }

// slot needs p.mu.
func (p *Peer) slot(index int) *serverSlot {
	if p.slots[index] == nil {
		p.slots[index] = newServerSlot(p, index)
	}
	return p.slots[index]
}

// forgetRepliesBelow frees the kept replies that the client says it has. A ping
// on a slow path can come after newer requests, so those are told by their number.
func (p *Peer) forgetRepliesBelow(seq uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, sl := range p.slots {
		if sl != nil && !sl.busy && sl.reply.Seq < seq {
			sl.dropBuffer()
		}
	}
}

// The methods below need server.mu.

func (p *Peer) addConn(wire transport.Conn, join *joinMsg) (*serverConn, error) {
	sp, err := p.pathFor(join, wire.Info())
	if err != nil {
		return nil, err
	}
	c := &serverConn{peer: p, path: sp, wire: wire}
	sp.conns = append(sp.conns, c)
	return c, nil
}

// pathFor finds the path that join asks for, or makes one. Handshakes can
// overtake each other, so the generation decides which of two dials is the later.
func (p *Peer) pathFor(join *joinMsg, info transport.Info) (*serverPath, error) {
	i := slices.IndexFunc(p.paths, func(sp *serverPath) bool { return sp.id == join.path })
	if i < 0 {
		if len(p.paths) >= maxServerPaths {
			return nil, refuse(refuseLimit, "the session has too many paths; remove one")
		}
		return p.addPath(join, info), nil
	}
	known := p.paths[i]
	switch {
	case join.generation > known.generation:
		// The new path comes first, or dropping the only path would end the session.
		sp := p.addPath(join, info)
		known.drop(errRedialled)
		return sp, nil
	case join.generation < known.generation:
		return nil, refuse(refuseOther, "the connection belongs to an earlier attempt")
	case len(known.conns) >= MaxConnections:
		return nil, refuse(refuseLimit, "a path can have at most %d connections", MaxConnections)
	}
	return known, nil
}

func (p *Peer) addPath(join *joinMsg, info transport.Info) *serverPath {
	sp := &serverPath{
		peer:       p,
		id:         join.path,
		generation: join.generation,
		name:       pathName(p.name, info),
		info:       info,
		counters:   counters{reconnects: join.reconnects, failures: join.failures},
	}
	p.paths = append(p.paths, sp)
	return sp
}

// removePath ends the session with its last path.
func (p *Peer) removePath(sp *serverPath) {
	p.paths = without(p.paths, sp)
	if len(p.paths) == 0 {
		p.server.peers = without(p.server.peers, p)
		p.retire()
	}
}

func (p *Peer) end(cause error) {
	for len(p.paths) > 0 {
		p.paths[0].drop(cause)
	}
}

// retire frees the kept replies. What the handler still holds counts against
// the server's memory until it answers, so that a client that keeps
// reconnecting to a stuck handler cannot pile up buffers.
func (p *Peer) retire() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.ended.Store(true)
	for _, sl := range p.slots {
		if sl == nil {
			continue
		}
		if sl.busy {
			p.access.room.reserved.Add(p.bufferSize())
		} else {
			sl.dropBuffer()
		}
	}
}
