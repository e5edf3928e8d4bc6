package rtrs

import (
	"errors"
	"strings"
	"unicode"

	"github.com/rs/zerolog"

	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/transport"
)

// serverPath is the connections of one path, from one dial until the first fails.
type serverPath struct {
	peer           *Peer
	id, generation uint32
	name           string
	info           transport.Info

	// Guarded by server.mu.
	conns       []*serverConn
	silentTicks int

	// Guarded by peer.mu.
	inFlight int
	counters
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

func (sp *serverPath) report() PathStats {
	p := sp.peer
	p.server.mu.Lock()
	defer p.server.mu.Unlock()
	p.mu.Lock()
	defer p.mu.Unlock()
	st := sp.stats(sp.info)
	st.Name = sp.name
	st.Peer = p.name
	st.Addr = string(sp.info.Transport) + "://" + sp.info.Remote
	st.Up = true
	st.State = StateUp
	st.Connections = len(sp.conns)
	st.InFlight = sp.inFlight
	st.Encrypted = p.server.ep.security(sp.info.Transport) == securityTLS
	return st
}

// drop ends the path's connections. Each of them calls it again as it leaves,
// to no effect. It needs server.mu.
func (sp *serverPath) drop(cause error) {
	if len(sp.conns) == 0 {
		return
	}
	for _, c := range sp.conns {
		c.wire.Abort(cause)
	}
	level := zerolog.InfoLevel
	if errors.Is(cause, ErrClosed) || errors.Is(cause, transport.ErrHungUp) {
		level = zerolog.DebugLevel
	}
	sp.peer.server.ep.log.WithLevel(level).Str("path", sp.name).Err(cause).Msg("client path is down")
	sp.conns = nil
	sp.peer.removePath(sp)
}
