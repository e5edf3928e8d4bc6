package rtrs

import (
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/transport"
)

// probeTime tells a check that the port is open from a client that waits to be
// spoken to.
const probeTime = 500 * time.Millisecond

var (
	errDisplaced = errors.New("too many connections are in the handshake, and this was the oldest")
	errMute      = errors.New("the peer said nothing, as an NBD client would; this port speaks RTRS, so point NBD clients at the gateway")
	errSlow      = errors.New("the handshake took too long")
)

// stranger is a connection that has not joined a session yet.
type stranger struct {
	conn  transport.Conn
	spoke atomic.Bool
}

// receiveStranger needs s.mu. Turning the newest away would let idle
// connections lock everybody out, so the oldest goes instead.
func (s *Server) receiveStranger(c transport.Conn) *stranger {
	if len(s.strangers) >= s.limits.Handshakes {
		s.displace()
	}
	st := &stranger{conn: c}
	s.strangers = append(s.strangers, st)
	if s.closed {
		c.Abort(ErrClosed)
	}
	return st
}

// displace needs s.mu.
func (s *Server) displace() {
	if len(s.strangers) == 0 {
		return
	}
	// The newer half may not have had the time to speak.
	older := s.strangers[:len(s.strangers)/2]
	i := max(slices.IndexFunc(older, func(st *stranger) bool { return !st.spoke.Load() }), 0)
	s.strangers[i].conn.Abort(errDisplaced)
	s.strangers = slices.Delete(s.strangers, i, i+1)
}

// host is the life of a connection on the server.
func (s *Server) host(st *stranger) {
	c, start := st.conn, s.ep.rt.Now()
	l, err := s.handshake(st)
	if err == nil {
		err = l.serve()
	} else {
		s.turnAway(st, err, s.ep.rt.Now().Sub(start))
	}
	s.mu.Lock()
	s.strangers = without(s.strangers, st)
	if l != nil {
		l.leave(err)
	}
	s.mu.Unlock()
	c.Release()
	if l != nil {
		s.promised.Add(-l.peer.share())
	}
}

// handshake tells the client of a refusal. It returns the link as soon as there
// is one, even with an error.
func (s *Server) handshake(st *stranger) (l *peerLink, err error) {
	c := st.conn
	timer := s.ep.rt.AfterFunc(s.limits.HandshakeTimeout, func() { c.Abort(errSlow) })
	defer timer.Stop()
	defer func() {
		if refused := new(refusalMsg); errors.As(err, &refused) {
			_ = c.WriteMsg(encodeMsg(refused)) // the connection ends either way
		}
	}()
	first, err := c.ReadMsg()
	if err != nil {
		return nil, err
	}
	st.spoke.Store(true)
	if err := s.ep.vet(c, first); err != nil {
		return nil, err
	}
	if c.Info().Transport == transport.RDMA {
		timer.Reset(max(s.limits.HandshakeTimeout, registerTimeout))
	}
	var join joinMsg
	if err := expect(c, &join); err != nil {
		return nil, err
	}
	welcome := welcomeMsg{server: s.id}
	if join.wantRDMA {
		port, err := s.offer(c.Info().Local)
		if err == nil {
			return nil, &refusalMsg{code: refuseUseRDMA, value: uint64(port), text: "use RDMA"}
		}
		welcome.note = err.Error()
	}
	if l, err = s.admit(st, &join); err != nil {
		return nil, err
	}
	welcome.token = l.peer.token
	if welcome.keys, err = c.Prepare(l.peer.geo); errors.Is(err, transport.ErrMemlock) {
		return l, refuse(refuseMemlock, "%v", err)
	} else if err != nil {
		return l, refuse(refuseOther, "%v", err)
	}
	if err := c.WriteMsg(encodeMsg(&welcome)); err != nil {
		return l, err
	}
	return l, c.Start(join.keys)
}

// admit finds or starts the session that an authenticated connection asks for.
func (s *Server) admit(st *stranger, join *joinMsg) (*peerLink, error) {
	geo := transport.Geometry{Server: true, Slots: join.slots, MaxData: join.maxData}
	if geo.Slots < 1 || geo.Slots > MaxQueueDepth+transport.MaxControlDepth || geo.MaxData < 1 || geo.MaxData > transport.MaxPayload {
		return nil, refuse(refuseLimit, "a session of %d permits of %d bytes; the limits are %d and %d",
			geo.Slots, geo.MaxData, MaxQueueDepth+transport.MaxControlDepth, transport.MaxPayload)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, ErrClosed
	}
	var p *Peer
	if i := slices.IndexFunc(s.peers, func(p *Peer) bool { return p.client == join.client }); i >= 0 {
		if p = s.peers[i]; p.incarnation < join.incarnation {
			p.end(errors.New("the client has started a new session"))
			p = nil
		}
	}
	switch {
	case join.token != 0 && (p == nil || p.token != join.token):
		return nil, &refusalMsg{code: refuseGone, value: s.id, text: "the session has ended"}
	case p == nil && len(s.peers) >= s.limits.Sessions:
		return nil, refuse(refuseLimit, "the server has its limit of %d sessions; stop a client, or use another server", s.limits.Sessions)
	case p == nil:
		p = s.newPeer(join, geo)
	case p.incarnation != join.incarnation || p.geo != geo:
		return nil, refuse(refuseOther, "the connection belongs to an earlier session")
	}
	if s.connections >= s.limits.Connections {
		return nil, refuse(refuseLimit, "the server has its limit of %d connections; use fewer paths or clients", s.limits.Connections)
	}
	if left := s.limits.Memory - s.promised.Load(); p.share() > left {
		return nil, refuse(refuseLimit, "the connection needs %d KiB of buffers, and the server has %d of its %d KiB left; lower the queue depth, or use fewer paths",
			p.share()>>10, max(left, 0)>>10, s.limits.Memory>>10)
	}
	l, err := p.addLink(st.conn, join)
	if err != nil {
		return nil, err
	}
	s.strangers = without(s.strangers, st)
	if !slices.Contains(s.peers, p) {
		s.peers = append(s.peers, p)
	}
	if !s.ticking {
		s.ticking, s.ticker = true, s.ep.rt.AfterFunc(s.ep.pulse.tick, s.tick)
	}
	return l, nil
}

// turnAway writes at most one log line for a failed handshake.
func (s *Server) turnAway(st *stranger, err error, after time.Duration) {
	var refused *refusalMsg
	routine := errors.As(err, &refused) && (refused.code == refuseUseRDMA || refused.code == refuseGone)
	mute := !st.spoke.Load() && (errors.Is(err, errSlow) || errors.Is(err, transport.ErrHungUp))
	remote := st.conn.Info().Remote
	switch {
	case routine || errors.Is(err, ErrClosed) || mute && errors.Is(err, transport.ErrHungUp) && after < probeTime:
		s.ep.log.Debug().Str("remote", remote).Err(err).Msg("connection ended in the handshake")
	case mute:
		s.refusals.write(s.ep, remote, errMute, false)
	default:
		// Our own clients try again every second, and get a line now and then.
		s.refusals.write(s.ep, remote, err, st.spoke.Load() || errors.Is(err, errDisplaced))
	}
}
