package rmr_test

import (
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/rmr-nbd/rmr/internal/sim/simdisk"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

// The clock is fake, so these are bounds on the protocol's waits, not on speed.
func TestHowLongAFailedMemberHoldsAWriteUp(t *testing.T) {
	for name, tc := range map[string]struct {
		fail  func(h *host)
		limit time.Duration
	}{
		"killed":     {(*host).kill, 10 * time.Millisecond},
		"silent":     {func(h *host) { h.mem.Kill(true) }, 5 * time.Second},
		"stuck disk": {(*host).stick, 5 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			withCluster(t, 3, func(c *cluster) {
				p := c.serve(0)
				tc.fail(c.hosts[1])
				for i := range 100 { // it must not come back, and cost the time-out again
					start, limit := time.Now(), 10*time.Millisecond
					if c.write(p, pattern(1, 4096), 0); i == 0 {
						limit = tc.limit
					}
					if took := time.Since(start); took > limit {
						c.Fatalf("write %d took %v", i, took)
					}
					time.Sleep(time.Second)
				}
				if s := p.Status(); s.State != rmr.Degraded || s.Members[1].Reason == "" || s.Members[1].DirtyBytes != chunk || s.Members[0].SafeToStop {
					c.Errorf("%+v", s)
				}
			})
		})
	}
}

func TestAFlushThatMakesProgressGetsLonger(t *testing.T) {
	withCluster(t, 3, func(c *cluster) {
		p, slow := c.serve(0), c.hosts[0]
		c.write(p, pattern(1, 4096), 0)
		slow.flushSlowly()
		before, start := p.Status().View, time.Now()
		if c.must(p.Flush()); p.Status().View != before || time.Since(start) < 30*time.Second {
			c.Errorf("after %v: %+v", time.Since(start), p.Status())
		}
	})
}

// Requests and polls queue up behind each other, as they do on a slow link.
func TestAMemberThatWorksThroughABacklogStays(t *testing.T) {
	withCluster(t, 3, func(c *cluster) {
		const writes, each = 100, 200 * time.Millisecond
		p := c.serve(0)
		c.write(p, pattern(1, writes*block), 0)
		before, start := p.Status().View, time.Now()
		// A write that finds its checksums being saved does not try the cache. It must take its turn all the same.
		var turns atomic.Int64
		c.hosts[0].setHook(func(op simdisk.Op, off, _ int64) error {
			if (op == simdisk.OpTry || op == simdisk.OpWrite) && inData(off) {
				time.Sleep(time.Until(start.Add(time.Duration(turns.Add(1)) * each)))
			}
			return nil
		})
		var wg sync.WaitGroup
		for i := range int64(writes) {
			wg.Go(func() {
				if _, err := p.WriteAt(pattern(2, block), i*block); err != nil {
					c.Error(err)
				}
			})
		}
		if wg.Wait(); p.Status().View != before || time.Since(start) < writes*each {
			c.Errorf("after %v: %+v", time.Since(start), p.Status())
		}
	})
}

// A second try might succeed, and hide that the disk has lost its cache.
func TestOneFailedWriteInTheQueueDropsTheMember(t *testing.T) {
	withCluster(t, 3, func(c *cluster) {
		p, h := c.serve(0), c.hosts[0]
		c.write(p, pattern(1, 4096), 0)
		h.queues.Store(true)
		h.setHook(func(op simdisk.Op, _, _ int64) error {
			if op == simdisk.OpWrite {
				h.hook.Store(nil)
			}
			return syscall.EIO
		})
		if c.write(p, pattern(2, 4096), 0); p.Status().Members[0].State != rmr.MemberFailed {
			c.Errorf("%+v", p.Status())
		}
		c.await(p, rmr.Healthy)
		c.expectStored(pattern(2, 4096), 0, c.hosts...)
	})
}

func TestMembersFailInTurnUnderLoad(t *testing.T) {
	withCluster(t, 3, func(c *cluster) {
		p := c.serve(0)
		stop := c.load(p)
		for _, fail := range []func(*host){(*host).kill, (*host).stop, (*host).powerCut} {
			for _, h := range c.hosts {
				time.Sleep(100 * time.Millisecond)
				fail(h)
				time.Sleep(200 * time.Millisecond)
				h.start()
				c.await(p, rmr.Healthy)
			}
		}
		c.expectStored(stop(), 0, c.hosts...)
	})
}

