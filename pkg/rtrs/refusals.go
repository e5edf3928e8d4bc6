package rtrs

import (
	"net"
	"slices"
	"sync"
	"time"
)

const (
	refusalWindow = time.Minute
	refusalLines  = 20
)

// refusalLog keeps whoever can reach the port from flooding the log.
type refusalLog struct {
	mu      sync.Mutex
	since   time.Time
	lines   []string // of this window
	omitted int
}

// write logs a refusal, unless the window is full, or it is recurrent and the
// same host has had the same line in this window.
func (r *refusalLog) write(e *Endpoint, remote string, err error, recurrent bool) {
	host, _, _ := net.SplitHostPort(remote)
	line := host + " " + err.Error()
	r.mu.Lock()
	defer r.mu.Unlock()
	now := e.rt.Now()
	if now.Sub(r.since) >= refusalWindow {
		r.since = now
		r.lines = nil
	}
	repeated := recurrent && slices.Contains(r.lines, line)
	if repeated || len(r.lines) == refusalLines {
		r.omitted++
		return
	}
	r.lines = append(r.lines, line)
	event := e.log.Warn().Str("remote", remote).Err(err)
	if r.omitted > 0 {
		event.Int("not_logged", r.omitted)
		r.omitted = 0
	}
	event.Msg("turned a connection away")
}
