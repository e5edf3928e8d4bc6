package rtrs

import (
	"fmt"

	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/transport"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// Incoming is a request at the server. It is valid until Reply, even if its
// connection or its session ends first.
type Incoming struct {
	Header []byte // a private copy
	Data   []byte // the start of Buffer
	Buffer []byte // MaxData bytes, page-aligned; the reply's data goes at its start
	Slot   int    // the permit; no two unanswered requests of a Peer share one
	Peer   *Peer

	state *serverSlot
}

// Reply answers with a copy of header and with Buffer[:n], once b is flushed.
// b may be nil. Reply never blocks, and never calls the handler.
func (r *Incoming) Reply(header []byte, n int, b *sched.Batch) {
	sl := r.state
	p := sl.peer
	if len(header) > MaxHeader || n < 0 || n > p.geo.MaxData {
		panic(fmt.Sprintf("rtrs: a reply with a header of %d bytes and %d bytes of data", len(header), n))
	}
	now := p.server.ep.rt.Now()
	var room [4]transport.Conn // keeps the usual case off the heap

	p.mu.Lock()
	if !sl.busy {
		p.mu.Unlock()
		panic("rtrs: a request was answered twice")
	}
	out := sl.finish(header, n, now, room[:0])
	p.mu.Unlock()

	for _, c := range out {
		b.Add(c)
	}
}
