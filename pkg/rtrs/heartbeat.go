package rtrs

// Heartbeats. On each tick a client pings on every connection, and the server
// answers with a pong. Both ends count the ticks in which a connection showed no
// sign of life, and give up its path by the same rules.
//
// Silence is counted in ticks that this process has lived through, not in time
// on the clock. A process that was frozen or starved misses its ticks, and so
// gives its peers a full time-out to answer once it runs again.

import (
	"fmt"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/transport"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

const ticksPerTimeout = 8

// heartbeatRules say when a silent path is given up.
type heartbeatRules struct {
	tick         time.Duration
	pathTicks    int // silent ticks that end a path while another answers
	sessionTicks int // and those that end it in any case
}

func newHeartbeatRules(pathTimeout, sessionTimeout time.Duration) heartbeatRules {
	tick := max(pathTimeout/ticksPerTimeout, time.Millisecond)
	// The last sign of life came up to a tick before the first silent one began.
	ticks := func(d time.Duration) int { return max(int(d/tick), ticksPerTimeout) - 1 }
	return heartbeatRules{tick: tick, pathTicks: ticks(pathTimeout), sessionTicks: ticks(sessionTimeout)}
}

// answers reports whether a path with so many silent ticks is worth moving to.
func (h heartbeatRules) answers(silentTicks int) bool { return silentTicks <= h.pathTicks/2 }

// check returns why a path must be given up, or nil. If all paths are silent
// together, the peer itself has probably paused, and none is dropped early.
func (h heartbeatRules) check(silentTicks int, anotherAnswers bool) error {
	limit := h.sessionTicks
	if anotherAnswers {
		limit = h.pathTicks
	}
	if silentTicks < limit {
		return nil
	}
	return fmt.Errorf("%w for %v; check that the peer runs, and the link, the firewall and the MTU at both ends",
		transport.ErrSilent, time.Duration(silentTicks+1)*h.tick)
}

// silence counts the ticks since a connection's last sign of life.
type silence struct{ ticks int }

// observe is called once in each tick.
func (s *silence) observe(c transport.Conn) {
	heard := c.Heard()
	if heard {
		s.ticks = 0
	} else {
		s.ticks++
	}
}

// tick sends the client's heartbeats and gives up silent paths.
func (s *Session) tick() {
	var b sched.Batch
	defer b.Flush() // after the lock is let go
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return
	}
	rules := s.ep.heartbeat
	s.ticker.Reset(rules.tick)
	anyAnswers := false
	for _, p := range s.paths {
		p.tick(&b)
		if p.up() && rules.answers(p.silentTicks) {
			anyAnswers = true
		}
	}
	for _, p := range s.paths {
		if err := rules.check(p.silentTicks, anyAnswers); err != nil {
			p.drop(err)
		}
	}
}

// tick needs s.mu. A path is as silent as its most silent connection.
func (p *path) tick(b *sched.Batch) {
	p.silentTicks = 0
	for _, c := range p.conns {
		c.silence.observe(c.wire)
		p.silentTicks = max(p.silentTicks, c.silence.ticks)
		c.ping(b)
	}
}

// tick gives up the silent paths of the server's clients, and now and then has
// their connections give back unused buffers.
func (s *Server) tick() {
	var b sched.Batch
	defer b.Flush() // after the lock is let go
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.peers) == 0 {
		s.ticking = false
		return
	}
	s.ticker.Reset(s.ep.heartbeat.tick)
	s.sinceTrim += s.ep.heartbeat.tick
	trim := s.sinceTrim >= trimInterval
	if trim {
		s.sinceTrim = 0
	}
	// Backwards, because a peer that ends leaves the list.
	for i := len(s.peers) - 1; i >= 0; i-- {
		s.peers[i].tick(trim, &b)
	}
}

// tick needs server.mu.
func (p *Peer) tick(trim bool, b *sched.Batch) {
	rules := p.server.ep.heartbeat
	anyAnswers := false
	for _, sp := range p.paths {
		sp.tick(trim, b)
		if sp.conns[0].running && rules.answers(sp.silentTicks) {
			anyAnswers = true
		}
	}
	// Backwards, because a path that is dropped leaves the list.
	for i := len(p.paths) - 1; i >= 0; i-- {
		sp := p.paths[i]
		if err := rules.check(sp.silentTicks, anyAnswers); err != nil {
			sp.drop(err)
		}
	}
}

// tick needs server.mu. It leaves out the connections that are still in the
// handshake, which has a time-out of its own.
func (sp *serverPath) tick(trim bool, b *sched.Batch) {
	sp.silentTicks = 0
	for _, c := range sp.conns {
		if !c.running {
			continue
		}
		c.pongIfUnpinged(b)
		if trim {
			c.trim()
		}
		c.silence.observe(c.wire)
		sp.silentTicks = max(sp.silentTicks, c.silence.ticks)
	}
}
