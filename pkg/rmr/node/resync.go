package node

// A syncing member keeps two maps. pending, in memory, says which chunks a write
// must wait for. The own map, on disk, follows it at each checkpoint, once the
// fetched data is durable. Background workers and waiting writes both fetch, and
// whoever claims a chunk first is the only one that does.

import (
	"cmp"
	"slices"
	"time"

	"github.com/rmr-nbd/rmr/pkg/bitmap"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

const (
	checkpointEvery = time.Second
	defaultDepth    = 8
	retryAfter      = 200 * time.Millisecond
	// busyFor is how long after a client's request resync keeps out of the way.
	busyFor = 100 * time.Millisecond
	// maxHoleRun bounds the chunks that one fetch of a hole keeps writes from.
	maxHoleRun = 8192
)

type resync struct {
	pending *bitmap.Bitmap
	claims  []span
	fetched []span // since the last checkpoint
	cursor  int64
	hole    span // where a peer has reported one
	turn    int  // spreads fetches over the peers
	streak  streak

	committed       bool // a poll has shown that the peers hold the view too
	workers         int
	awaitingRecords int
	due             time.Time // when the rate limit allows the next fetch
	busyUntil       time.Time
	problem         string
}

// streak spares the read and the hashes of most pieces once many in a row have
// differed in every block. When that ends, it has moved about 1/64 too much.
type streak struct {
	length  int
	skipped int // since the last comparison
}

func (s *streak) skip() bool {
	if s.skipped++; s.skipped > min(s.length/64, 31) {
		s.skipped = 0
	}
	return s.skipped > 0
}

func (s *streak) note(allMoved bool) {
	if s.length++; !allMoved {
		s.length = 0
	}
}

// load tells whether clients are using a member.
type load struct {
	requests, seen uint64
	last           time.Time
}

func (l *load) busy(now time.Time) bool {
	if l.requests != l.seen {
		l.seen, l.last = l.requests, now
	}
	return now.Sub(l.last) < busyFor
}

func (m *member) lacks(chunks span) bool {
	return m.resync != nil && m.resync.pending.Any(chunks.from, chunks.to)
}

func (s *resync) claimOn(chunk int64) int {
	return slices.IndexFunc(s.claims, func(c span) bool { return c.from <= chunk && chunk < c.to })
}

// next returns a pending chunk that nobody is fetching, or -1.
func (s *resync) next() int64 {
	for _, c := range [2]int64{s.cursor, 0} {
		for c = s.pending.NextSet(c); c < s.pending.Len(); {
			i := s.claimOn(c)
			if i < 0 {
				return c
			}
			c = s.pending.NextSet(s.claims[i].to)
		}
	}
	return -1
}

// startResync follows the install of a join's view.
func (m *member) startResync() {
	if m.synced = m.own().Count() == 0; m.synced {
		return
	}
	s := &resync{pending: m.own().Clone(), turn: m.self}
	m.resync = s
	m.log.Info().Int64("dirty_bytes", m.bytesIn(s.pending)).Msg("resync started")
	m.spawn(func() { m.runResync(s) })
}

func (m *member) runResync(s *resync) {
	over := func() bool { return m.resync != s || s.pending.Count() == 0 }
	short := func() bool { return s.workers < m.depth(s) && s.next() >= 0 }
	for m.resync == s {
		for until := m.rt.Now().Add(checkpointEvery); !over(); {
			left := until.Sub(m.rt.Now())
			if left <= 0 || !m.Within(left, func() bool { return over() || short() }) {
				break
			}
			if !over() {
				s.workers++
				m.spawn(func() { m.work(s) })
			}
		}
		m.checkpoint(s)
	}
}

// depth is the number of workers that may run now.
func (m *member) depth(s *resync) int {
	switch settings := m.state.View.Sync; {
	case settings.Paused || !s.committed:
		return 0
	case s.problem != "" || m.rt.Now().Before(s.busyUntil):
		return 1
	default:
		return cmp.Or(settings.Depth, defaultDepth)
	}
}

func (m *member) work(s *resync) {
	defer func() { s.workers-- }()
	ended := func() bool { return m.resync != s }
	for !ended() && s.workers <= m.depth(s) {
		start, settings := m.rt.Now(), m.state.View.Sync
		if wait := s.due.Sub(start); wait > 0 && settings.Rate > 0 {
			m.Within(wait, func() bool { return ended() || m.state.View.Sync != settings })
			continue
		}
		c := s.next()
		if c < 0 {
			return
		}
		s.cursor = c + 1
		if settings.Rate > 0 && !s.hole.touches(span{c, c + 1}) {
			// A little credit makes up for timers that fire late.
			if floor := start.Add(-20 * time.Millisecond); s.due.Before(floor) {
				s.due = floor
			}
			s.due = s.due.Add(time.Duration(int64(time.Second) << m.shift / settings.Rate))
		}
		if err := m.fetch(s, c, wire.MaxChunks); err != nil {
			m.Within(retryAfter, ended)
		} else if now := m.rt.Now(); now.Before(s.busyUntil) {
			m.Within(min(now.Sub(start), busyFor), ended)
		}
	}
}

// demand returns when a recorded write may change the chunks.
func (m *member) demand(chunks span) error {
	for era, failures := m.era, 0; ; {
		if m.era != era {
			return m.whyUnjoined()
		}
		if !m.lacks(chunks) {
			return nil
		}
		s := m.resync
		c := s.pending.NextSet(chunks.from)
		if s.claimOn(c) >= 0 {
			m.Until(func() bool { return m.era != era || s.claimOn(c) < 0 })
			continue
		}
		err := m.fetch(s, c, chunks.to)
		if err == nil {
			m.demanded++
			continue
		}
		// Being dropped holds clients up less than trying for long.
		if failures++; wire.CodeOf(err) == wire.NoSpace || failures == 2 {
			return err
		}
		m.Within(retryAfter, func() bool { return m.era != era })
	}
}

// checkpoint makes the progress so far durable.
func (m *member) checkpoint(s *resync) {
	fetched := s.fetched
	if m.resync != s || len(fetched) == 0 {
		return
	}
	s.fetched = nil
	m.running++
	defer m.leave()
	if m.flush() != nil || m.resync != s {
		return
	}
	for _, c := range fetched {
		m.own().Clear(c.from, c.to)
	}
	if m.saveMaps(1<<ownMap) == nil && m.resync == s && m.own().Count() == 0 {
		m.resync, m.synced = nil, true
		m.log.Info().Msg("resync finished")
		m.Broadcast()
	}
}
