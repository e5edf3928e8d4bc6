package rmr_test

import (
	"testing"
	"time"

	"github.com/rmr-nbd/rmr/internal/sim/simdisk"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

func serves(p *rmr.Pool) bool {
	s := p.Status()
	return s.State == rmr.Healthy || s.State == rmr.Degraded
}

func (c *cluster) expectToWait() {
	p := c.open(c.gateway(), rmr.PoolConfig{})
	time.Sleep(20 * time.Second)
	if serves(p) {
		c.Error("it serves old data")
	}
}

// halfDrop leaves the view with member 1 alone on member 1 only. g2 reaches only n1 afterwards.
func (c *cluster) halfDrop() {
	c.cut.Store(&map[[2]string]bool{{"g2", "n3"}: true, {"g2", "n2"}: true})
	c.hosts[1].kill()
	time.Sleep(15 * time.Second)
	c.hosts[1].start()
}

func (h *host) slowMetadata(seconds int) {
	h.setHook(func(op simdisk.Op, _, _ int64) error {
		for i := 0; (op == simdisk.OpSync || op == simdisk.OpWriteDurable) && i < seconds; i++ {
			h.medium.Tick()
			time.Sleep(time.Second)
		}
		return nil
	})
}

func TestAWitnessRemembersTheMarksOfPolls(t *testing.T) {
	withCluster(t, 3, func(c *cluster) {
		p := c.serveWithWitness()
		c.write(p, pattern(1, chunk), 0)
		c.must(p.Flush())
		time.Sleep(20 * time.Second)
		image := c.hosts[1].medium.Snapshot()
		for i := range 60 {
			c.write(p, pattern(uint64(2+i), chunk), 0)
			c.must(p.Flush())
			time.Sleep(5 * time.Second)
		}
		c.must(p.Close())
		c.hosts[0].kill()
		c.hosts[1].kill()
		c.hosts[1].medium.Restore(image)
		c.hosts[1].start()
		c.hosts[2].stop()
		c.hosts[2].start()
		c.expectToWait()
	})
}

func TestAnOldImageOfAWitnessLetsNoMemberStart(t *testing.T) {
	withCluster(t, 3, func(c *cluster) {
		c.must(c.gateway().Create(ctx, rmr.CreateConfig{Name: "vol", Size: poolSize, Members: c.members(c.hosts[:2]...), Witness: c.hosts[2].paths()}))
		image := c.hosts[2].medium.Snapshot()
		p := c.openHealthy()
		time.Sleep(5 * time.Second)
		c.halfDrop()
		c.hosts[0].kill()
		_ = p.Close() // it cannot flush
		q := c.open(c.gateway(), rmr.PoolConfig{Takeover: true})
		c.write(q, pattern(2, chunk), 0)
		c.must(q.Close())
		c.hosts[1].kill()
		c.hosts[2].kill()
		c.hosts[2].medium.Restore(image)
		c.hosts[2].start()
		c.hosts[0].start()
		c.expectToWait()
	})
}

func TestAStandbyRelievesAHolderThatCannotServe(t *testing.T) {
	withCluster(t, 3, func(c *cluster) {
		c.serveWithWitness()
		time.Sleep(5 * time.Second)
		standby := c.open(c.gateway(), rmr.PoolConfig{Standby: true})
		time.Sleep(2 * time.Second)
		c.halfDrop()
		time.Sleep(3 * time.Minute)
		if !serves(standby) {
			c.Error("nobody serves, and the standby reaches all three")
		}
	})
}

func TestAStandbyLetsTheHolderAssemble(t *testing.T) {
	withCluster(t, 3, func(c *cluster) {
		p := c.serve(0)
		standby := c.open(c.gateway(), rmr.PoolConfig{Standby: true})
		time.Sleep(5 * time.Second)
		for _, h := range c.hosts[1:] {
			h.stop()
		}
		time.Sleep(2 * time.Second) // until the holder assembles, and is not still trying to drop one of them
		c.hosts[0].slowMetadata(10)
		for _, h := range c.hosts[1:] {
			h.start()
		}
		time.Sleep(2 * time.Minute)
		c.hosts[0].hook.Store(nil)
		time.Sleep(30 * time.Second)
		if !serves(p) || serves(standby) {
			c.Error("the standby took the pool from a live holder")
		}
	})
}

func TestASlowWitnessHoldsUpNoStart(t *testing.T) {
	withCluster(t, 3, func(c *cluster) {
		c.must(c.serveWithWitness().Close())
		c.hosts[2].slowMetadata(15)
		start := time.Now()
		c.must(c.open(c.gateway(), rmr.PoolConfig{}).Wait(ctx))
		if took := time.Since(start); took > 8*time.Second {
			c.Errorf("both members are well, and it took %v", took)
		}
		c.hosts[2].hook.Store(nil)
	})
}

func TestAFlushNeedsThePool(t *testing.T) {
	withCluster(t, 3, func(c *cluster) {
		c.create(0)
		g := c.gateway()
		p := c.open(g, rmr.PoolConfig{Migratable: true, Attachment: 7})
		c.await(p, rmr.Healthy)
		c.write(p, pattern(1, chunk), 0)
		g.mem.Kill(false)
		q := c.open(c.gateway(), rmr.PoolConfig{Migratable: true, Resumed: true, Attachment: 7, WaitTimeout: time.Second})
		for _, h := range c.hosts {
			h.powerCut()
		}
		if q.Flush() == nil {
			c.Error("a flush succeeded after all members lost their caches and are down")
		}
	})
}

func TestAMigratableStandbyTakesAFreePool(t *testing.T) {
	withCluster(t, 3, func(c *cluster) {
		p := c.serve(0)
		standby := c.open(c.gateway(), rmr.PoolConfig{Standby: true, Migratable: true})
		time.Sleep(5 * time.Second)
		c.must(p.Close())
		time.Sleep(time.Minute)
		if !serves(standby) {
			c.Error("the standby does not take a free pool")
		}
	})
}
