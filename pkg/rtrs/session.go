package rtrs

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/transport"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// MaxQueueDepth is the most I/O permits that a session can have.
const MaxQueueDepth = transport.MaxQueueDepth

const maxPathConnections = 16

// SessionConfig sets up a [Session]. Only Paths is required.
type SessionConfig struct {
	Paths        []Addr
	QueueDepth   int // I/O permits, at most MaxQueueDepth; default 32
	ControlDepth int // permits of control requests, at most 256; default 8
	MaxData      int // the largest payload either way, at most 4 MiB; default 136 KiB
	Policy       Policy
	// MaxReconnects is the number of failed attempts in a row after which a
	// path rests until [Session.ReconnectPath]. With 0 it tries for ever.
	MaxReconnects int
	Connections   int // for each path, at most 16; default 1
	// OnChange hears, in order and with no lock held, when the session comes up
	// or goes down, and when the first attempts have all failed. The requests
	// that a loss fails are done after the call that reports it, and before the
	// next. It must not block.
	OnChange func(up bool, cause error)
}

func (c *SessionConfig) complete() error {
	c.QueueDepth = cmp.Or(c.QueueDepth, 32)
	c.ControlDepth = cmp.Or(c.ControlDepth, 8)
	c.MaxData = cmp.Or(c.MaxData, 136<<10)
	c.Connections = cmp.Or(c.Connections, 1)
	within := func(what string, n, most int) error {
		if n < 1 || n > most {
			return fmt.Errorf("%s is %d, and must be from 1 to %d", what, n, most)
		}
		return nil
	}
	return cmp.Or(
		within("the number of paths", len(c.Paths), maxPaths),
		within("the queue depth", c.QueueDepth, MaxQueueDepth),
		within("the control depth", c.ControlDepth, transport.MaxControlDepth),
		within("the largest payload", c.MaxData, transport.MaxPayload),
		within("the number of connections", c.Connections, maxPathConnections),
	)
}

// Session is a client's tie to one server. Its methods are safe to call from
// any goroutine.
type Session struct {
	ep  *Endpoint
	id  uint64
	geo transport.Geometry

	mu     sched.Monitor // guards the rest, and all paths and links
	cfg    SessionConfig
	closed bool
	tasks  int // goroutines that Close waits for
	ticker sched.Timer

	cause       error  // nil while up
	downErr     error  // ErrDown with the cause
	incarnation uint64 // rises when the last path goes
	token       uint64 // the server's name for this incarnation; 0 while down
	serverID    uint64

	paths      []*path
	lastPathID uint32
	carriers   []*path
	lastChoice int
	unreleased int // links that may still hold requests

	slots       []permitSlot
	io, control permitClass
	seq         uint64 // numbers requests and pings
	inFlight    int
	detaching   bool // a timer is set for canceled requests that a link still holds

	finished   requestQueue // waiting for their Done
	delivering bool
	deliverFn  func() // s.deliver, bound once
}

// Dial returns at once. The session connects, and reconnects, in the background.
func (e *Endpoint) Dial(cfg SessionConfig) (*Session, error) {
	if err := cfg.complete(); err != nil {
		return nil, err
	}
	s := &Session{ep: e, id: e.newID(), cfg: cfg}
	s.mu.Init(e.rt)
	s.geo = transport.Geometry{Slots: cfg.QueueDepth + cfg.ControlDepth, MaxData: cfg.MaxData}
	s.slots = make([]permitSlot, s.geo.Slots)
	s.io.fill(0, cfg.QueueDepth)
	s.control.fill(cfg.QueueDepth, s.geo.Slots)
	s.deliverFn = s.deliver
	s.setCause(ErrConnecting)

	s.mu.Lock()
	defer s.mu.Unlock()
	for _, a := range cfg.Paths {
		if _, err := s.newPath(a); err != nil {
			return nil, err
		}
	}
	if err := e.adopt(s); err != nil {
		return nil, err
	}
	for _, p := range s.paths {
		s.spawn(p.maintain)
	}
	s.ticker = e.rt.AfterFunc(e.pulse.tick, s.tick)
	return s, nil
}

// Err returns nil while the session is up, [ErrConnecting] until each path has
// been tried once, and otherwise the reason why it is down.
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
		s.closed = true
		s.ticker.Stop()
		if s.cause == nil {
			s.end(ErrClosed)
		}
		s.setCause(ErrClosed)
		for _, p := range s.paths {
			p.drop(ErrClosed)
		}
	}
	s.mu.Until(func() bool { return s.tasks == 0 && !s.delivering })
	s.mu.Unlock()
	s.ep.forget(s)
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
	for _, p := range slices.Clone(s.paths) {
		info := p.info
		s.mu.Unlock()
		base := s.ep.deviceBaseline(info.Device, info.Port)
		s.mu.Lock()
		p.tally = tally{deviceBase: base}
	}
}

// The methods below need s.mu.

// spawn runs f with s.mu held.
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

func (s *Session) setCause(cause error) {
	s.cause, s.downErr = cause, nil
	if cause != nil {
		s.downErr = fmt.Errorf("%w: %w", ErrDown, cause)
	}
}

func (s *Session) announce() {
	if hear, cause := s.cfg.OnChange, s.cause; hear != nil {
		s.finish(&Request{Done: func([]byte, int, error, *sched.Batch) { hear(cause == nil, cause) }}, nil)
	}
}

// end closes this incarnation. Requests in flight fail as their links let go.
func (s *Session) end(cause error) {
	s.incarnation++
	s.token = 0
	s.setCause(cause)
	s.announce()
	s.failWaiting(&s.io)
	s.failWaiting(&s.control)
}

// review draws the consequences of a change in any path.
func (s *Session) review() {
	s.carriers = carriers(s.paths)
	s.mu.Broadcast()
	if s.closed || len(s.carriers) > 0 {
		return
	}
	var causes pathErrors
	for _, p := range s.paths {
		if p.cause != nil {
			causes = append(causes, fmt.Errorf("%s: %w", p.addr, p.cause))
		}
	}
	switch {
	case s.cause == nil:
		s.end(causes)
	case !errors.Is(s.cause, ErrConnecting):
		if len(causes) > 0 {
			s.setCause(causes)
		}
	case len(causes) == len(s.paths):
		s.setCause(causes)
		s.announce()
	}
}

// pathErrors is errors.Join on one line.
type pathErrors []error

func (e pathErrors) Unwrap() []error { return e }

func (e pathErrors) Error() string {
	if len(e) == 0 {
		return "no path is up"
	}
	text := e[0].Error()
	for _, err := range e[1:] {
		text += "; " + err.Error()
	}
	return text
}
