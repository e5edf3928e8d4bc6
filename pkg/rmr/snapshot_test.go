package rmr_test

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rmr-nbd/rmr/internal/sim/simdisk"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

func TestSnapshotsShareTheirCopies(t *testing.T) {
	withCluster(t, 3, func(c *cluster) {
		a := c.newAlbum()
		a.take("one")
		a.take("two")
		a.expectUsed(0)
		a.put(grain-1, 2)
		a.put(0, 2*grain)
		a.put(poolSize-grain, grain) // over zeros
		a.expectUsed(2 * grain)
		a.take("three")
		a.put(grain, 2*grain)
		a.expectUsed(4 * grain)
		a.check("one", "two", "three")
		a.reopen()
		a.check("one", "two", "three")

		c.must(a.pool.DeleteSnapshot(ctx, "two"))
		a.expectUsed(4 * grain)
		used := c.hosts[0].medium.Used()
		c.must(a.pool.DeleteSnapshot(ctx, "three"))
		a.expectUsed(3 * grain)
		if freed := used - c.hosts[0].medium.Used(); freed != grain {
			c.Fatalf("the deletion gave %d bytes back to the disk", freed)
		}
		a.check("one")
		a.reopen()
		a.check("one")
		if s := a.pool.Status(); s.Size != poolSize || s.SnapshotSpace != poolSize/4 || c.hosts[0].node.Status()[0].Size != poolSize {
			c.Fatalf("the sizes are wrong: %+v", s)
		}
	})
}

func TestSnapshotsRefuseBadInput(t *testing.T) {
	withCluster(t, 1, func(c *cluster) {
		a := c.newAlbum()
		for _, name := range []string{"", "a@b", "../x", "-x", "a b", strings.Repeat("x", 65)} {
			c.refused(a.pool.CreateSnapshot(ctx, name), "snapshot name")
		}
		if a.pool.Status().SnapshotSpace != 0 {
			c.Fatal("a refusal has taken space")
		}
		for i := range rmr.MaxSnapshots {
			c.must(a.pool.CreateSnapshot(ctx, fmt.Sprintf("%064d", i)))
		}
		first := fmt.Sprintf("%064d", 0)
		c.refused(a.pool.CreateSnapshot(ctx, "more"), "256 snapshots, which is the most")
		a.reopen()
		s := a.snapshot(first)
		_, beyondSnapshot := s.ReadAt(make([]byte, 2), poolSize-1)
		_, beyondPool := a.pool.ReadAt(make([]byte, 1), poolSize)
		for _, r := range []struct{ got, want error }{
			{a.pool.CreateSnapshot(ctx, first), rmr.ErrSnapshotExists},
			{a.pool.DeleteSnapshot(ctx, "none"), rmr.ErrNoSnapshot},
			{a.pool.Rollback(ctx, "none"), rmr.ErrNoSnapshot},
			{beyondSnapshot, rmr.ErrRange},
			{beyondPool, rmr.ErrRange},
			{a.pool.Zero(0, poolSize+1), rmr.ErrRange},
			{a.pool.Zero(1, 1<<63-1), rmr.ErrRange},
			{a.pool.Zero(-1, 2), rmr.ErrRange},
		} {
			if !errors.Is(r.got, r.want) {
				c.Errorf("got %v, want %v", r.got, r.want)
			}
		}
		a.expectUsed(0)
		c.refused(a.pool.SetSnapshotPolicy(ctx, "never"), "use drop-oldest or fail-writes")
		c.must(a.pool.DeleteSnapshot(ctx, first))
		c.must(a.pool.CreateSnapshot(ctx, first))
		if _, err := s.ReadAt(make([]byte, 1), 0); !errors.Is(err, rmr.ErrNoSnapshot) {
			c.Fatalf("a deleted snapshot reads as its namesake: %v", err)
		}
	})
}

