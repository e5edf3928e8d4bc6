package rtrs

// Each path has a goroutine that dials, runs the connection until it fails,
// backs off, and dials again. It holds the session's lock except while it waits.
//
// Much can happen during a dial: the path is dropped, the session ends, another
// path reaches a restarted server. So an attempt carries the path's generation
// and the session's incarnation as they were when it began, and its result
// counts only if they still hold when it ends.

import (
	"errors"
	"time"

	"github.com/rs/zerolog"

	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/transport"
)

const (
	minBackoff = 10 * time.Millisecond
	maxBackoff = time.Second
)

var (
	errOtherServer  = errors.New("it leads to another server than the other paths do; check the address")
	errSessionEnded = errors.New("the server has ended the session")
	// errObsolete ends an attempt that events have made pointless. It is no failure.
	errObsolete = errors.New("the attempt is obsolete")
)

// retryState is what a path remembers of its attempts.
type retryState struct {
	tried       bool // so the next attempt is a reconnect
	failedInRow int
	skipBackoff bool
	logged      string // the last failure in the log, which is not logged again
}

// maintain keeps the path connected until it is retired.
func (p *path) maintain() {
	backoff := minBackoff
	for {
		p.s.mu.Until(func() bool { return p.retired() || p.mayDial() })
		if p.retired() {
			return
		}
		lasted := p.dialAndRun()
		// A path that breaks as soon as it is up keeps backing off.
		if lasted >= maxBackoff {
			backoff = minBackoff
		}
		backoff = p.backOff(backoff)
	}
}

func (p *path) mayDial() bool { return !p.disconnected && !p.exhausted() }

// backOff waits for nearly d, and returns the next pause. The jitter keeps the
// clients of a restarted server from dialling all at once.
func (p *path) backOff(d time.Duration) time.Duration {
	jitter := time.Duration(p.s.ep.rt.Uint64() % uint64(d/4))
	cutShort := p.s.mu.Within(d-jitter, func() bool { return p.retry.skipBackoff || p.retired() })
	if cutShort {
		return minBackoff
	}
	return min(2*d, maxBackoff)
}

// dialAndRun makes one attempt, and returns for how long the path was up.
func (p *path) dialAndRun() time.Duration {
	p.retry.skipBackoff = false
	p.generation++
	first, err := p.connect(p.generation, p.addr, false)
	if errors.Is(err, errObsolete) {
		return 0
	}
	if err != nil {
		p.noteFailure(err)
		return 0
	}
	since := p.s.ep.rt.Now()
	p.noteSuccess()
	p.startExtraConns()
	first.run()
	return p.s.ep.rt.Now().Sub(since)
}

// startExtraConns dials the connections after the first, over its transport.
func (p *path) startExtraConns() {
	generation := p.generation
	to := p.addr
	to.Scheme = Scheme(p.info.Transport)
	for range p.s.cfg.Connections - 1 {
		p.s.spawn(func() { p.runExtraConn(generation, to, false) })
	}
	for range p.spareConns() {
		p.s.spawn(func() { p.runExtraConn(generation, to, true) })
	}
}

// spareConns leaves RDMA out, where each connection locks memory and its reader copies little.
func (p *path) spareConns() int {
	if !p.takesSpares || p.info.Transport == transport.RDMA {
		return 0
	}
	return p.s.cfg.SpareConnections
}

func (p *path) runExtraConn(generation uint32, to Addr, spare bool) {
	c, err := p.connect(generation, to, spare)
	if errors.Is(err, errObsolete) {
		return
	}
	if _, noRoom := refusedWith(err, refuseSpare); noRoom {
		return
	}
	if err != nil {
		p.s.ep.log.Warn().Stringer("path", p.addr).Err(err).Msg("path runs with fewer connections")
		return
	}
	c.run()
}

