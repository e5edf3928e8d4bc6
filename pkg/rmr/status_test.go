package rmr_test

import (
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rmr-nbd/rmr/internal/sim/simdisk"
	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

func TestAWaitingPoolNamesItsHolderAndEachCauseOnce(t *testing.T) {
	withCluster(t, 3, func(c *cluster) {
		p := c.serve(0)
		c.hosts[0].kill()
		c.hosts[1].kill()
		time.Sleep(5 * time.Second)
		s := p.Status()
		if s.Holder != "g2" || s.Reason != "waiting for member 1 (mem://n1:1) or member 2 (mem://n2:1): newer data may exist elsewhere" {
			c.Errorf("%q, %q", s.Holder, s.Reason)
		}
		for _, m := range s.Members[:2] {
			if m.Reason == "" || strings.Contains(m.Reason, m.Address) {
				c.Errorf("%+v", m)
			}
		}
		c.hosts[2].kill()
		if time.Sleep(5 * time.Second); len(p.Status().Needed) != 3 || p.Status().Copies != 0 {
			c.Errorf("%+v", p.Status())
		}
	})
}

func TestAMemberThatKeepsRequestsWaitingSaysSo(t *testing.T) {
	withCluster(t, 3, func(c *cluster) {
		p := c.serve(0)
		c.write(p, []byte("x"), 0)
		c.hosts[1].flushSlowly()
		flushed := c.submit(p, rmr.Request{Op: rmr.OpFlush})
		time.Sleep(10 * time.Second)
		if m := p.Status().Members; m[0].Reason != "" || !strings.Contains(m[1].Reason, "requests have waited for it for") {
			c.Errorf("%+v", m)
		}
		c.must(<-flushed)
		if time.Sleep(time.Second); p.Status().Members[1].Reason != "" {
			c.Errorf("%+v", p.Status())
		}
	})
}

func TestNoSuchPool(t *testing.T) {
	withCluster(t, 2, func(c *cluster) {
		_, err := c.gateway().Survey(ctx, "vol", c.members())
		if !errors.Is(err, rmr.ErrNoPool) || !strings.Contains(err.Error(), "there is no such pool on mem://n1:1, mem://n2:1") {
			c.Errorf("%v", err)
		}
		c.hosts[1].stop()
		if _, err := c.gateway().Survey(ctx, "vol", c.members()); err == nil || errors.Is(err, rmr.ErrNoPool) {
			c.Errorf("with a node that does not answer: %v", err)
		}
	})
}

func TestAnObsoleteAddressShowsUntilItIsMended(t *testing.T) {
	withCluster(t, 3, func(c *cluster) {
		c.must(c.serve(0).Close())
		moved := c.hosts[2]
		old := moved.paths()[0]
		moved.stop()
		moved.name = "n9"
		moved.start()
		p := c.openHealthy()
		time.Sleep(5 * time.Second)
		surveyed, err := c.gateway().Survey(ctx, "vol", c.members())
		c.must(err)
		for _, s := range []rmr.Status{p.Status(), surveyed} {
			if s.Members[0].ObsoleteAddress != "" || s.Members[2].ObsoleteAddress != old.String() {
				c.Errorf("%+v", s)
			}
		}
		c.must(p.AddPath(ctx, 3, moved.paths()[0]))
		c.must(p.RemovePath(ctx, 3, old))
		if time.Sleep(5 * time.Second); p.Status().Members[2].ObsoleteAddress != "" {
			c.Errorf("%+v", p.Status())
		}
	})
}

func TestAPathToAnotherNodeIsRefused(t *testing.T) {
	withCluster(t, 2, func(c *cluster) {
		p := c.serve(0)
		stranger := c.addHost(simdisk.Options{})
		stranger.start()
		c.refused(p.AddPath(ctx, 1, stranger.paths()[0]), "another node answers")
		if m := p.Status().Members[0]; len(m.Paths) != 1 {
			c.Errorf("%+v", m)
		}
	})
}

func TestCreatePicksTheBlockSizeOfTheDisks(t *testing.T) {
	withCluster(t, 1, func(c *cluster) {
		c.addHost(simdisk.Options{SectorSize: 4096}).start()
		c.refused(c.gateway().Create(ctx, rmr.CreateConfig{Name: "vol", Size: poolSize + 512, Members: c.members()}), "4096-byte sectors")
		if size := c.serve(0).Status().BlockSize; size != 4096 {
			c.Errorf("the block size is %d", size)
		}
	})
}

func TestAPausedResyncIsPolledLikeAnyMember(t *testing.T) {
	withCluster(t, 2, func(c *cluster) {
		p := c.serve(0)
		c.must(p.PauseSync(ctx, true))
		c.hosts[1].stop()
		c.write(p, pattern(1, poolSize), 0)
		c.hosts[1].start()
		time.Sleep(10 * time.Second)
		before := [...]int64{c.hosts[0].frames.Load(), c.hosts[1].frames.Load()}
		time.Sleep(10 * time.Second)
		complete, syncing := c.hosts[0].frames.Load()-before[0], c.hosts[1].frames.Load()-before[1]
		if complete < 20 || syncing > complete+2 || p.Status().Members[1].State != rmr.MemberSyncing {
			c.Errorf("the complete member got %d messages, and the syncing one %d", complete, syncing)
		}
	})
}

// faultyRuntime panics at the next reading of the clock, once it is told to.
type faultyRuntime struct {
	sched.Runtime
	armed atomic.Bool
}

func (r *faultyRuntime) Now() time.Time {
	if r.armed.Swap(false) {
		panic("planted")
	}
	return r.Runtime.Now()
}

func TestAPanicEndsOnlyItsOwnPool(t *testing.T) {
	withCluster(t, 2, func(c *cluster) {
		rt := &faultyRuntime{Runtime: sched.OrSystem(nil)}
		endpoint := rtrs.NewEndpoint(rtrs.Config{Mem: c.net.Host("g9")})
		client, err := rmr.NewClient(rmr.ClientConfig{Endpoint: endpoint, Runtime: rt, Pools: 2})
		c.must(err)
		c.cleanups = append(c.cleanups, client.Close, endpoint.Close)
		var pools []*rmr.Pool
		for i, name := range []string{"one", "two"} {
			members := c.members(c.hosts[i])
			c.must(client.Create(ctx, rmr.CreateConfig{Name: name, Size: poolSize, Members: members}))
			p, err := client.Open(rmr.PoolConfig{Name: name, Members: members})
			c.must(err)
			defer p.Close()
			c.await(p, rmr.Healthy)
			pools = append(pools, p)
		}
		rt.armed.Store(true)
		time.Sleep(5 * time.Second)
		failed := 0
		for _, p := range pools {
			_, err := p.WriteAt([]byte("x"), 0)
			if s := p.Status(); err != nil || s.State != rmr.Healthy {
				failed++
				c.refused(err, "internal error, planted")
				if s.State != rmr.Failed {
					c.Errorf("%+v", s)
				}
			}
		}
		if failed != 1 {
			c.Errorf("%d pools failed", failed)
		}
	})
}
