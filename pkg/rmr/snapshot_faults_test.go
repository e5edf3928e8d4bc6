package rmr_test

import (
	"bytes"
	"context"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/rmr-nbd/rmr/internal/sim/simdisk"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

func (a *album) growTo(size int) {
	a.must(a.pool.Grow(ctx, int64(size)))
	a.live = append(a.live, make([]byte, size-len(a.live))...)
}

func failReads(h *host, at int64, on *atomic.Bool) {
	h.setHook(func(op simdisk.Op, off, n int64) error {
		if on.Load() && (op == simdisk.OpRead || op == simdisk.OpTry) && off <= dataOffset+at && dataOffset+at < off+n {
			if op == simdisk.OpTry {
				return syscall.EAGAIN
			}
			return syscall.EIO
		}
		return nil
	})
}

func TestAHeadThatIsUnreadableForAMomentIsKept(t *testing.T) {
	withCluster(t, 1, func(c *cluster) {
		a := c.newAlbum()
		a.take("one")
		a.put(0, grain)
		c.must(a.pool.Close())
		var on atomic.Bool
		on.Store(true)
		failReads(c.hosts[0], c.logHead(), &on)
		a.pool = c.open(c.gateway(), rmr.PoolConfig{})
		time.Sleep(1500 * time.Millisecond)
		on.Store(false)
		a.check("one")
		a.put(grain, grain)
		a.check("one")
		c.must(a.pool.Close())
		a.reopen()
		c.must(a.pool.Wait(ctx))
		a.check("one")
	})
}

func TestARollbackThatGoesOnAgainCannotBeAbandoned(t *testing.T) {
	withCluster(t, 1, func(c *cluster) {
		a := c.newAlbum()
		a.growTo(32 << 20)
		c.must(a.pool.SetSnapshotSpace(ctx, 64<<20))
		a.put(0, 32<<20)
		a.take("one")
		a.put(0, 32<<20)
		var on atomic.Bool
		on.Store(true)
		c.hosts[0].setHook(func(op simdisk.Op, off, n int64) error {
			switch {
			case op == simdisk.OpTry:
				return syscall.EAGAIN
			case op == simdisk.OpRead && off == dataOffset+32<<20 && on.Load():
				return syscall.EIO
			case (op == simdisk.OpWrite || op == simdisk.OpWriteDurable) && off >= dataOffset && off < dataOffset+32<<20:
				time.Sleep(500 * time.Millisecond)
			}
			return nil
		})
		c.refused(a.pool.Rollback(ctx, "one"), "goes on when it can")
		on.Store(false)
		for first := make([]byte, 4096); !bytes.Equal(first, a.shots["one"][16<<20:][:4096]); time.Sleep(50 * time.Millisecond) {
			c.hosts[0].medium.Peek(first, dataOffset+16<<20)
		}
		c.refused(a.pool.AbandonRollback(ctx), "being rolled back")
		c.refused(a.pool.DeleteSnapshot(ctx, "one"), "being rolled back")
		copy(a.live, a.shots["one"])
		a.check("one")
	})
}

func TestARollbackNeedsNoMoreRoomThanItHasChecked(t *testing.T) {
	withCluster(t, 1, func(c *cluster) {
		a := c.newAlbum()
		a.growTo(64 << 20)
		c.must(a.pool.SetSnapshotSpace(ctx, 128<<20))
		a.put(0, 64<<20)
		a.take("old")
		for i := range 32 { // backwards, so that nothing is copied ahead
			for g := 47; g >= 0; g-- {
				a.put(i*2<<20+g*grain, 512)
			}
		}
		a.take("new")
		used := a.pool.Status().Snapshots.UsedBytes
		c.must(a.pool.SetSnapshotSpace(ctx, 2*used))
		c.must(a.pool.Rollback(ctx, "old"))
		copy(a.live, a.shots["old"])
		a.check("old", "new")
	})
}

func TestAllHasChangedSinceADoubtfulSnapshot(t *testing.T) {
	withCluster(t, 2, func(c *cluster) {
		a := c.newAlbum()
		a.take("zero")
		c.must(a.pool.DeleteSnapshot(ctx, "zero"))
		c.must(a.pool.PauseSync(ctx, true))
		c.hosts[1].kill()
		a.put(0, grain)
		c.hosts[1].start()
		time.Sleep(10 * time.Second)
		a.take("one") // backed up in full
		a.gateway.mem.Kill(false)
		c.hosts[0].kill()
		a.pool = c.open(c.gateway(), rmr.PoolConfig{})
		c.must(a.pool.Recover(ctx, 2))
		c.must(a.pool.CreateSnapshot(ctx, "two"))
		one, two := a.snapshot("one"), a.snapshot("two")
		changed := a.marked(poolSize, func(off, limit int64) (int64, bool, error) { return two.ChangedSince(one, off, limit) })
		if !slices.Equal(changed, []int64{0, poolSize}) {
			c.Fatalf("the changed ranges are %v", changed)
		}
	})
}

func TestTheFirstSnapshotShutsNoMemberOut(t *testing.T) {
	withCluster(t, 1, func(c *cluster) {
		const device = dataOffset + poolSize + 900<<10
		small := c.addHost(simdisk.Options{Size: device})
		small.deviceSize = device
		small.start()
		a := c.newAlbum()
		small.kill()
		a.put(0, grain)
		c.refused(a.pool.CreateSnapshot(ctx, "one"), "member 2")
		small.start()
		a.await(a.pool, rmr.Healthy)
		a.take("one")
		a.check("one")
	})
}

func TestACancelledRollbackUndoesNoLaterWrite(t *testing.T) {
	withCluster(t, 1, func(c *cluster) {
		a := c.newAlbum()
		a.take("one")
		a.put(0, grain)
		c.hosts[0].setHook(func(op simdisk.Op, off, n int64) error {
			if op == simdisk.OpTry {
				return syscall.EAGAIN
			}
			if op == simdisk.OpRead && off == dataOffset+40*grain {
				time.Sleep(2 * time.Second)
			}
			return nil
		})
		slow := c.submit(a.pool, rmr.Request{Op: rmr.OpWrite, Offset: 40 * grain, Data: a.live[40*grain : 41*grain]})
		time.Sleep(100 * time.Millisecond)
		short, cancel := context.WithTimeout(ctx, 500*time.Millisecond)
		defer cancel()
		c.refused(a.pool.Rollback(short, "one"), "deadline")
		a.put(0, grain)
		c.must(a.pool.Flush())
		c.must(<-slow)
		time.Sleep(10 * time.Second)
		a.check("one")
	})
}

func TestCopyingAheadDamagesNoSnapshot(t *testing.T) {
	withCluster(t, 1, func(c *cluster) {
		a := c.newAlbum()
		c.must(a.pool.SetSnapshotSpace(ctx, 64<<20))
		a.take("one")
		var on atomic.Bool
		on.Store(true)
		failReads(c.hosts[0], 65*grain, &on)
		a.put(0, 64*grain)
		on.Store(false)
		a.check("one")
	})
}

func TestASmallerSpaceErasesAFailedRecordFirst(t *testing.T) {
	withCluster(t, 1, func(c *cluster) {
		a := c.newAlbum()
		a.take("one")
		a.put(0, 4*grain)
		head := c.logHead()
		c.must(a.pool.Close())
		a.pool = c.open(c.gateway(), rmr.PoolConfig{WaitTimeout: 2 * time.Second})
		a.put(10*grain, grain)
		var once atomic.Bool
		c.hosts[0].setHook(func(op simdisk.Op, off, n int64) error {
			if op == simdisk.OpTry {
				return syscall.EAGAIN
			}
			if (op == simdisk.OpWrite || op == simdisk.OpWriteDurable) && off > dataOffset+head && n == 4096 && off < dataOffset+head+64<<10 && once.CompareAndSwap(false, true) {
				time.Sleep(100 * time.Second)
			}
			return nil
		})
		c.refused(a.tryPut(20*grain, grain), "too few members")
		time.Sleep(110 * time.Second)
		a.await(a.pool, rmr.Healthy)
		c.must(a.pool.SetSnapshotSpace(ctx, a.pool.Status().Snapshots.UsedBytes))
		c.must(a.pool.Close())
		a.reopen()
		c.must(a.pool.Wait(ctx))
		a.check("one")
	})
}

func TestCellsBeyondAnOlderSnapshotAreFreed(t *testing.T) {
	withCluster(t, 1, func(c *cluster) {
		a := c.newAlbum()
		a.take("old")
		a.growTo(2 * poolSize)
		a.put(poolSize, 1<<20)
		a.take("new")
		a.put(poolSize, 1<<20)
		c.must(a.pool.DeleteSnapshot(ctx, "new"))
		a.expectUsed(0)
	})
}

func TestALongZeroingStarvesNoWrite(t *testing.T) {
	withCluster(t, 1, func(c *cluster) {
		a := c.newAlbum()
		a.growTo(65 << 20)
		c.must(a.pool.SetSnapshotSpace(ctx, 128<<20))
		a.put(0, 65<<20)
		a.take("one")
		zero := c.submit(a.pool, rmr.Request{Op: rmr.OpZero, Length: 64 << 20})
		a.put(64<<20+512<<10, 512)
		if used := a.pool.Status().Snapshots.UsedBytes; used >= 64<<20 {
			c.Errorf("one small write waited for %d bytes of copies", used)
		}
		c.must(<-zero)
	})
}

// Grow fails beyond the end of a device.
func (d queuedDisk) Grow(size int64) error {
	if limit := d.host.deviceSize; limit != 0 && size > limit {
		return syscall.ENOSPC
	}
	return d.Handle.Grow(size)
}

func TestAGrowthTakesNoSpaceFromSnapshots(t *testing.T) {
	withCluster(t, 0, func(c *cluster) {
		const device = dataOffset + poolSize + 2<<20
		small := c.addHost(simdisk.Options{Size: device})
		small.deviceSize = device
		small.start()
		a := c.newAlbum()
		a.take("one")
		a.put(0, 4*grain)
		const larger = poolSize + 1<<20 - 4*grain
		c.refused(a.pool.Grow(ctx, larger), "leaves room for")
		a.check("one")
		c.must(a.pool.DeleteSnapshot(ctx, "one"))
		a.growTo(larger)
		a.check()
	})
}