func TestTrimsAndZeroingsCopyNoMoreThanTheyMust(t *testing.T) {
	withCluster(t, 2, func(c *cluster) {
		a := c.newAlbum()
		a.take("one")
		a.put(grain, 1)
		c.must(<-c.submit(a.pool, rmr.Request{Op: rmr.OpTrim, Length: poolSize}))
		clear(a.live[grain : 2*grain])
		if err := <-c.submit(a.pool, rmr.Request{Op: rmr.OpZero, Length: grain, Fast: true}); !errors.Is(err, syscall.ENOTSUP) {
			c.Fatalf("a fast zeroing that needs a copy: %v", err)
		}
		c.must(a.pool.Zero(poolSize/2-grain, poolSize/2+grain))
		clear(a.live[poolSize/2-grain:])
		a.take("two")
		a.expectUsed(2 * grain)
		a.check("one", "two")

		one, two := a.snapshot("one"), a.snapshot("two")
		changed := a.marked(poolSize, func(off, limit int64) (int64, bool, error) { return two.ChangedSince(one, off, limit) })
		if want := []int64{grain, 2 * grain, poolSize/2 - grain, poolSize / 2}; !slices.Equal(changed, want) {
			c.Fatalf("%v have changed, want %v", changed, want)
		}
		a.put(poolSize-3*grain, grain)
		if holes := a.marked(poolSize, one.Extent); !slices.Equal(holes, []int64{poolSize / 2, poolSize}) {
			c.Fatalf("the holes are %v", holes)
		}
	})
}

func TestASnapshotUnderLoadNeverChanges(t *testing.T) {
	withCluster(t, 3, func(c *cluster) {
		p := c.serve(0)
		c.must(p.SetSnapshotSpace(ctx, 8*poolSize))
		a := &album{cluster: c, pool: p, shots: map[string][]byte{}}
		stop := c.load(p)
		names := []string{"a", "b", "c", "d"}
		for _, name := range names {
			time.Sleep(time.Second)
			c.must(p.CreateSnapshot(ctx, name))
			a.shots[name] = make([]byte, poolSize)
			_, err := a.snapshot(name).ReadAt(a.shots[name], 0)
			c.must(err)
		}
		time.Sleep(time.Second)
		a.live = stop()
		if bytes.Equal(a.shots["a"], a.shots["b"]) {
			c.Fatal("the load has written nothing")
		}
		a.check(names...)
	})
}

func TestRollbackKeepsNewerSnapshots(t *testing.T) {
	withCluster(t, 3, func(c *cluster) {
		a := c.newAlbum()
		a.take("old")
		a.put(5, 20*grain)
		c.must(a.pool.Grow(ctx, poolSize+chunk+512))
		a.live = append(a.live, make([]byte, chunk+512)...)
		a.check("old")
		a.put(poolSize-7, chunk)
		a.take("new")

		c.must(a.pool.SetSnapshotSpace(ctx, 30*grain))
		c.refused(a.pool.Rollback(ctx, "old"), "snapshot space for the newer snapshots")
		a.check("old", "new")
		c.must(a.pool.SetSnapshotSpace(ctx, 0))
		for _, name := range []string{"old", "new"} {
			c.must(a.pool.SetSnapshotSpace(ctx, poolSize))
			c.must(a.pool.Rollback(ctx, name))
			clear(a.live)
			copy(a.live, a.shots[name])
			a.check("old", "new")
		}
		a.reopen()
		a.check("old", "new")
	})
}

func TestARollbackThatCannotFinishCanBeAbandoned(t *testing.T) {
	withCluster(t, 2, func(c *cluster) {
		a := c.newAlbum()
		a.take("old")
		a.put(0, grain)
		a.take("new")
		c.spoilEverywhere(poolSize) // the first cell
		c.refused(a.pool.Rollback(ctx, "old"), "abandon it")

		a.gateway.mem.Kill(false)
		a.pool = c.open(c.gateway(), rmr.PoolConfig{})
		time.Sleep(10 * time.Second)
		if s := a.pool.Status(); s.State != rmr.Waiting || !strings.Contains(s.Reason, "rollback to old") {
			c.Fatalf("the next gateway shows %+v", s)
		}
		c.refused(a.pool.DeleteSnapshot(ctx, "old"), "being rolled back")
		c.must(a.pool.AbandonRollback(ctx))
		c.refused(a.pool.AbandonRollback(ctx), "no rollback")
		a.put(grain, grain)
		c.must(a.pool.DeleteSnapshot(ctx, "old"))
		a.check("new")
	})
}

