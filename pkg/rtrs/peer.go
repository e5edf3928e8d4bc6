package rtrs

import (
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"unicode"

	"github.com/rs/zerolog"

	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/pages"
	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/transport"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// Peer is one session, as its server sees it. The pointer is its identity.
type Peer struct {
	server                     *Server
	client, incarnation, token uint64
	name                       string
	geo                        transport.Geometry
	ended                      atomic.Bool

	paths []*peerPath // guarded by server.mu

	mu    sync.Mutex  // guards slots, and the paths' statistics
	slots []*Incoming // each made on first use
}

// Alive is false, for good, once the session's last path has gone.
func (p *Peer) Alive() bool { return !p.ended.Load() }

// Name returns the client's [Config.Name], cut to 64 bytes and made safe for a
// log line or a terminal.
func (p *Peer) Name() string { return p.name }

// peerPath is the connections of one path, from one dial until the first fails.
type peerPath struct {
	peer           *Peer
	id, generation uint32
	name           string
	info           transport.Info

	// Guarded by server.mu.
	links  []*peerLink
	silent int

	// Guarded by peer.mu.
	inFlight int
	tally
}

func (s *Server) newPeer(join *joinMsg, geo transport.Geometry) *Peer {
	return &Peer{
		server: s, client: join.client, incarnation: join.incarnation, token: s.ep.newID(),
		name: join.name, geo: geo, slots: make([]*Incoming, geo.Slots),
	}
}

// bufferSize is the memory behind one permit.
func (p *Peer) bufferSize() int64 {
	return int64((p.geo.MaxData + pages.Size - 1) / pages.Size * pages.Size)
}

// share is the memory that each connection is promised.
func (p *Peer) share() int64 { return int64(p.geo.Slots) * p.bufferSize() }

func (pp *peerPath) report() PathStats {
	p := pp.peer
	p.server.mu.Lock()
	defer p.server.mu.Unlock()
	p.mu.Lock()
	defer p.mu.Unlock()
	st := pp.tally.report(pp.info)
	st.Name, st.Peer, st.Addr = pp.name, p.name, string(pp.info.Transport)+"://"+pp.info.Remote
	st.Up, st.State, st.Connections, st.InFlight = true, StateUp, len(pp.links), pp.inFlight
	st.Encrypted = p.server.ep.security(pp.info.Transport) == securityTLS
	return st
}

// pathName is unique among live paths, and needs no quotes in a shell.
func pathName(peer string, info transport.Info) string {
	peer = strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune("-._:/", r) {
			return r
		}
		return '_'
	}, peer)
	if peer != "" {
		peer += "@"
	}
	return string(info.Transport) + "://" + peer + info.Remote
}

// The methods below need server.mu.

func (p *Peer) addLink(c transport.Conn, join *joinMsg) (*peerLink, error) {
	var old *peerPath
	if i := slices.IndexFunc(p.paths, func(pp *peerPath) bool { return pp.id == join.path }); i >= 0 {
		old = p.paths[i]
	}
	pp := old
	switch {
	case old == nil && len(p.paths) >= 2*maxPaths: // removed paths may linger until they time out
		return nil, refuse(refuseLimit, "the session has too many paths; remove one")
	case old == nil || old.generation < join.generation:
		pp = &peerPath{peer: p, id: join.path, generation: join.generation, info: c.Info()}
		pp.name = pathName(p.name, pp.info)
		pp.reconnects, pp.failures = join.reconnects, join.failures
		p.paths = append(p.paths, pp)
		if old != nil {
			old.drop(errors.New("the client has dialled the path again"))
		}
	case old.generation > join.generation:
		return nil, refuse(refuseOther, "the connection belongs to an earlier attempt")
	case len(old.links) >= maxPathConnections:
		return nil, refuse(refuseLimit, "a path can have at most %d connections", maxPathConnections)
	}
	l := &peerLink{peer: p, path: pp, conn: c}
	pp.links = append(pp.links, l)
	p.server.connections++
	p.server.promised.Add(p.share())
	return l, nil
}

// leave takes a link out after its end. A failed handshake spares the path's
// other links.
func (l *peerLink) leave(cause error) {
	l.peer.server.connections--
	if pp := l.path; l.running || len(pp.links) == 1 {
		pp.drop(cause)
	} else {
		pp.links = without(pp.links, l)
	}
}

func (pp *peerPath) drop(cause error) {
	p, s := pp.peer, pp.peer.server
	if len(pp.links) == 0 {
		return
	}
	for _, l := range pp.links {
		l.conn.Abort(cause)
	}
	level := zerolog.InfoLevel
	if errors.Is(cause, ErrClosed) || errors.Is(cause, transport.ErrHungUp) {
		level = zerolog.DebugLevel
	}
	s.ep.log.WithLevel(level).Str("path", pp.name).Err(cause).Msg("client path is down")
	pp.links = nil
	if p.paths = without(p.paths, pp); len(p.paths) == 0 {
		s.peers = without(s.peers, p)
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
	for _, r := range p.slots {
		if r != nil && r.busy {
			p.server.promised.Add(p.bufferSize())
		} else if r != nil {
			r.forget()
		}
	}
}

func (p *Peer) tick(trim bool, b *sched.Batch) {
	pulse, another := p.server.ep.pulse, false
	for _, pp := range p.paths {
		pp.silent = 0
		for _, l := range pp.links {
			if l.running {
				pp.silent = max(pp.silent, l.tick(trim, b))
			}
		}
		another = another || pp.links[0].running && pulse.answers(pp.silent)
	}
	for i := len(p.paths) - 1; i >= 0; i-- {
		if err := pulse.verdict(p.paths[i].silent, another); err != nil {
			p.paths[i].drop(err)
		}
	}
}
