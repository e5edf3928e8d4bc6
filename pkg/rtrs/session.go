package rtrs

// The client's side of a session.
//
// One lock, Session.mu, guards the session, its paths and their connections. It
// is never held across a wait for the network, nor during a caller's callback.
//
//	request.go       Submit and Cancel; puts a request in a slot and sends it
//	permit.go        permits, and the slots behind them
//	share.go         who gets the next free slot
//	policy.go        which path a request takes
//	client_conn.go   takes replies, and moves the requests of a failed connection
//	completer.go     calls Done for the requests that end without a reply
//	reconnect.go     one goroutine for each path, which keeps it connected
//
// A session lives through incarnations. One starts when a first path comes up,
// and ends when the last path goes. The server recognises a repeated request
// only within an incarnation, so a request never moves from one to the next:
// it fails with ErrDown.

import (
	"errors"
	"fmt"
	"slices"

	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/transport"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// Session is a client's tie to one server. Its methods are safe to call from
// any goroutine.
type Session struct {
	ep       *Endpoint
	clientID uint64
	geo      transport.Geometry

	mu     sched.Monitor // guards the rest, and all paths and connections
	cfg    SessionConfig
	closed bool
	tasks  int // goroutines that Close waits for
	ticker sched.Timer

	cause       error  // nil while up
	downErr     error  // ErrDown with the cause
	incarnation uint64 // rises when the last path goes
	sessionID   uint64 // the server's name for this incarnation; 0 while down
	serverID    uint64

	paths      []*path
	lastPathID uint32
	unreleased int // connections that may still hold requests

	slots     []clientSlot
	seq       uint64 // numbers requests, pings and permits
	inFlight  int
	detaching bool // a timer is set for canceled requests that a connection still holds

	permits   permitPool
	router    router
	completer completer
}

// Dial returns at once. The session connects, and reconnects, in the background.
func (e *Endpoint) Dial(cfg SessionConfig) (*Session, error) {
	if err := cfg.complete(); err != nil {
		return nil, err
	}
	s := newSession(e, cfg)
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, a := range cfg.Paths {
		if _, err := s.newPath(a); err != nil {
			return nil, err
		}
	}
	if err := e.register(s); err != nil {
		return nil, err
	}
	for _, p := range s.paths {
		s.spawn(p.maintain)
	}
	s.ticker = e.rt.AfterFunc(e.heartbeat.tick, s.tick)
	return s, nil
}

func newSession(e *Endpoint, cfg SessionConfig) *Session {
	slots := cfg.QueueDepth + cfg.ControlDepth
	s := &Session{
		ep:       e,
		clientID: e.newID(),
		geo:      transport.Geometry{Slots: slots, MaxData: cfg.MaxData},
		cfg:      cfg,
		slots:    make([]clientSlot, slots),
		permits:  newPermitPool(&cfg),
	}
	s.mu.Init(e.rt)
	s.completer.init(&s.mu, e.rt)
	s.setCause(ErrConnecting)
	return s
}

// Err returns nil while the session is up, [ErrConnecting] until each path has
// been tried once, and otherwise the reason why it is down. If there are
// several paths, the reason names each once, with its cause.
func (s *Session) Err() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.cause
}

// ServerID returns the random identity of the last [Server] reached, or 0.
// While the session is up, a path that leads to another is refused.
func (s *Session) ServerID() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.serverID
}

// Close fails every request, and returns after their Done calls have. It must
// not be called from Done or OnChange.
func (s *Session) Close() {
	s.mu.Lock()
	if !s.closed {
		s.shutDown()
	}
	s.mu.Until(func() bool { return s.tasks == 0 && s.completer.idle() })
	s.mu.Unlock()
	s.ep.unregister(s)
}

// SetPolicy takes effect with the next request.
func (s *Session) SetPolicy(p Policy) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cfg.Policy = p
}

// SetMaxReconnects changes [SessionConfig.MaxReconnects]. Paths that have used
// up the old number go on if the new one allows.
func (s *Session) SetMaxReconnects(n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cfg.MaxReconnects = n
	s.mu.Broadcast()
}

