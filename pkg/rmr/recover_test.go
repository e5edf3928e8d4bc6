package rmr_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/rmr-nbd/rmr/internal/sim/simdisk"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

func (c *cluster) planRecovery(p *rmr.Pool, from int, words ...string) rmr.RecoveryPlan {
	c.Helper()
	plan, err := p.RecoveryPlan(ctx, from)
	c.must(err)
	for _, want := range words {
		if !strings.Contains(plan.Text, want) {
			c.Errorf("the plan does not say %q:\n%s", want, plan.Text)
		}
	}
	return plan
}

// leaveOnlyASyncingMember returns what member 3 holds. It lacks a write to chunks 4 and 5.
func (c *cluster) leaveOnlyASyncingMember(p *rmr.Pool) []byte {
	old := pattern(1, poolSize)
	c.write(p, old, 0)
	c.must(p.PauseSync(ctx, true))
	time.Sleep(time.Minute) // until nothing is in doubt
	c.hosts[2].kill()
	c.write(p, pattern(2, 2*chunk), 4*chunk)
	c.must(p.Flush())
	c.hosts[2].start()
	time.Sleep(5 * time.Second)
	c.hosts[0].kill()
	c.hosts[1].kill()
	c.await(p, rmr.Waiting)
	return old
}

func TestRecoveryFromASyncingMember(t *testing.T) {
	for _, underClient := range []bool{false, true} {
		withCluster(t, 3, func(c *cluster) {
			p := c.serve(0)
			held := c.leaveOnlyASyncingMember(p)
			if !underClient {
				c.must(p.Close())
				p = c.open(c.gateway(), rmr.PoolConfig{})
			}
			plan := c.planRecovery(p, 3, "NOT complete", "262144 bytes at offset 524288", "only members 1, 2 took", "Wipe each such store")
			if !slices.Equal(plan.Stale, []rmr.Range{{Offset: 4 * chunk, Length: 2 * chunk}}) || !plan.Unknown {
				c.Errorf("%+v", plan)
			}
			c.must(p.Recover(ctx, 3))
			if underClient {
				if _, err := p.ReadAt(make([]byte, 1), 0); !errors.Is(err, rmr.ErrDataLost) {
					c.Fatalf("the client that has lost a write got %v", err)
				}
				c.must(p.Close())
				p = c.open(c.gateway(), rmr.PoolConfig{})
			}
			c.expect(p, held, 0)
			c.must(p.PauseSync(ctx, false))
			c.hosts[0].start()
			c.hosts[1].start()
			c.await(p, rmr.Healthy)
			c.expectStored(held, 0, c.hosts...)
		})
	}
}

func TestRecoveryFromANewMember(t *testing.T) {
	withCluster(t, 2, func(c *cluster) {
		p, added := c.serve(0), c.addHost(simdisk.Options{})
		added.start()
		c.write(p, pattern(1, poolSize), 0)
		c.must(p.PauseSync(ctx, true))
		_, err := p.AddMember(ctx, added.paths())
		c.must(err)
		time.Sleep(5 * time.Second)
		c.write(p, pattern(2, chunk), 0)
		c.must(p.Close())
		c.hosts[0].kill()
		c.hosts[1].kill()

		p = c.open(c.gateway(), rmr.PoolConfig{})
		c.planRecovery(p, 3, "NOT complete", "may be old")
		c.must(p.Recover(ctx, 3))
		c.expect(p, append(pattern(2, chunk), make([]byte, poolSize-chunk)...), 0)
	})
}

// leaveOnlyAnOldImage writes "old" and then "new", kills all hosts, and starts one from an image that has "old".
func (c *cluster) leaveOnlyAnOldImage(p *rmr.Pool, h *host) {
	c.write(p, []byte("old"), 0)
	c.must(p.Flush())
	image := h.medium.Snapshot()
	time.Sleep(time.Minute)
	c.write(p, []byte("new"), 0)
	c.must(p.Flush())
	time.Sleep(time.Minute)
	for _, h := range c.hosts {
		h.kill()
	}
	h.medium.Restore(image)
	h.start()
	c.await(p, rmr.Waiting)
}

func TestRecoveryFromAnOldImage(t *testing.T) {
	withCluster(t, 3, func(c *cluster) {
		p, h := c.serve(0), c.hosts[2]
		c.leaveOnlyAnOldImage(p, h)
		c.planRecovery(p, 3, "old image")
		c.must(p.Recover(ctx, 3))
		c.must(p.Close())
		c.expect(c.open(c.gateway(), rmr.PoolConfig{}), []byte("old"), 0)
	})
}

