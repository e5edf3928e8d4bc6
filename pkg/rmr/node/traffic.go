package node

import (
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// traffic counts a member's work for clients, and tells whether they are using it now.
type traffic struct {
	Counters
	requests uint64
	seen     uint64    // requests at the last look
	last     time.Time // when a look last found more
}

func (t *traffic) countRead(h *wire.Header) {
	t.requests++
	t.Reads++
	t.ReadBytes += uint64(h.Length)
}

func (t *traffic) countWrite(h *wire.Header) {
	t.requests++
	t.Writes++
	if h.Op == wire.OpWrite {
		t.WrittenBytes += uint64(h.Length)
	}
}

// look reports whether clients are active. Requests are dated here, so that the data
// path need not read the clock.
func (t *traffic) look(now time.Time) (busy bool) {
	if t.requests != t.seen {
		t.seen = t.requests
		t.last = now
	}
	return now.Sub(t.last) < busyFor
}