func TestGrowthMovesTheCopiesInItsWay(t *testing.T) {
	withCluster(t, 2, func(c *cluster) {
		a := c.newAlbum()
		a.take("one")
		a.put(0, poolSize/4)
		for _, size := range []int{poolSize + 512, poolSize + 5*grain, 3 * poolSize} {
			c.must(a.pool.Grow(ctx, int64(size)))
			a.live = append(a.live, make([]byte, size-len(a.live))...)
			a.check("one")
			a.reopen()
			a.check("one")
		}
		c.refused(a.pool.Grow(ctx, poolSize), "cannot shrink")
		if space := a.pool.Status().SnapshotSpace; space != 3*poolSize/4 {
			c.Fatalf("the default space has not followed the pool: %d", space)
		}
	})
}

func TestFullSnapshotSpace(t *testing.T) {
	withCluster(t, 2, func(c *cluster) {
		a := c.newAlbum()
		c.must(a.pool.SetSnapshotSpace(ctx, 10*grain))
		c.must(a.pool.SetSnapshotPolicy(ctx, rmr.FailWrites))
		a.take("one")
		a.put(0, 6*grain)
		a.take("two")
		a.put(0, 4*grain)
		a.expectWarning("100% full, and when it runs out writes fail")
		if err := a.tryPut(3*grain, 2*grain); !errors.Is(err, syscall.ENOSPC) {
			c.Fatalf("a write without room: %v", err)
		}
		a.put(0, grain)
		a.put(poolSize-grain, grain) // zeros need no room
		c.refused(a.pool.SetSnapshotSpace(ctx, 9*grain), "delete some first")
		a.check("one", "two")

		c.must(a.pool.SetSnapshotPolicy(ctx, rmr.DropOldest))
		a.put(3*grain, 2*grain)
		a.check("two")
		a.reopen()
		a.check("two")
		a.expectWarning("snapshot one was dropped, because the snapshot space was full")
		a.put(0, poolSize)
		a.check()
		a.expectWarning("2 have been dropped in all")
		if dropped := a.pool.Status().Snapshots.Dropped; dropped != 2 {
			c.Fatalf("%d were dropped", dropped)
		}
	})
}

func TestFullDisksUnderSnapshots(t *testing.T) {
	withCluster(t, 2, func(c *cluster) {
		a := c.newAlbum()
		c.must(a.pool.SetSnapshotPolicy(ctx, rmr.FailWrites))
		for _, name := range []string{"one", "two", "three"} {
			a.take(name)
			a.put(0, 4*grain)
		}
		fill := func() {
			for _, h := range c.hosts {
				h.fill()
			}
		}
		fill()
		if err := a.tryPut(10*grain, grain); !errors.Is(err, syscall.ENOSPC) {
			c.Fatalf("a write whose copy finds no disk space: %v", err)
		}
		a.put(0, grain)
		a.check("one", "two", "three")
		c.must(a.pool.DeleteSnapshot(ctx, "two"))
		a.put(10*grain, grain)

		fill()
		c.must(a.pool.SetSnapshotPolicy(ctx, rmr.DropOldest))
		a.put(20*grain, 2*grain)
		a.check("three")
		a.expectWarning("snapshot one was dropped, because the members' disks were full")
	})
}

