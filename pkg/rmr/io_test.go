package rmr_test

import (
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/rmr-nbd/rmr/internal/sim/simdisk"
	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

func TestAnySizeAndAlignment(t *testing.T) {
	withCluster(t, 3, func(c *cluster) {
		p, model, rng := c.serve(0), make([]byte, poolSize), rand.New(rand.NewPCG(1, 1))
		for i := range uint64(40) {
			off := rng.IntN(poolSize)
			part := model[off : off+rng.IntN(min(poolSize-off, 1<<(4+i%17))+1)]
			if clear(part); i%4 == 0 {
				c.must(p.Zero(int64(off), int64(len(part))))
				continue
			}
			copy(part, pattern(i, len(part)))
			c.write(p, part, int64(off))
		}
		c.expect(p, model, 0)
		c.expectStored(model, 0, c.hosts...)
		for _, off := range []int64{-1, poolSize - 1, poolSize + 1, math.MaxInt64} {
			if _, err := p.WriteAt([]byte("xy"), off); !errors.Is(err, rmr.ErrRange) {
				c.Errorf("a write at %d: %v", off, err)
			}
		}
		c.expect(p, model[poolSize-1:], poolSize-1)
	})
}

func TestOverlappingWritesKeepTheirOrder(t *testing.T) {
	withCluster(t, 3, func(c *cluster) {
		p, done := c.serve(0), make(chan error, 200)
		for _, h := range c.hosts {
			h.setHook(func(op simdisk.Op, _, _ int64) error {
				if op == simdisk.OpTry {
					return syscall.EAGAIN
				}
				time.Sleep(rand.N(time.Millisecond))
				return nil
			})
		}
		model := make([]byte, 8192)
		for i := range cap(done) {
			data := pattern(uint64(i), 4096)
			copy(model[i*7%4096:], data)
			p.Submit(&rmr.Request{Op: rmr.OpWrite, Offset: int64(i * 7 % 4096), Data: data, Done: func(err error, _ *sched.Batch) { done <- err }}, nil)
		}
		for range cap(done) {
			c.must(<-done)
		}
		c.expectStored(model, 0, c.hosts...)
	})
}

func TestABlockedWriteHoldsUpOnlyWhatOverlapsIt(t *testing.T) {
	withCluster(t, 2, func(c *cluster) {
		p := c.serve(0)
		c.write(p, []byte("warm"), 0)
		stuck := make(chan struct{})
		c.hosts[0].setHook(func(op simdisk.Op, off, _ int64) error {
			if op == simdisk.OpTry {
				return syscall.EAGAIN
			}
			if op == simdisk.OpWrite && off == dataOffset {
				<-stuck
			}
			return nil
		})
		first := c.submit(p, rmr.Request{Op: rmr.OpWrite, Data: pattern(1, block)})
		blocked := c.submit(p, rmr.Request{Op: rmr.OpWrite, Data: pattern(2, 2*block)})
		behind := c.submit(p, rmr.Request{Op: rmr.OpWrite, Offset: block, Data: pattern(3, block)})
		c.write(p, pattern(4, block), 2*block)
		c.expect(p, pattern(4, block), 2*block)
		if len(first)+len(blocked)+len(behind) > 0 {
			c.Error("an overlapping write has ended before the unrelated one")
		}
		close(stuck)
		c.must(errors.Join(<-first, <-blocked, <-behind))
		c.expectStored(slices.Concat(pattern(2, 2*block)[:block], pattern(3, block), pattern(4, block)), 0, c.hosts...)
	})
}

func TestASlowDiskSeesManyRequests(t *testing.T) {
	withCluster(t, 1, func(c *cluster) {
		p, done := c.serve(0), make(chan error, 64)
		var waiting atomic.Int64
		c.hosts[0].setHook(func(op simdisk.Op, off, _ int64) error {
			if op == simdisk.OpTry {
				return syscall.EAGAIN
			}
			if inData(off) {
				waiting.Add(1)
			}
			time.Sleep(time.Second)
			return nil
		})
		for i := range int64(cap(done)) {
			p.Submit(&rmr.Request{Offset: i * 4096, Data: make([]byte, 4096), Done: func(err error, _ *sched.Batch) { done <- err }}, nil)
		}
		if time.Sleep(time.Second / 2); waiting.Load() != int64(cap(done)) {
			c.Errorf("the disk has %d requests", waiting.Load())
		}
		for range cap(done) {
			c.must(<-done)
		}
	})
}

func TestReadsAreSpread(t *testing.T) {
	withCluster(t, 3, func(c *cluster) {
		p := c.serve(0)
		for range 900 {
			c.expect(p, make([]byte, 512), 0)
		}
		for _, h := range c.hosts {
			if reads := h.node.Status()[0].Reads; reads < 200 {
				c.Errorf("%s served %d of 900 reads", h.name, reads)
			}
		}
	})
}

func TestExtents(t *testing.T) {
	withCluster(t, 2, func(c *cluster) {
		p := c.serve(0)
		c.write(p, pattern(1, 3*chunk), chunk)
		c.must(p.Zero(3*chunk, chunk))
		for _, want := range []struct {
			off, n int64
			hole   bool
		}{{0, chunk, true}, {chunk, 2 * chunk, false}, {3 * chunk, poolSize - 3*chunk, true}} {
			if n, hole, err := p.Extent(want.off, poolSize-want.off); err != nil || n != want.n || hole != want.hole {
				c.Errorf("at %d: %d bytes, hole: %v, %v", want.off, n, hole, err)
			}
		}
	})
}

func TestABadRangeIsReadElsewhereAndRewritten(t *testing.T) {
	withCluster(t, 2, func(c *cluster) {
		p, data := c.serve(0), pattern(1, 4096)
		c.write(p, data, 0)
		c.must(p.Flush())
		c.hosts[0].medium.SetBad(dataOffset, 512)
		for range 600 {
			c.expect(p, data, 0)
		}
		if info, status := c.hosts[0].node.Status()[0], p.Status(); info.Errors != 1 || status.Retries != 1 || status.State != rmr.Healthy {
			c.Errorf("%d read errors, %d retries, %s", info.Errors, status.Retries, status.State)
		}
		for _, h := range c.hosts {
			h.medium.SetBad(dataOffset, 512)
		}
		if _, err := p.ReadAt(data, 0); !errors.Is(err, syscall.EIO) {
			c.Errorf("with no good copy: %v", err)
		}
	})
}