func TestOneInterruptedCallerDoesNotCallARecoveryOff(t *testing.T) {
	withCluster(t, 3, func(c *cluster) {
		c.must(c.serve(0).Close())
		c.hosts[0].kill()
		c.hosts[1].kill()
		p := c.open(c.gateway(), rmr.PoolConfig{})
		c.hosts[2].setHook(func(op simdisk.Op, _, _ int64) error {
			if op == simdisk.OpWriteDurable {
				time.Sleep(time.Second / 2)
				c.hosts[2].hook.Store(nil)
				return syscall.EIO // so that it takes a second attempt
			}
			return nil
		})
		short, cancel := context.WithTimeout(ctx, 900*time.Millisecond)
		defer cancel()
		interrupted := make(chan error)
		go func() { interrupted <- p.Recover(short, 3) }()
		c.must(p.Recover(ctx, 3))
		if err := <-interrupted; !errors.Is(err, context.DeadlineExceeded) {
			c.Errorf("the interrupted caller got %v", err)
		}
		c.write(p, []byte("x"), 0)
	})
}

func TestAMemberThatReturnsMakesARecoveryNeedless(t *testing.T) {
	for delay := time.Duration(0); delay < time.Second; delay += 130 * time.Millisecond {
		withCluster(t, 2, func(c *cluster) {
			p := c.serve(0)
			c.must(p.DisableMember(ctx, 2))
			c.write(p, []byte("new"), 0)
			c.must(p.Flush())
			c.hosts[0].kill()
			c.await(p, rmr.Waiting)
			c.planRecovery(p, 2)
			time.Sleep(delay)
			c.hosts[0].start()
			if err := p.Recover(ctx, 2); !errors.Is(err, rmr.ErrRecoveryNeedless) {
				c.Fatalf("after %v: %v", delay, err)
			}
			c.expect(p, []byte("new"), 0)
		})
	}
}

func TestRecoveryFromMembersThatAnswerAndAlwaysFail(t *testing.T) {
	withCluster(t, 3, func(c *cluster) {
		p := c.serve(0)
		c.write(p, []byte("kept"), 0)
		c.must(p.Close())
		for _, h := range c.hosts[:2] {
			h.setHook(func(simdisk.Op, int64, int64) error { return syscall.EIO })
		}
		p = c.open(c.gateway(), rmr.PoolConfig{})
		time.Sleep(10 * time.Second)
		for i, m := range p.Status().Members {
			if failing := i < 2; (m.State == rmr.MemberFailed) != failing || (m.Reason != "") != failing {
				c.Errorf("%+v", m)
			}
		}
		c.planRecovery(p, 3, "only members 1, 2 took is lost")
		c.must(p.Recover(ctx, 3))
		c.expect(p, []byte("kept"), 0)
	})
}

func TestWhenTheTwoSidesOfARecoveryMeet(t *testing.T) {
	withCluster(t, 3, func(c *cluster) {
		c.must(c.serve(0).Close())
		lost, survivor := c.hosts[:2], c.hosts[2]
		lost[0].stop()
		lost[1].stop()
		p := c.open(c.gateway(), rmr.PoolConfig{})
		c.must(p.Recover(ctx, 3))
		c.write(p, []byte("kept"), 0)
		c.must(p.Close())
		survivor.stop()

		lost[0].start()
		lost[1].start()
		p = c.open(c.gateway(), rmr.PoolConfig{})
		c.write(p, []byte("gone"), 0)
		survivor.start()
		if s := c.await(p, rmr.Fenced); !strings.Contains(s.Reason, "without members 1, 2; the writes that reached no other member are discarded") {
			c.Errorf("%+v", s)
		}
		_ = p.Close() // it has ended

		s := c.await(c.open(c.gateway(), rmr.PoolConfig{}), rmr.Healthy)
		if len(s.Warnings) != 2 || !strings.Contains(s.Warnings[1], "member 2 was left out of a recovery") || !strings.Contains(s.Warnings[1], "from g4") {
			c.Errorf("%q", s.Warnings)
		}
		c.expectStored([]byte("kept"), 0, c.hosts...)
	})
}

