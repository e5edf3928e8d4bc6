package rdma

import (
	"fmt"
	"os"
	"time"

	"github.com/rmr-nbd/rmr/pkg/ibverbs"
)

// The probe's time is counted in ticks, so that a pause of this process is not blamed on the MTU.
const (
	probeTicks = 30
	probeTick  = 100 * time.Millisecond
)

// probe writes one full packet to the server, with mu held. The ends have agreed
// on an MTU, but a switch between them may have a smaller one; heartbeats would
// then pass and data vanish.
func (c *conn) probe() error {
	stop := c.failAfterProbeTicks()
	defer stop()
	size := min(c.link.Info().MTU, ringCost(c.geo.MaxData))
	err := c.sendAndWait(ibverbs.Work{Op: ibverbs.OpWrite, To: c.probeTarget(size), Parts: [2]ibverbs.Buffer{partOf(c.exposed, 0, size)}})
	if err != nil && c.ended == nil {
		return fmt.Errorf("small packets get through but one with %d bytes of payload did not (%w); "+
			"give every switch on the path the interfaces' MTU, or lower theirs", size, err)
	}
	return err
}

// probeTarget is where the probe lands. The server sees no completion for it, so
// with relaxed ordering it could reach memory after a later request, and damage
// that. It goes to the page after the last slot instead, which ends with the place
// of one more head. A server of release 1 lacks that page, but keeps writes in order.
func (c *conn) probeTarget(size int) ibverbs.Remote {
	if !c.link.Info().RelaxedOrdering {
		return c.peer.first
	}
	return c.peer.at(c.geo.Slots*c.peer.step + headLen - size)
}

// failAfterProbeTicks fails the connection unless stop is called in time. Both need mu.
func (c *conn) failAfterProbeTicks() (stop func()) {
	var timer *time.Timer
	left := probeTicks
	stopped := false
	timer = time.AfterFunc(probeTick, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if stopped {
			return
		}
		left--
		if left > 0 {
			timer.Reset(probeTick)
			return
		}
		_ = c.fail(os.ErrDeadlineExceeded)
	})
	return func() {
		stopped = true
		timer.Stop()
	}
}