// connect adds a connection to the path. It does without s.mu while it dials.
//
// A session that is down comes up only once every old connection is released.
// Otherwise an old connection would find the session up, and move its requests
// into the new incarnation, where the server has no record of them and would
// carry them out a second time.
func (p *path) connect(generation uint32, to Addr, spare bool) (*clientConn, error) {
	s := p.s
	if generation != p.generation {
		return nil, errObsolete
	}
	a := p.newAttempt()
	a.join.spare = spare
	p.dialing = append(p.dialing, a)
	s.mu.Unlock()
	wire, err := a.run(to)
	s.mu.Lock()
	p.dialing = without(p.dialing, a)
	s.mu.Until(func() bool { return s.up() || s.unreleased == 0 })

	if err != nil {
		return nil, p.dialFailed(a, err)
	}
	if err := p.checkJoined(a); err != nil {
		s.mu.Unlock()
		wire.Release()
		s.mu.Lock()
		return nil, err
	}
	return p.attach(wire, a), nil
}

func (p *path) newAttempt() *attempt {
	s := p.s
	join := joinMsg{
		client:      s.clientID,
		incarnation: s.incarnation,
		sessionID:   s.sessionID,
		path:        p.id,
		generation:  p.generation,
		slots:       s.geo.Slots,
		maxData:     s.geo.MaxData,
		reconnects:  p.reconnects,
		failures:    p.failures,
		name:        s.ep.cfg.Name,
	}
	if p.retry.tried && !p.up() {
		join.reconnects++ // this one
	}
	return &attempt{ep: s.ep, geo: s.geo, join: join}
}

// checkJoined returns why a connection that the server has welcomed must not be
// used, or nil. All paths that are up must share one record of requests at one
// server, or a request that moves between them could be carried out twice.
func (p *path) checkJoined(a *attempt) error {
	s := p.s
	switch {
	case a.join.generation != p.generation:
		return errObsolete
	case a.join.incarnation != s.incarnation:
		return errObsolete
	case !s.up():
		return nil
	case a.welcome.server != s.serverID:
		return errOtherServer
	case a.welcome.sessionID != s.sessionID:
		return errObsolete
	}
	return nil
}

// dialFailed returns what a failed attempt means for the path.
func (p *path) dialFailed(a *attempt, err error) error {
	s := p.s
	if a.join.generation != p.generation {
		return errObsolete
	}
	if a.join.sessionID != 0 && a.join.incarnation != s.incarnation {
		return errObsolete // it asked for a session that this end has given up since
	}
	refusal, sessionUnknown := refusedWith(err, refuseGone)
	if !sessionUnknown {
		return err
	}
	if refusal.value != s.serverID {
		return errOtherServer
	}
	// The session's own server has ended it, so the paths that seem up are not.
	for _, other := range s.paths {
		if other.up() {
			other.drop(errSessionEnded)
		}
	}
	return errObsolete
}

func (p *path) noteSuccess() {
	if p.retry.tried {
		p.reconnects++
	}
	level := zerolog.DebugLevel
	if p.retry.tried || p.choice != "" {
		level = zerolog.InfoLevel
	}
	event := p.s.ep.log.WithLevel(level)
	if p.choice != "" {
		event.Str("reason", p.choice)
	}
	event.Stringer("path", p.addr).Str("transport", string(p.info.Transport)).Msg("path is up")
	p.retry.tried = true
	p.retry.failedInRow = 0
	p.retry.logged = ""
}

func (p *path) noteFailure(err error) {
	if p.retry.tried {
		p.failures++
	}
	p.retry.tried = true
	p.retry.failedInRow++
	p.cause = err
	log := &p.s.ep.log
	switch {
	case p.exhausted():
		log.Warn().Stringer("path", p.addr).Err(err).Int("attempts", p.retry.failedInRow).
			Msg("giving up on the path; reconnect it to try again")
	case err.Error() != p.retry.logged:
		p.retry.logged = err.Error()
		log.Warn().Stringer("path", p.addr).Err(err).Msg("cannot connect; will keep trying")
	}
	p.s.pathsChanged()
}
