package rtrs

// Only a client sends requests. A server that has something for a client wakes it, and
// the client then asks. A request that waited for that moment instead would hold a permit
// at all times, and count as a slow one in the statistics and in the choice of a path.

import (
	"math"

	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/transport"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// wakeSeq is the number of a pong that wakes the client. No ping has it, so a client of
// release 1 takes it for the sign of a lost ping, which is harmless.
const wakeSeq = math.MaxUint64

// Wake has the client's [SessionConfig.OnWake] called, once for each path. It never
// blocks. Like a heartbeat it can be lost, so repeat it until the client has acted.
func (p *Peer) Wake() {
	var b sched.Batch
	defer b.Flush() // after the lock is let go
	p.server.mu.Lock()
	defer p.server.mu.Unlock()
	for _, sp := range p.paths {
		c := sp.conns[0]
		if c.running {
			c.wire.Send(transport.Frame{Kind: transport.KindPong, Seq: wakeSeq})
			b.Add(c.wire)
		}
	}
}

func (c *clientConn) receiveWake() {
	onWake := c.s.cfg.OnWake // it never changes, and so needs no lock
	if onWake != nil {
		onWake()
	}
}
