package rtrs

import (
	"fmt"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/transport"
)

const ticksPerTimeout = 8

// pulse holds the rules of heartbeats, which both ends share.
//
// Silence is counted in ticks that this process has lived through, not in time
// on the clock. A process that was frozen or starved misses its ticks, and so
// gives its peers a full time-out to answer once it runs again.
type pulse struct {
	tick          time.Duration
	path, session int // silent ticks that end a path, and the last path
}

func newPulse(path, session time.Duration) pulse {
	tick := max(path/ticksPerTimeout, time.Millisecond)
	// The last sign of life came up to a tick before the first silent one began.
	ticks := func(d time.Duration) int { return max(int(d/tick), ticksPerTimeout) - 1 }
	return pulse{tick: tick, path: ticks(path), session: ticks(session)}
}

// answers reports whether a path with so many silent ticks is worth moving to.
func (p pulse) answers(silent int) bool { return silent <= p.path/2 }

// verdict returns why a path must be given up, or nil. If all paths are silent
// together, the peer itself has probably paused, and none is dropped early.
func (p pulse) verdict(silent int, anotherAnswers bool) error {
	if silent < p.path || silent < p.session && !anotherAnswers {
		return nil
	}
	return fmt.Errorf("%w for %v; check that the peer runs, and the link, the firewall and the MTU at both ends",
		transport.ErrSilent, time.Duration(silent+1)*p.tick)
}

// silence counts the ticks since a connection's last sign of life.
type silence int

func (s *silence) observe(c transport.Conn) int {
	if *s++; c.Heard() {
		*s = 0
	}
	return int(*s)
}