func TestWaitingNamesTheMembersAndCanBeBounded(t *testing.T) {
	withCluster(t, 3, func(c *cluster) {
		c.create(0)
		p := c.open(c.gateway(), rmr.PoolConfig{WaitTimeout: 10 * time.Second})
		c.await(p, rmr.Healthy)
		c.hosts[0].kill()
		c.hosts[2].kill()
		start := time.Now()
		if _, err := p.WriteAt([]byte("x"), 0); !errors.Is(err, rmr.ErrUnavailable) || time.Since(start) < 10*time.Second {
			c.Fatalf("after %v: %v", time.Since(start), err)
		}
		if s := p.Status(); s.State != rmr.Waiting || !slices.Equal(s.Needed, []int{1, 3}) || !strings.Contains(s.Reason, "member 3 (mem://n3:1)") {
			c.Fatalf("%+v", s)
		}
		c.hosts[2].start()
		c.await(p, rmr.Degraded)
		c.write(p, []byte("y"), 0)
	})
}

func TestLosingUnflushedWritesIsLoud(t *testing.T) {
	for _, flushed := range []bool{false, true} {
		withCluster(t, 2, func(c *cluster) {
			p, data := c.serve(0), pattern(1, chunk)
			if c.write(p, data, 0); flushed {
				c.must(p.Flush())
			}
			for _, h := range c.hosts {
				h.powerCut()
			}
			for _, h := range c.hosts {
				h.start()
			}
			if flushed {
				c.expect(p, data, 0)
			} else if _, err := p.ReadAt(data, 0); !errors.Is(err, rmr.ErrDataLost) || p.Status().State != rmr.Failed {
				c.Errorf("%v, %s", err, p.Status().State)
			}
		})
	}
}

func TestOneWriter(t *testing.T) {
	withCluster(t, 3, func(c *cluster) {
		first := c.serve(0)
		view := first.Status().View
		if err := c.open(c.gateway(), rmr.PoolConfig{}).Wait(ctx); !errors.Is(err, rmr.ErrHeld) || !strings.Contains(err.Error(), "g2") {
			c.Fatalf("a second gateway: %v", err)
		}
		if c.write(first, []byte("first"), 0); first.Status().View != view {
			c.Error("the holder was disturbed")
		}
		g := c.gateway()
		second := c.open(g, rmr.PoolConfig{Takeover: true})
		c.must(second.Wait(ctx))
		if _, err := first.WriteAt([]byte("late!"), 0); !errors.Is(err, rmr.ErrFenced) || first.Status().State != rmr.Fenced {
			c.Fatalf("the first gateway: %v", err)
		}
		g.mem.Kill(true)
		if err := c.open(c.gateway(), rmr.PoolConfig{Resumed: true}).Wait(ctx); !errors.Is(err, rmr.ErrFenced) {
			c.Fatalf("resuming a client after another host has served: %v", err)
		}
		c.expect(c.open(c.gateway(), rmr.PoolConfig{}), []byte("first"), 0)
	})
}

func TestRecoveryAndTheReturnOfTheLostMember(t *testing.T) {
	withCluster(t, 2, func(c *cluster) {
		p, stale, lost := c.serve(0), c.hosts[0], c.hosts[1]
		_, err := p.PlanRecovery(ctx, 1)
		c.refused(err, "needs no recovery")
		c.write(p, []byte("old"), 0)
		stale.stop()
		c.write(p, []byte("new"), 0)
		c.must(p.Close())
		lost.stop()
		stale.start()

		p = c.open(c.gateway(), rmr.PoolConfig{})
		c.refused(p.Recover(ctx, 2), "cannot recover from member 2")
		if text, err := p.PlanRecovery(ctx, 1); err != nil || !strings.Contains(text, "only member 2 took is lost") {
			c.Fatalf("%q, %v", text, err)
		}
		c.must(p.Recover(ctx, 1))
		c.must(p.Close())
		lost.start()
		c.await(c.open(c.gateway(), rmr.PoolConfig{}), rmr.Healthy)
		c.expectStored([]byte("old"), 0, c.hosts...)
	})
}

func TestChangesAreHeardInOrder(t *testing.T) {
	withCluster(t, 2, func(c *cluster) {
		c.create(0)
		var mu sync.Mutex
		var heard []string
		p := c.open(c.gateway(), rmr.PoolConfig{OnChange: func(s rmr.Status) {
			mu.Lock()
			defer mu.Unlock()
			heard = append(heard, string(s.State)+"/"+string(s.Members[1].State))
		}})
		c.await(p, rmr.Healthy)
		c.hosts[1].stop()
		c.write(p, []byte("x"), 0)
		c.hosts[1].start()
		c.await(p, rmr.Healthy)
		c.must(p.Close())
		if want := []string{"healthy/normal", "degraded/reconnecting", "degraded/syncing", "healthy/normal"}; !slices.Equal(heard, want) {
			c.Errorf("heard %v", heard)
		}
	})
}

