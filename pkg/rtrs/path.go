package rtrs

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/transport"
)

const (
	minBackoff = 10 * time.Millisecond
	maxBackoff = time.Second
)

var (
	errDisconnected = errors.New("disconnected on request; reconnect the path to use it again")
	errRedial       = errors.New("reconnecting on request")
	errRemoved      = errors.New("the path was removed")
	errOtherServer  = errors.New("it leads to another server than the session's live paths; check the address")
	// errOvertaken ends an attempt that events have made pointless. It is no failure.
	errOvertaken = errors.New("the attempt was overtaken")
)

// path is one route to the server, on the client. s.mu guards it, and its
// methods need that lock.
type path struct {
	s    *Session
	id   uint32
	addr Addr

	generation uint32 // rises with each attempt, and when the path is dropped
	links      []*link
	dialing    []*attempt
	turn       int

	disconnected, removed bool
	hurry                 bool  // skip the back-off
	failedInRow           int   // attempts
	tried                 bool  // so the next attempt is a reconnect
	cause                 error // why it is down; nil while up and before the first failure
	logged                string

	info      transport.Info
	choice    string // why a bare host took its transport
	silent    int
	roundTrip time.Duration
	inFlight  int
	tally
}

func (p *path) up() bool      { return len(p.links) > 0 }
func (p *path) retired() bool { return p.removed || p.s.closed }

func (p *path) exhausted() bool {
	limit := p.s.cfg.MaxReconnects
	return limit > 0 && p.failedInRow >= limit
}

func (p *path) nextLink() *link {
	if p.turn++; p.turn >= len(p.links) {
		p.turn = 0
	}
	return p.links[p.turn]
}

// maintain keeps the path connected until it is retired.
func (p *path) maintain() {
	s, rt := p.s, p.s.ep.rt
	backoff := minBackoff
	for {
		s.mu.Until(func() bool { return p.retired() || !p.disconnected && !p.exhausted() })
		if p.retired() {
			return
		}
		p.hurry = false
		p.generation++
		l, err := p.connect(p.generation, p.addr)
		if err == nil {
			since := rt.Now()
			p.serve(l)
			// A path that breaks as soon as it is up keeps backing off.
			if rt.Now().Sub(since) >= maxBackoff {
				backoff = minBackoff
			}
		} else if !errors.Is(err, errOvertaken) {
			p.failed(err)
		}
		jitter := time.Duration(rt.Uint64() % uint64(backoff/4))
		if s.mu.Within(backoff-jitter, func() bool { return p.hurry || p.retired() }) {
			backoff = minBackoff
		} else {
			backoff = min(2*backoff, maxBackoff)
		}
	}
}

// serve runs the path's first link, and starts the others.
func (p *path) serve(first *link) {
	s, generation := p.s, p.generation
	if p.tried {
		p.reconnects++
	}
	event := s.ep.log.Debug()
	if p.tried || p.choice != "" {
		event = s.ep.log.Info()
	}
	if p.choice != "" {
		event.Str("reason", p.choice)
	}
	event.Stringer("path", p.addr).Str("transport", string(p.info.Transport)).Msg("path is up")
	p.tried, p.failedInRow, p.logged = true, 0, ""

	same := p.addr
	same.Scheme = Scheme(p.info.Transport)
	for range s.cfg.Connections - 1 {
		s.spawn(func() {
			if l, err := p.connect(generation, same); err == nil {
				l.carry()
			} else if !errors.Is(err, errOvertaken) {
				s.ep.log.Warn().Stringer("path", p.addr).Err(err).Msg("path runs with fewer connections")
			}
		})
	}
	first.carry()
}