func TestSnapshotsTakeWhatTheSmallestDeviceHasLeft(t *testing.T) {
	withCluster(t, 1, func(c *cluster) {
		const device = dataOffset + poolSize + 900<<10
		small := c.addHost(simdisk.Options{Size: device})
		small.deviceSize = device
		small.start()
		a := c.newAlbum()
		c.refused(a.pool.SetSnapshotSpace(ctx, poolSize), "the device of member 2")
		a.take("one")
		if space := a.pool.Status().SnapshotSpace; space < 256<<10 || space >= 900<<10 {
			c.Fatalf("the snapshots got %d bytes", space)
		}
		a.put(0, 256<<10)
		a.check("one")
	})
}

func TestOverwritingAnUnreadableGrainDamagesItsSnapshot(t *testing.T) {
	withCluster(t, 2, func(c *cluster) {
		a := c.newAlbum()
		c.must(a.pool.SetSnapshotPolicy(ctx, rmr.FailWrites))
		a.take("one")
		c.spoilEverywhere(grain)
		c.refused(a.tryPut(0, 3*grain), "which a snapshot needs")
		c.must(a.pool.SetSnapshotPolicy(ctx, rmr.DropOldest))
		a.put(0, 3*grain)
		a.take("two")
		a.reopen()
		if list := a.list(); list[0].State != rmr.SnapshotDamaged || list[1].State != rmr.SnapshotReady {
			c.Fatalf("the states are wrong: %+v", list)
		}
		got := make([]byte, grain)
		if _, err := a.snapshot("one").ReadAt(got, grain); !errors.Is(err, syscall.EIO) {
			c.Fatalf("the lost grain reads with %v", err)
		}
		if _, err := a.snapshot("one").ReadAt(got, 2*grain); err != nil || !bytes.Equal(got, a.shots["one"][2*grain:3*grain]) {
			c.Fatalf("its neighbour is lost too: %v", err)
		}
		c.refused(a.pool.Rollback(ctx, "one"), "is damaged")
	})
}

func TestADamagedIndexCostsOnlyTheSnapshots(t *testing.T) {
	for _, block := range []int64{0, 1, 2} {
		withCluster(t, 2, func(c *cluster) {
			a := c.newAlbum()
			c.must(a.pool.SetSnapshotPolicy(ctx, rmr.FailWrites))
			a.take("one")
			a.put(0, grain)
			c.must(a.pool.Close())
			c.spoilEverywhere(c.logHead() + block*4096)

			a.pool = c.open(c.gateway(), rmr.PoolConfig{})
			time.Sleep(20 * time.Second)
			if s := a.pool.Status(); s.State != rmr.Waiting || !strings.Contains(s.Reason, "drop-oldest") {
				c.Fatalf("block %d: %+v", block, s)
			}
			c.must(a.pool.SetSnapshotPolicy(ctx, rmr.DropOldest))
			a.check()
			a.expectWarning("all snapshots were dropped")
			a.take("two")
			a.put(0, grain)
			c.must(a.pool.Close())
			a.reopen()
			a.check("two")
		})
	}
}

func TestRecoveryFromAnIncompleteCopyMarksSnapshots(t *testing.T) {
	withCluster(t, 2, func(c *cluster) {
		a := c.newAlbum()
		a.take("one")
		c.must(a.pool.PauseSync(ctx, true))
		c.hosts[1].kill()
		a.put(poolSize-grain, grain)
		c.hosts[1].start()
		time.Sleep(10 * time.Second)
		a.gateway.mem.Kill(false)
		c.hosts[0].kill()

		a.pool = c.open(c.gateway(), rmr.PoolConfig{})
		plan, err := a.pool.PlanRecovery(ctx, 2)
		if err != nil || !strings.Contains(plan, "doubtful") {
			c.Fatalf("%v: %s", err, plan)
		}
		c.must(a.pool.Recover(ctx, 2))
		c.must(a.pool.CreateSnapshot(ctx, "two"))
		if list := a.list(); list[0].State != rmr.SnapshotDoubtful || list[1].State != rmr.SnapshotReady {
			c.Fatalf("the states are wrong: %+v", list)
		}
	})
}
