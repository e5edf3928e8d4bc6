package rmr

import (
	"slices"
	"sync"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/link"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

const (
	// poolsPerSession leaves each pool four control permits, so that a poll need not wait behind slow calls.
	poolsPerSession = 64
	maxControlDepth = 256
	// A session that cannot give each pool its whole queue keeps one permit in this many for the reserves.
	permitsPerReserved = 4
)

// seat is an open pool's place: a dialer, and a share of each session that it dials.
type seat struct {
	dialer *link.Dialer
	share  int
}

// seating has a dialer for each poolsPerSession pools. A dialer without pools has no sessions.
type seating struct {
	dialers []*link.Dialer

	mu sync.Mutex
	// free has each dialer's free shares. The longest unused comes first, since a
	// stuck disk may still hold permits of a pool that has just left.
	free [][]int
}

func newSeating(cfg ClientConfig, rt sched.Runtime) *seating {
	s := new(seating)
	for left := cfg.Pools; left > 0; left -= poolsPerSession {
		pools := min(left, poolsPerSession)
		s.dialers = append(s.dialers, &link.Dialer{Endpoint: cfg.Endpoint, Runtime: rt, Session: cfg.session(pools)})
		shares := make([]int, pools)
		for i := range shares {
			shares[i] = i
		}
		s.free = append(s.free, shares)
	}
	return s
}

// session describes a session that so many pools share.
func (cfg ClientConfig) session(pools int) rtrs.SessionConfig {
	s := rtrs.SessionConfig{
		QueueDepth: cfg.QueueDepth * pools, ControlDepth: min(maxControlDepth, 4+6*pools), Shares: pools,
		Policy: cfg.Policy, MaxReconnects: cfg.MaxReconnects, Connections: cfg.Connections, SpareConnections: cfg.SpareConnections,
	}
	if s.QueueDepth > rtrs.MaxQueueDepth {
		s.QueueDepth = rtrs.MaxQueueDepth
		s.ShareReserve = s.QueueDepth / permitsPerReserved / pools
	}
	return s
}

// take fills one dialer before it uses the next, since each session costs the nodes memory.
// While it has a choice it passes over a share that holds permits, which a new pool would lack.
func (s *seating) take() (_ seat, found bool) {
	for _, t := range s.vacant() {
		if t.holdsPermits() {
			continue
		}
		claimed := s.claim(t)
		if claimed {
			return t, true
		}
	}
	return s.takeFirst()
}

func (t seat) holdsPermits() bool {
	return slices.ContainsFunc(t.dialer.Links(), func(l *link.Link) bool { return l.Held(t.share) > 0 })
}

func (s *seating) vacant() []seat {
	s.mu.Lock()
	defer s.mu.Unlock()
	var all []seat
	for i, shares := range s.free {
		for _, share := range shares {
			all = append(all, seat{dialer: s.dialers[i], share: share})
		}
	}
	return all
}

// claim fails if another pool has taken the seat meanwhile.
func (s *seating) claim(t seat) (claimed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.Index(s.dialers, t.dialer)
	at := slices.Index(s.free[i], t.share)
	if at < 0 {
		return false
	}
	s.free[i] = slices.Delete(s.free[i], at, at+1)
	return true
}

func (s *seating) takeFirst() (_ seat, found bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, shares := range s.free {
		if len(shares) > 0 {
			s.free[i] = shares[1:]
			return seat{dialer: s.dialers[i], share: shares[0]}, true
		}
	}
	return seat{}, false
}

func (s *seating) give(t seat) {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.Index(s.dialers, t.dialer)
	s.free[i] = append(s.free[i], t.share)
}