// connect adds a link to the path. It does without s.mu while it dials.
func (p *path) connect(generation uint32, to Addr) (*link, error) {
	s := p.s
	if generation != p.generation {
		return nil, errOvertaken
	}
	a := &attempt{ep: s.ep, geo: s.geo, join: joinMsg{
		client: s.id, incarnation: s.incarnation, token: s.token,
		path: p.id, generation: generation, slots: s.geo.Slots, maxData: s.geo.MaxData,
		reconnects: p.reconnects, failures: p.failures, name: s.ep.cfg.Name,
	}}
	if p.tried && !p.up() {
		a.join.reconnects++
	}
	p.dialing = append(p.dialing, a)
	s.mu.Unlock()
	c, err := a.run(to)
	s.mu.Lock()
	p.dialing = without(p.dialing, a)
	s.mu.Until(func() bool { return s.cause == nil || s.unreleased == 0 })

	var refused *refusalMsg
	switch {
	case generation != p.generation || a.join.incarnation != s.incarnation && (err == nil || a.join.token != 0):
		err = errOvertaken
	case errors.As(err, &refused) && refused.code == refuseGone:
		err = p.forgotten(refused.value)
	case err != nil:
	case s.cause == nil && a.welcome.server != s.serverID:
		err = errOtherServer
	case s.cause == nil && a.welcome.token != s.token:
		err = errOvertaken
	default:
		return p.attach(c, a), nil
	}
	if c != nil {
		s.mu.Unlock()
		c.Release()
		s.mu.Lock()
	}
	return nil, err
}

// forgotten handles a server that does not know the session. If it is the
// session's own server, the paths that still seem to be up are not.
func (p *path) forgotten(server uint64) error {
	if server != p.s.serverID {
		return errOtherServer
	}
	for _, other := range p.s.paths {
		if other.up() {
			other.drop(errors.New("the server has ended the session"))
		}
	}
	return errOvertaken
}

func (p *path) attach(c transport.Conn, a *attempt) *link {
	s := p.s
	if !p.up() {
		p.info, p.choice, p.roundTrip, p.cause, p.silent = c.Info(), a.choice, a.roundTrip, nil, 0
	}
	l := &link{s: s, path: p, conn: c}
	p.links = append(p.links, l)
	s.unreleased++
	if s.cause != nil {
		s.serverID, s.token = a.welcome.server, a.welcome.token
		s.setCause(nil)
		s.announce()
	}
	s.review()
	return l
}

func (p *path) failed(err error) {
	if p.tried {
		p.failures++
	}
	p.tried, p.cause = true, err
	p.failedInRow++
	log := &p.s.ep.log
	if p.exhausted() {
		log.Warn().Stringer("path", p.addr).Err(err).Int("attempts", p.failedInRow).
			Msg("giving up on the path; reconnect it to try again")
	} else if text := err.Error(); text != p.logged {
		p.logged = text
		log.Warn().Stringer("path", p.addr).Err(err).Msg("cannot connect; will keep trying")
	}
	p.s.review()
}

// drop ends the path's links and attempts. Each link's goroutine does the rest.
func (p *path) drop(cause error) {
	if p.up() && !p.retired() {
		p.s.ep.log.Warn().Stringer("path", p.addr).Err(cause).Msg("path is down")
	}
	p.generation++
	for _, a := range p.dialing {
		a.abort(cause)
	}
	for _, l := range p.links {
		l.conn.Abort(cause)
	}
	p.links, p.cause = nil, cause
	p.s.review()
}

func (p *path) report() PathStats {
	st := p.tally.report(p.info)
	st.Name, st.Addr = p.addr.String(), p.addr.String()
	st.Up, st.Connections, st.InFlight, st.RoundTrip = p.up(), len(p.links), p.inFlight, p.roundTrip
	if st.Transport == SchemeAuto {
		st.Transport = p.addr.Scheme
	}
	st.Encrypted = p.s.ep.security(transport.Name(st.Transport)) == securityTLS
	if p.cause != nil {
		st.Reason = p.cause.Error()
	}
	switch {
	case p.up():
		st.State, st.Reason, st.Standby = StateUp, p.choice, !slices.Contains(p.s.carriers, p)
	case p.disconnected:
		st.State = StateDisconnected
	case p.exhausted():
		st.State = StateFailed
		st.Reason = fmt.Sprintf("gave up after %d attempts: %s", p.failedInRow, st.Reason)
	case p.tried:
		st.State = StateReconnecting
	default:
		st.State = StateConnecting
	}
	return st
}
