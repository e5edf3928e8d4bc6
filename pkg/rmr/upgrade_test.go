package rmr_test

import (
	"bytes"
	"context"
	"reflect"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rmr-nbd/rmr/internal/sim/simdisk"
	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// upgrade demands an upgrade that finishes, and finds the given differences.
func (c *cluster) upgrade(p *rmr.Pool, want ...rmr.Difference) rmr.ScrubResult {
	c.Helper()
	result, err := p.Upgrade(ctx, nil)
	c.must(err)
	if !reflect.DeepEqual(result.Differences, append([]rmr.Difference{}, want...)) {
		c.Fatalf("the upgrade found %+v, want %+v", result.Differences, want)
	}
	if s := p.Status(); !s.Checksums {
		c.Fatalf("after the upgrade: %+v", s)
	}
	return result
}

func TestUpgradeUnderLoad(t *testing.T) {
	withFormat1Cluster(t, 3, func(c *cluster) {
		p := c.serve(0)
		stop := c.load(p)
		time.Sleep(time.Second)
		c.must(p.CheckUpgrade(ctx))
		c.expectFormat(1, c.hosts...)
		if p.Status().Checksums {
			c.Error("a pool of format 1 claims checksums")
		}
		c.hosts[0].setHook(func(op simdisk.Op, _, _ int64) error {
			if op == simdisk.OpRead {
				time.Sleep(5 * time.Millisecond) // so that writes fall between all steps
			}
			return nil
		})
		c.upgrade(p)
		c.hosts[0].hook.Store(nil)
		model := stop()
		p = c.restartAll(p)
		c.expect(p, model, 0)
		c.expectNoBadBlocks(p)
		for off := int64(0); off < poolSize; off += chunk {
			c.expectChecked(p, model, off)
		}
		c.upgrade(p) // once more does no harm
	})
}

func TestUpgradeFollowsTheMajority(t *testing.T) {
	withFormat1Cluster(t, 3, func(c *cluster) {
		p, model := c.serveFull(poolSize)
		c.hosts[0].rot(chunk)
		c.upgrade(p, rmr.Difference{Offset: chunk, Length: block, Members: []int{1}, Majority: true, Repaired: true})
		c.expectStored(model, 0, c.hosts...)
		c.expectChecked(p, model, chunk)
	})
}

func TestUpgradeSumsNothingWithoutAMajority(t *testing.T) {
	withFormat1Cluster(t, 2, func(c *cluster) {
		p, model := c.serveFull(poolSize)
		c.hosts[0].rot(chunk)
		c.hosts[0].rot(poolSize - block)
		ties := []rmr.Difference{
			{Offset: chunk, Length: block, Members: []int{1, 2}},
			{Offset: poolSize - block, Length: block, Members: []int{1, 2}},
		}
		if result := c.upgrade(p, ties...); result.Unrepaired != 2*block {
			c.Errorf("%+v", result)
		}
		p = c.restartAll(p)
		c.scrub(p, rmr.ScrubConfig{Repair: true}, ties...)
		c.expectChecked(p, model, chunk-block)
		c.expectChecked(p, model, chunk+block)

		// A checksum would object to this.
		c.hosts[0].medium.Poke(model, dataOffset)
		c.scrub(p, rmr.ScrubConfig{})
	})
}

func TestWhatAnUpgradedPoolGrowsByIsChecked(t *testing.T) {
	withFormat1Cluster(t, 2, func(c *cluster) {
		p, _ := c.serveFull(poolSize)
		c.upgrade(p)
		c.must(p.Grow(ctx, 3*poolSize))
		p = c.restartAll(p)
		zeros := make([]byte, 3*poolSize)
		c.expectNoBadBlocks(p)
		for off := int64(poolSize); off < 3*poolSize; off += mib {
			c.expectChecked(p, zeros, off)
		}
	})
}

func TestUpgradeOfAMixedPool(t *testing.T) {
	withFormat1Cluster(t, 1, func(c *cluster) {
		p, model := c.serveFull(poolSize)
		modern := c.addHost(simdisk.Options{})
		modern.start()
		_, err := p.AddMember(ctx, modern.paths())
		c.must(err)
		c.await(p, rmr.Healthy)
		if s := polled(p); s.Checksums || s.Members[0].Checksums || !s.Members[1].Checksums {
			c.Errorf("%+v", s)
		}
		modern.rot(block)
		c.upgrade(p, rmr.Difference{Offset: block, Length: block, Members: []int{2}, Majority: true, Repaired: true})
		c.expectStored(model, 0, c.hosts...)
		c.expectChecked(p, model, block)
	})
}

func (c *cluster) expectUpgradeRefused(p *rmr.Pool, words ...string) {
	c.Helper()
	_, err := p.Upgrade(ctx, nil)
	for _, w := range words {
		c.refused(err, w)
		c.refused(p.CheckUpgrade(ctx), w)
	}
	c.expectFormat(1, c.hosts...)
}

func TestUpgradeNamesEachDeviceThatIsTooSmall(t *testing.T) {
	withFormat1Cluster(t, 3, func(c *cluster) {
		c.create(0)
		for _, h := range c.hosts[1:] {
			h.stop()
			size, err := h.medium.Open(nil).Size()
			c.must(err)
			h.deviceSize = size
			h.start()
		}
		c.expectUpgradeRefused(c.openHealthy(), "member 2 (mem://n2:1): its device has", "member 3 (mem://n3:1): its device has")
	})
}

// startAsTooOld starts a host behind a relay, which refuses an upgrade as release 1 does.
func (h *host) startAsTooOld() {
	c := h.c
	behind := c.addHost(simdisk.Options{})
	behind.medium = h.medium
	behind.noChecksums = true
	behind.start()
	endpoint := rtrs.NewEndpoint(rtrs.Config{Mem: c.net.Host(h.name)})
	c.cleanups = append(c.cleanups, endpoint.Close)
	session, err := endpoint.Dial(rtrs.SessionConfig{Paths: behind.paths(), MaxData: wire.MaxData})
	c.must(err)
	_, err = endpoint.Serve(rtrs.ServerConfig{Listen: h.paths(), Handler: func(r *rtrs.Incoming, b *sched.Batch) {
		var header wire.Header
		if err := header.Parse(r.Header); err != nil || header.Op == wire.OpUpgrade {
			r.Reply(wire.Reply{}.Append(nil, wire.Refuse(wire.Unsupported, "unknown operation")), 0, b)
			return
		}
		session.Submit(&rtrs.Request{
			Header: r.Header, Data: bytes.Clone(r.Data), Into: r.Buffer,
			Done: func(reply []byte, n int, _ error, b *sched.Batch) { r.Reply(reply, n, b) },
		}, b)
	}})
	c.must(err)
	time.Sleep(time.Second) // for the session to connect
}

func TestUpgradeNamesAMemberThatIsTooOld(t *testing.T) {
	withFormat1Cluster(t, 2, func(c *cluster) {
		c.create(0)
		members := c.members()
		c.hosts[1].stop()
		c.hosts[1].startAsTooOld()
		p := c.open(c.gateway(), rmr.PoolConfig{Members: members})
		c.await(p, rmr.Healthy)
		c.expectUpgradeRefused(p, "member 2 (mem://n2:1): its rmr-stord is too old")
	})
}

func TestUpgradeNeedsEveryMember(t *testing.T) {
	withFormat1Cluster(t, 3, func(c *cluster) {
		p := c.serve(0)
		c.hosts[1].stop()
		c.write(p, []byte("missed"), 0)
		c.expectUpgradeRefused(p, "without member 2")
	})
}

func TestUpgradeGoesOnWhereItStood(t *testing.T) {
	const size = 4 * poolSize
	withFormat1Cluster(t, 2, func(c *cluster) {
		p, model := c.serveFull(size)
		short, cancel := context.WithCancel(ctx)
		defer cancel()
		_, err := p.Upgrade(short, func(done, _ int64) {
			if done >= size/2 {
				cancel()
			}
		})
		if err == nil || polled(p).Checksums {
			c.Fatalf("it was not cut short: %v, %+v", err, p.Status())
		}
		var steps []int64
		_, err = p.Upgrade(ctx, func(done, _ int64) { steps = append(steps, done) })
		c.must(err)
		if steps[0] <= size/2 || steps[len(steps)-1] != size {
			c.Errorf("it went on with %v", steps)
		}
		for off := int64(0); off < size; off += mib {
			c.expectChecked(p, model, off)
		}
	})
}

func TestUpgradeSurvivesAPowerCutAtEachStep(t *testing.T) {
	for step, struck := int64(1), true; struck; step++ {
		withFormat1Cluster(t, 2, func(c *cluster) {
			g, p, model := c.serveRecent()
			idle()
			var changes atomic.Int64
			running, cut := context.WithCancel(ctx)
			defer cut()
			h := c.hosts[0]
			h.setHook(func(op simdisk.Op, _, _ int64) error {
				if op == simdisk.OpRead || op == simdisk.OpTry {
					return nil
				}
				if changes.Add(1) >= step {
					cut()
					time.Sleep(time.Second)
				}
				return nil
			})
			ended := make(chan error, 1)
			go func() {
				_, err := p.Upgrade(running, nil)
				ended <- err
				cut()
			}()
			<-running.Done()
			struck = changes.Load() >= step
			p = c.blackout(g, func() { h.hook.Store(nil) })
			if err := <-ended; (err != nil) != struck || step == 1 && !struck {
				c.Fatalf("step %d: the cut struck: %v, and the error is %v", step, struck, err)
			}
			c.expect(p, model, 0)
			c.upgrade(p)
			c.expectNoBadBlocks(p)
			c.expectChecked(p, model, 0)
			c.expectChecked(p, model, poolSize-block)
		})
	}
}

func TestUpgradeOfAThinPoolReadsAndWritesLittle(t *testing.T) {
	const size, far = 1 << 40, 700 << 30
	withFormat1Cluster(t, 2, func(c *cluster) {
		c.createSized(size)
		p := c.openHealthy()
		data := pattern(1, block)
		c.write(p, data, far)
		h := c.hosts[0]
		before := h.medium.Used()
		var read atomic.Int64
		h.setHook(func(op simdisk.Op, _, n int64) error {
			if op == simdisk.OpRead {
				read.Add(n)
			}
			return nil
		})
		c.upgrade(p)
		if grown := h.medium.Used() - before; read.Load() > 32*mib || grown > 64<<10 {
			c.Errorf("it has read %d bytes, and takes %d more", read.Load(), grown)
		}
		p = c.restartAll(p)
		c.expect(p, data, far)
		for _, off := range []int64{0, far, far + block, size - block} {
			for _, h := range c.hosts {
				h.rot(off)
			}
			c.expectEIO(p, off, block)
		}
	})
}
