package rmr_test

import (
	"testing"
	"time"

	"github.com/rmr-nbd/rmr/internal/sim/simdisk"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

// outdate leaves a member syncing with every chunk to fetch, and resync paused. It returns the pool's data.
func (c *cluster) outdate(p *rmr.Pool, h *host) []byte {
	model := pattern(1, poolSize)
	c.must(p.PauseSync(ctx, true))
	h.stop()
	c.write(p, model, 0)
	c.must(p.Flush())
	h.start()
	time.Sleep(10 * time.Second)
	return model
}

func TestOnlyAWriteToPartOfABlockFetchesItsChunk(t *testing.T) {
	withCluster(t, 3, func(c *cluster) {
		p := c.serve(0)
		behind := c.hosts[2]
		model := c.outdate(p, behind)
		write := func(seed uint64, off, n int) (fetched int64) {
			copy(model[off:], pattern(seed, n))
			c.write(p, model[off:off+n], int64(off))
			c.expectStored(model[off:off+n], int64(off), behind)
			return behind.node.Status()[0].SyncedBytes
		}
		if fetched := write(2, 3*block, 2*block); fetched != 0 {
			c.Errorf("a write of whole blocks has fetched %d bytes", fetched)
		}
		if fetched := write(3, 100, 512); fetched != chunk-2*block {
			c.Errorf("a partial write has fetched %d bytes, and not the rest of its chunk", fetched)
		}
		c.expectStored(model[:chunk], 0, behind)
	})
}

func TestAChunkWithAnEarlyWriteIsFetchedAfterAPowerCut(t *testing.T) {
	withCluster(t, 3, func(c *cluster) {
		p := c.serve(0)
		behind := c.hosts[2]
		model := c.outdate(p, behind)
		copy(model[block:], pattern(2, block))
		c.write(p, model[block:2*block], block)
		c.must(p.Flush())
		time.Sleep(time.Minute) // for the intent to clear
		behind.powerCut()
		behind.start()
		c.must(p.PauseSync(ctx, false))
		c.await(p, rmr.Healthy)
		c.expectStored(model, 0, behind)
	})
}

// The source may yet ask the alternate for the block, and must not be shown a write that it has not recorded.
func TestAnAlternateDoesNotWriteEarly(t *testing.T) {
	withCluster(t, 2, func(c *cluster) {
		g, p, model := c.serveRecent()
		c.must(p.SetSyncRate(ctx, 1)) // so that no fetch has claimed the second chunk
		g.mem.Kill(false)
		source, alternate := c.hosts[0], c.hosts[1]
		for _, h := range c.hosts {
			h.kill()
		}
		source.setHook(func(op simdisk.Op, off, _ int64) error {
			if op == simdisk.OpRead && inData(off) {
				time.Sleep(time.Second)
			}
			return nil
		})
		source.start()
		alternate.start()
		p = c.open(c.gateway(), rmr.PoolConfig{})
		c.await(p, rmr.Degraded)

		written := make(chan error, 1)
		go func() {
			_, err := p.WriteAt(pattern(2, block), chunk)
			written <- err
		}()
		time.Sleep(500 * time.Millisecond)
		c.expectStored(model, 0, alternate)
		c.must(<-written)
		c.expectStored(pattern(2, block), chunk, c.hosts...)
	})
}
