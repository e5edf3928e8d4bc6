package rtrs

import (
	"errors"
	"slices"

	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/transport"
)

var errNewSession = errors.New("the client has started a new session")

// handshake tells the client of a refusal. Once the connection has joined a
// session it is returned, even with an error, since it must then leave again.
func (s *Server) handshake(pending *pendingConn) (*serverConn, error) {
	wire := pending.wire
	timer := s.ep.rt.AfterFunc(s.limits.HandshakeTimeout, func() { wire.Abort(errHandshakeTimeout) })
	defer timer.Stop()
	if err := s.authenticate(pending); err != nil {
		sendIfRefusal(wire, err)
		return nil, err
	}
	if wire.Info().Transport == transport.RDMA {
		timer.Reset(max(s.limits.HandshakeTimeout, registerTimeout))
	}
	c, err := s.joinSession(pending)
	if err != nil {
		sendIfRefusal(wire, err)
		return c, err
	}
	return c, nil
}

func sendIfRefusal(wire transport.Conn, err error) {
	if refusal, ok := errors.AsType[*refusalMsg](err); ok {
		_ = wire.WriteMsg(encodeMsg(refusal)) // the connection ends either way
	}
}

func (s *Server) authenticate(pending *pendingConn) error {
	hello, err := pending.wire.ReadMsg()
	if err != nil {
		return err
	}
	pending.spoke.Store(true)
	readOnly, err := s.ep.authenticateClient(pending.wire, hello, s.readOnlyKeys)
	if err != nil {
		return err
	}
	pending.access = &s.full
	if readOnly {
		pending.access = &s.readOnly
	}
	return nil
}

// joinSession answers an authenticated client's join, and starts its connection.
func (s *Server) joinSession(pending *pendingConn) (*serverConn, error) {
	wire := pending.wire
	var join joinMsg
	if err := expect(wire, &join); err != nil {
		return nil, err
	}
	welcome := welcomeMsg{server: s.id, takesSpares: pending.access.room.takesSpares()}
	if join.wantRDMA {
		port, err := s.listeners.offer(wire.Info().Local)
		if err == nil {
			return nil, &refusalMsg{code: refuseUseRDMA, value: uint64(port), text: "use RDMA"}
		}
		welcome.note = err.Error()
	}
	c, err := s.admit(pending, &join)
	if err != nil {
		return nil, err
	}
	keys, err := wire.Prepare(c.peer.geo)
	if errors.Is(err, transport.ErrMemlock) {
		return c, refuse(refuseMemlock, "%v", err)
	}
	if err != nil {
		return c, refuse(refuseOther, "%v", err)
	}
	welcome.sessionID = c.peer.sessionID
	welcome.keys = keys
	if err := wire.WriteMsg(encodeMsg(&welcome)); err != nil {
		return c, err
	}
	return c, wire.Start(join.keys)
}

// admit adds an authenticated connection to the session that it asks for.
func (s *Server) admit(pending *pendingConn, join *joinMsg) (*serverConn, error) {
	geo := transport.Geometry{Server: true, Slots: join.slots, MaxData: join.maxData}
	if err := checkGeometry(geo); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, ErrClosed
	}
	p, err := s.peerFor(pending.access, join, geo)
	if err != nil {
		return nil, err
	}
	wanted := newBooking(p.share(), join.spare)
	if err := p.access.room.check(wanted); err != nil {
		return nil, err
	}
	c, err := p.addConn(pending.wire, join)
	if err != nil {
		return nil, err
	}
	c.booking = wanted
	p.access.room.take(wanted)
	s.pending.remove(pending)
	if !slices.Contains(s.peers, p) {
		s.peers = append(s.peers, p)
	}
	s.startTicking()
	return c, nil
}

func checkGeometry(geo transport.Geometry) error {
	const maxSlots = MaxQueueDepth + transport.MaxControlDepth
	if geo.Slots < 1 || geo.Slots > maxSlots || geo.MaxData < 1 || geo.MaxData > transport.MaxPayload {
		return refuse(refuseLimit, "a session of %d permits of %d bytes; the limits are %d and %d",
			geo.Slots, geo.MaxData, maxSlots, transport.MaxPayload)
	}
	return nil
}

// peerFor finds the session that join asks for, or makes one. It needs s.mu.
//
// It never makes one for a join that has a session ID. Such a client has not
// heard that its session has ended, and would move old requests to the new
// connection. A new session has no record of them, and would carry them out again.
func (s *Server) peerFor(a *access, join *joinMsg, geo transport.Geometry) (*Peer, error) {
	p := s.peerOf(a, join.client)
	if p != nil && p.incarnation < join.incarnation {
		p.end(errNewSession)
		p = nil
	}
	known := p != nil && p.sessionID == join.sessionID
	if join.sessionID != 0 && !known {
		return nil, &refusalMsg{code: refuseGone, value: s.id, text: "the session has ended"}
	}
	if p == nil {
		return s.newPeer(a, join, geo)
	}
	if p.incarnation != join.incarnation || p.geo != geo {
		return nil, refuse(refuseOther, "the connection belongs to an earlier session")
	}
	return p, nil
}

// peerOf returns a client's session, or nil. It needs s.mu.
func (s *Server) peerOf(a *access, client uint64) *Peer {
	for _, p := range s.peers {
		if p.access == a && p.client == client {
			return p
		}
	}
	return nil
}

// newPeer needs s.mu.
func (s *Server) newPeer(a *access, join *joinMsg, geo transport.Geometry) (*Peer, error) {
	sessions := 0
	for _, p := range s.peers {
		if p.access == a {
			sessions++
		}
	}
	if sessions >= a.room.limits.Sessions {
		return nil, refuse(refuseLimit, "the server has its limit of %d sessions; stop a client, or use another server", sessions)
	}
	return &Peer{
		server:      s,
		access:      a,
		client:      join.client,
		incarnation: join.incarnation,
		sessionID:   s.ep.newID(),
		name:        join.name,
		geo:         geo,
		slots:       make([]*serverSlot, geo.Slots),
	}, nil
}