func TestAJoinDoesNotWaitForASlowFlush(t *testing.T) {
	withCluster(t, 3, func(c *cluster) {
		p, slow, away := c.serve(0), c.hosts[0], c.hosts[2]
		c.write(p, []byte("x"), 0)
		slow.flushSlowly()
		flushed := make(chan error)
		go func() { flushed <- p.Flush() }()
		time.Sleep(time.Second)
		away.kill()
		away.start()
		start := time.Now()
		if c.write(p, []byte("y"), 0); c.await(p, rmr.Healthy).Copies != 3 || time.Since(start) > 10*time.Second {
			c.Errorf("it took %v", time.Since(start))
		}
		c.must(<-flushed)
	})
}

func TestAnotherPoolOfTheSameNameIsNoMember(t *testing.T) {
	withCluster(t, 3, func(c *cluster) {
		c.must(c.serve(0).Close())
		h := c.hosts[1]
		h.stop()
		h.medium = simdisk.New(simdisk.Options{})
		h.start()
		c.must(c.gateway().Create(ctx, rmr.CreateConfig{Name: "vol", Size: poolSize, Members: c.members(h)}))
		for _, named := range [][]*host{c.hosts, c.hosts[:1]} {
			p := c.open(c.gateway(), rmr.PoolConfig{Members: c.members(named...)})
			c.write(p, []byte("ours"), 0)
			if m := c.await(p, rmr.Degraded).Members[1]; m.State != rmr.MemberFailed || !strings.Contains(m.Reason, "another pool") {
				c.Errorf("%+v", m)
			}
			c.must(p.Close())
		}
		c.expectStored(make([]byte, 4), 0, h)
	})
}

func TestAFlappingMemberBacksOff(t *testing.T) {
	withCluster(t, 3, func(c *cluster) {
		p, h := c.serve(0), c.hosts[1]
		var last time.Duration
		for round := range 4 {
			h.stick()
			c.write(p, []byte("x"), 0)
			h.hook.Store(nil)
			dropped := time.Now()
			c.await(p, rmr.Healthy)
			away := time.Since(dropped)
			if away < 5*time.Second || away < last*3/2 {
				c.Fatalf("round %d: it was back after %v, and the time before after %v", round, away, last)
			}
			last = away
		}
	})
}

// Whoever restarts the members in turn goes on as soon as the pool is healthy.
func TestRestartedMemberIsNotNormalBeforeItHasJoined(t *testing.T) {
	withCluster(t, 3, func(c *cluster) {
		p, h := c.serve(0), c.hosts[0]
		for round := range 10 {
			time.Sleep(time.Duration(round) * 70 * time.Millisecond) // to another point between two polls
			before := p.Status().View
			h.stop()
			h.start()
			time.Sleep(time.Millisecond)
			if s := c.await(p, rmr.Healthy); s.View == before {
				c.Fatalf("round %d: healthy in view %s, from before the restart", round, s.View)
			}
		}
	})
}

// A failed flush can leave data in the cache that the disk will never get.
func TestARestartedMemberShowsOnlyWhatItsDiskHolds(t *testing.T) {
	withCluster(t, 1, func(c *cluster) {
		p, h := c.serve(0), c.hosts[0]
		c.write(p, pattern(1, chunk), 0)
		h.setHook(func(simdisk.Op, int64, int64) error { return syscall.EIO })
		go func() { _ = p.Flush() }()
		time.Sleep(10 * time.Millisecond)
		h.kill()
		_ = p.Close() // it has unflushed writes
		h.hook.Store(nil)
		h.start()

		p = c.open(c.gateway(), rmr.PoolConfig{})
		shown := make([]byte, chunk)
		_, err := p.ReadAt(shown, 0)
		c.must(errors.Join(err, p.Flush()))
		h.powerCut()
		h.start()
		c.expect(p, shown, 0)
	})
}

// Writes may be waiting for that view.
func TestAViewWaitsNoLongerThanTheTimeout(t *testing.T) {
	withCluster(t, 3, func(c *cluster) {
		p, h, start := c.serve(0), c.hosts[1], time.Now()
		h.stick()
		time.AfterFunc(3500*time.Millisecond, func() { h.mem.Kill(true) }) // so that it cannot say whether it makes progress
		c.must(p.PauseSync(ctx, true))
		if took := time.Since(start); took > 5100*time.Millisecond {
			c.Errorf("it took %v", took)
		}
	})
}
