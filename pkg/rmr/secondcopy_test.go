package rmr_test

import (
	"sync/atomic"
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

func TestTheSecondCopyCostsWhatWasWrittenAndNotThePoolsSize(t *testing.T) {
	const size, writes = 8 << 30, 100
	const stride = size / writes / block * block
	withCluster(t, 2, func(c *cluster) {
		c.createSized(size)
		g := c.gateway()
		p := c.open(g, rmr.PoolConfig{})
		c.await(p, rmr.Healthy)
		for i := range int64(writes) {
			c.write(p, pattern(uint64(i), block), i*stride+block)
		}
		c.must(p.Flush())
		c.killAll(g)
		var read atomic.Int64
		for _, h := range c.hosts {
			h.setHook(func(op simdisk.Op, off, n int64) error {
				if op == simdisk.OpRead && off >= dataOffset && off < dataOffset+size {
					read.Add(n)
				}
				return nil
			})
		}
		p = c.openHealthy()
		// Each member reads each block twice. The first chunks are fetched before a hole is seen.
		if most := int64(4*writes*block + 8*chunk); read.Load() > most {
			c.Errorf("the members have read %d bytes, and not at most %d", read.Load(), most)
		}
		for i := range int64(writes) {
			c.expectStored(pattern(uint64(i), block), i*stride+block, c.hosts...)
		}
		c.expectNoBadBlocks(p)
	})
}
