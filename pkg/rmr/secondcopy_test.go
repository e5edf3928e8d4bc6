package rmr_test

import (
	"testing"
	"time"

	"github.com/rmr-nbd/rmr/internal/sim/simdisk"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

// killAll kills the gateway and all members, and starts the members again.
func (c *cluster) killAll(g gateway) {
	g.mem.Kill(false)
	for _, h := range c.hosts {
		h.kill()
		h.start()
	}
}

func TestTheSecondCopyGivesWayNeitherToClientsNorToAPause(t *testing.T) {
	const readTime = 40 * time.Millisecond
	withCluster(t, 2, func(c *cluster) {
		g, p, model := c.serveRecent()
		c.must(p.PauseSync(ctx, true))
		c.killAll(g)
		c.hosts[1].setHook(func(op simdisk.Op, off, _ int64) error {
			if op == simdisk.OpRead && inData(off) {
				time.Sleep(readTime)
			}
			return nil
		})
		p = c.open(c.gateway(), rmr.PoolConfig{})
		c.await(p, rmr.Degraded)
		// One chunk at a time would take twice this long, and more.
		deadline := time.Now().Add(poolSize / chunk * readTime / 2)
		for p.Status().State != rmr.Healthy {
			if time.Now().After(deadline) {
				c.Fatalf("one copy is complete: %+v", p.Status())
			}
			c.expect(p, model[:block], 0)
			time.Sleep(10 * time.Millisecond)
		}
	})
}