// Stats describes each path, in the order of [Session.Paths].
func (s *Session) Stats() []PathStats {
	s.mu.Lock()
	stats := make([]PathStats, len(s.paths))
	for i, p := range s.paths {
		stats[i] = p.report()
	}
	s.mu.Unlock()
	return s.ep.addDeviceCounters(stats)
}

// ResetStats sets every counter to zero.
func (s *Session) ResetStats() {
	s.mu.Lock()
	defer s.mu.Unlock()
	// A copy, because a path can be removed while the lock is let go.
	for _, p := range slices.Clone(s.paths) {
		info := p.info
		s.mu.Unlock()
		base := s.ep.deviceBaseline(info.Device, info.Port)
		s.mu.Lock()
		p.counters = counters{deviceBase: base}
	}
}

// The methods below need s.mu.

func (s *Session) up() bool { return s.cause == nil }

func (s *Session) nextSeq() uint64 {
	s.seq++
	return s.seq
}

// spawn runs f on a goroutine of its own, with s.mu held.
func (s *Session) spawn(f func()) {
	s.tasks++
	s.ep.rt.Go(func() {
		s.mu.Lock()
		f()
		s.tasks--
		s.mu.Broadcast()
		s.mu.Unlock()
	})
}

func (s *Session) shutDown() {
	s.closed = true
	s.completer.broadcastWhenIdle()
	s.ticker.Stop()
	if s.up() {
		s.endIncarnation(ErrClosed)
	}
	s.setCause(ErrClosed)
	for _, p := range s.paths {
		p.drop(ErrClosed)
	}
}

func (s *Session) setCause(cause error) {
	s.cause = cause
	s.downErr = nil
	if cause != nil {
		s.downErr = fmt.Errorf("%w: %w", ErrDown, cause)
	}
}

// announce has OnChange called. The call goes through the queue of failed
// requests, so that the caller hears of a loss before the requests that it fails.
func (s *Session) announce() {
	onChange := s.cfg.OnChange
	if onChange == nil {
		return
	}
	cause := s.cause
	done := func([]byte, int, error, *sched.Batch) { onChange(cause == nil, cause) }
	s.completer.add(&Request{Done: done}, nil)
}

func (s *Session) startIncarnation(welcome *welcomeMsg) {
	s.serverID = welcome.server
	s.sessionID = welcome.sessionID
	s.setCause(nil)
	s.announce()
}

// endIncarnation fails the requests that wait for a permit. Those in flight
// fail later, as their connections are released: until then a NIC or a socket
// may still read their data.
func (s *Session) endIncarnation(cause error) {
	s.incarnation++
	s.sessionID = 0
	s.setCause(cause)
	s.announce()
	s.failWaiting(&s.permits.io)
	s.failWaiting(&s.permits.control)
}

// pathsChanged draws the consequences of a change in any path.
func (s *Session) pathsChanged() {
	s.router.update(s.paths)
	s.mu.Broadcast()
	if s.closed || s.router.hasPath() {
		return
	}
	causes := s.pathCauses()
	switch {
	case s.up():
		s.endIncarnation(causes)
	case errors.Is(s.cause, ErrConnecting):
		// The first outcome waits for the slowest path, which may yet come up.
		if len(causes) == len(s.paths) {
			s.setCause(causes)
			s.announce()
		}
	case len(causes) > 0:
		s.setCause(causes)
	}
}

// pathCauses is the one place that puts a path's address before its cause. It leaves out
// that of an only path, which the caller names when it says whom it could not reach.
func (s *Session) pathCauses() pathErrors {
	var causes pathErrors
	for _, p := range s.paths {
		switch {
		case p.cause == nil:
		case len(s.paths) == 1:
			causes = append(causes, p.cause)
		default:
			causes = append(causes, fmt.Errorf("%s: %w", p.addr, p.cause))
		}
	}
	return causes
}
