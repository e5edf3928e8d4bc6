package rmr_test

import (
	"errors"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/rmr-nbd/rmr/internal/sim/simdisk"
	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

func (h *host) fill() { h.medium.SetLimit(h.medium.Used()) }

func (c *cluster) submit(p *rmr.Pool, r rmr.Request) <-chan error {
	done := make(chan error, 1)
	r.Done = func(err error, _ *sched.Batch) { done <- err }
	p.Submit(&r, nil)
	return done
}

func (c *cluster) expectNoSpace(p *rmr.Pool, r rmr.Request) {
	c.Helper()
	view, start := p.Status().View, time.Now()
	if err := <-c.submit(p, r); !errors.Is(err, syscall.ENOSPC) || p.Status().View != view || time.Since(start) > 10*time.Millisecond {
		c.Fatalf("after %v, from view %s: %v, %+v", time.Since(start), view, err, p.Status())
	}
}

func TestAWriteThatTooFewHaveSpaceForCostsOnlyItself(t *testing.T) {
	withCluster(t, 3, func(c *cluster) {
		p, model := c.serve(0), make([]byte, poolSize)
		copy(model, pattern(1, chunk/2))
		c.write(p, model[:chunk/2], 0)
		c.hosts[1].fill()
		c.hosts[2].fill()
		for i := range int64(8) {
			c.expectNoSpace(p, rmr.Request{Op: rmr.OpWrite, Offset: i * 4096, Data: pattern(2, chunk/2+4096), FUA: i%2 == 0})
			c.expectStored(model, 0, c.hosts...)
		}
		c.expectNoSpace(p, rmr.Request{Op: rmr.OpZero, Length: chunk, NoHole: true})
		c.expectStored(model, 0, c.hosts...)
		c.write(p, []byte("an overwrite"), 0)

		c.hosts[1].medium.SetLimit(0)
		c.hosts[2].medium.SetLimit(0)
		c.write(p, pattern(3, chunk), chunk)
		c.expectStored(pattern(3, chunk), chunk, c.hosts...)
	})
}

func TestAFullSyncingMemberThatIsNeededDoesNotStopThePoolAtEachWrite(t *testing.T) {
	withCluster(t, 3, func(c *cluster) {
		p, full := c.serve(0), c.hosts[1]
		full.fill()
		c.write(p, pattern(1, chunk), 0)
		c.hosts[2].kill()
		time.Sleep(30 * time.Second)
		c.await(p, rmr.Degraded)
		for i := range int64(8) {
			c.expectNoSpace(p, rmr.Request{Op: rmr.OpWrite, Offset: (1 + i) * chunk, Data: pattern(2, 4096)})
			c.expect(p, pattern(1, chunk), 0)
		}
		full.medium.SetLimit(0)
		c.write(p, pattern(2, 4096), chunk)
		c.expectStored(pattern(2, 4096), chunk, c.hosts[:2]...)
	})
}

func TestTrimAndFastZeroNeedEveryMemberToPunch(t *testing.T) {
	withCluster(t, 3, func(c *cluster) {
		p, data := c.serve(0), pattern(1, chunk)
		c.write(p, slices.Concat(data, data, data), 0)
		c.must(<-c.submit(p, rmr.Request{Op: rmr.OpTrim, Offset: chunk, Length: chunk}))
		c.must(<-c.submit(p, rmr.Request{Op: rmr.OpZero, Offset: 2 * chunk, Length: chunk, Fast: true}))
		c.expectStored(make([]byte, 2*chunk), chunk, c.hosts...)

		c.hosts[1].cannotPunch.Store(true)
		time.Sleep(time.Second)
		c.must(<-c.submit(p, rmr.Request{Op: rmr.OpTrim, Length: poolSize}))
		if err := <-c.submit(p, rmr.Request{Op: rmr.OpZero, Length: poolSize, Fast: true}); !errors.Is(err, errors.ErrUnsupported) {
			c.Errorf("a fast zero: %v", err)
		}
		if err := <-c.submit(p, rmr.Request{Op: rmr.OpTrim, Offset: 1, Length: poolSize}); !errors.Is(err, rmr.ErrRange) {
			c.Errorf("a trim beyond the end: %v", err)
		}
		c.expectStored(data, 0, c.hosts...)
		c.must(p.Zero(0, chunk))
		c.expectStored(make([]byte, chunk), 0, c.hosts...)
	})
}

func TestRequestsPassALongZeroingUnlessTheyOverlapIt(t *testing.T) {
	const size, zeroed = 4 << 30, 2 << 30
	withCluster(t, 2, func(c *cluster) {
		c.must(c.gateway().Create(ctx, rmr.CreateConfig{Name: "vol", Size: size, Members: c.members()}))
		p := c.openHealthy()
		c.hosts[0].setHook(func(op simdisk.Op, _, _ int64) error {
			if op == simdisk.OpZero {
				time.Sleep(time.Second)
			}
			return nil
		})
		start := time.Now()
		trimmed := c.submit(p, rmr.Request{Op: rmr.OpTrim, Length: zeroed})
		c.write(p, []byte("beside"), zeroed)
		c.expect(p, []byte("beside"), zeroed)
		if c.must(p.Flush()); time.Since(start) > 100*time.Millisecond {
			c.Errorf("they took %v", time.Since(start))
		}
		c.write(p, []byte("after"), zeroed-5)
		if c.must(<-trimmed); time.Since(start) < 10*time.Second {
			c.Errorf("the trim took only %v", time.Since(start))
		}
		c.expectStored([]byte("afterbeside"), zeroed-5, c.hosts...)
	})
}

func TestASmallZeroingIsNotStarvedByTrims(t *testing.T) {
	withCluster(t, 1, func(c *cluster) {
		const size, trim = 4 << 30, 16 << 20
		c.must(c.gateway().Create(ctx, rmr.CreateConfig{Name: "vol", Size: size, Members: c.members()}))
		p := c.openHealthy()
		c.hosts[0].setHook(func(op simdisk.Op, _, _ int64) error {
			if op == simdisk.OpZero {
				time.Sleep(25 * time.Millisecond)
			}
			return nil
		})
		var zeroed <-chan error
		for i := range int64(100) {
			c.submit(p, rmr.Request{Op: rmr.OpTrim, Offset: (1 + i) * trim, Length: trim})
			if time.Sleep(10 * time.Millisecond); i == 5 {
				zeroed = c.submit(p, rmr.Request{Op: rmr.OpZero, Length: 4096, NoHole: true})
			}
		}
		if len(zeroed) == 0 {
			c.Error("it is still waiting")
		}
	})
}

func TestZeroingABadBlockOnAFullDiskCostsOnlyThatRequest(t *testing.T) {
	withCluster(t, 1, func(c *cluster) {
		p := c.serve(0)
		c.spoilEverywhere(0)          // which was never written, so that its page of the table has no space
		c.hosts[0].medium.SetLimit(1) // others take what the zeroing frees
		if _, err := p.ReadAt(make([]byte, 4096), 0); !errors.Is(err, syscall.EIO) {
			c.Fatalf("the bad block reads with %v", err)
		}
		if err := p.Zero(0, 4096); !errors.Is(err, syscall.ENOSPC) {
			c.Fatalf("the zeroing ends with %v", err)
		}
		c.expect(p, make([]byte, chunk), 4096)
	})
}