func TestAReplacedStoreIsToldAndNamedBeforeItIsOverwritten(t *testing.T) {
	withCluster(t, 3, func(c *cluster) {
		p, old, spare := c.serve(0), c.hosts[2], c.addHost(simdisk.Options{})
		spare.start()
		old.stop()
		c.must(p.ReplaceMember(ctx, 3, spare.paths()))
		c.await(p, rmr.Healthy)
		time.Sleep(time.Minute)
		old.start()
		if time.Sleep(5 * time.Second); old.node.Status()[0].State != "replaced" {
			c.Errorf("%+v", old.node.Status())
		}
		if what, err := p.WouldOverwrite(ctx, old.paths()); err != nil || !strings.Contains(what, "when it was member 3") {
			c.Errorf("%q, %v", what, err)
		}
		if what, err := p.WouldOverwrite(ctx, spare.paths()); err != nil || what != "" {
			c.Errorf("at a member: %q, %v", what, err)
		}
	})
}

func TestAMemberThatFailedAndHasBeenAwayWinsOverARecovery(t *testing.T) {
	withCluster(t, 2, func(c *cluster) {
		p, newer := c.serve(0), c.hosts[1]
		c.must(p.DisableMember(ctx, 1))
		c.write(p, []byte("new"), 0)
		c.must(p.Flush())
		newer.stick()
		c.submit(p, rmr.Request{Op: rmr.OpWrite, Offset: chunk, Data: []byte("x"), FUA: true})
		c.await(p, rmr.Waiting)
		newer.hook.Store(nil)
		newer.kill()
		c.planRecovery(p, 1)

		// The first attempt fails, and member 2 is back for the second.
		c.hosts[0].setHook(func(op simdisk.Op, _, _ int64) error {
			if op != simdisk.OpWriteDurable {
				return nil
			}
			c.hosts[0].hook.Store(nil)
			newer.start()
			time.Sleep(3 * time.Second)
			return syscall.EIO
		})
		if err := p.Recover(ctx, 1); !errors.Is(err, rmr.ErrRecoveryNeedless) {
			c.Fatal(err)
		}
		c.expect(p, []byte("new"), 0)
	})
}

// atDurableWrite has the host's nth durable write from now end with the result of fault.
func (h *host) atDurableWrite(n int32, fault func() error) {
	var seen atomic.Int32
	h.setHook(func(op simdisk.Op, _, _ int64) error {
		if op != simdisk.OpWriteDurable {
			return nil
		}
		count := seen.Add(1)
		if count != n {
			return nil
		}
		return fault()
	})
}

// expectOrLoss accepts the data, or the error that says that it is gone.
func (c *cluster) expectOrLoss(p *rmr.Pool, want []byte, step int32) {
	c.Helper()
	got := make([]byte, len(want))
	_, err := p.ReadAt(got, 0)
	if !errors.Is(err, rmr.ErrDataLost) && (err != nil || !slices.Equal(got, want)) {
		c.Errorf("after a fault at step %d the client has not read its last write, and the error is %v", step, err)
	}
	_ = p.Close() // it may have ended
}

func TestARecoveryFromAnOldImageFailsTheClientAlsoAtTheSecondAttempt(t *testing.T) {
	for step := int32(1); step <= 12; step++ {
		withCluster(t, 2, func(c *cluster) {
			p, h := c.serve(0), c.hosts[1]
			c.leaveOnlyAnOldImage(p, h)
			c.planRecovery(p, 2, "old image")
			h.atDurableWrite(step, func() error { return syscall.EIO })
			c.must(p.Recover(ctx, 2))
			c.expectOrLoss(p, []byte("new"), step)
		})
	}
}

func TestALostCacheIsRememberedThroughAnAssemblyThatFails(t *testing.T) {
	for step := int32(1); step <= 8; step++ {
		withCluster(t, 2, func(c *cluster) {
			p, rebooted, source := c.serve(2), c.hosts[0], c.hosts[1]
			c.write(p, pattern(1, chunk), 0)
			c.must(p.Flush())
			c.write(p, pattern(2, chunk), 0)
			rebooted.powerCut()
			c.await(p, rmr.Waiting)
			source.atDurableWrite(step, func() error {
				time.Sleep(3 * time.Second)
				return nil
			})
			rebooted.start()
			time.Sleep(2 * time.Second)
			source.kill()
			c.await(p, rmr.Waiting)
			c.must(p.Recover(ctx, 1))
			c.expectOrLoss(p, pattern(2, chunk), step)
		})
	}
}
