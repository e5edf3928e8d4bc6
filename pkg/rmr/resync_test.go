package rmr_test

import (
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/rmr-nbd/rmr/internal/sim/simdisk"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

func TestOnlyWhatDiffersMoves(t *testing.T) {
	withCluster(t, 3, func(c *cluster) {
		p, away, model := c.serve(0), c.hosts[2], pattern(1, poolSize)
		c.write(p, model, 0)
		away.kill() // so that all of it is in doubt
		copy(model[5000:], "changed")
		c.write(p, model[5000:5007], 5000)
		clear(model[chunk : 9*chunk])
		c.must(p.Zero(chunk, 8*chunk))
		away.start()
		if moved := c.await(p, rmr.Healthy).Members[2].SyncedBytes; moved != 4096 || away.medium.Used() != c.hosts[0].medium.Used() {
			c.Errorf("%d bytes moved; it uses %d, and its peer %d", moved, away.medium.Used(), c.hosts[0].medium.Used())
		}
		c.expectStored(model, 0, away)
	})
}

func TestALongRunOfDifferencesIsNotComparedThroughout(t *testing.T) {
	const differing, equal, depth = 512, 128, 8 // chunks
	withCluster(t, 3, func(c *cluster) {
		c.must(c.gateway().Create(ctx, rmr.CreateConfig{Name: "vol", Size: (differing + equal) * chunk, Members: c.members()}))
		p, away, model := c.openHealthy(), c.hosts[2], pattern(1, (differing+equal)*chunk)
		c.write(p, model, 0)
		away.stop()
		copy(model, pattern(2, differing*chunk))
		c.write(p, model, 0)
		var read atomic.Int64
		away.setHook(func(op simdisk.Op, off, n int64) error {
			if op == simdisk.OpRead && off >= dataOffset && off < dataOffset+differing*chunk {
				read.Add(n)
			}
			return nil
		})
		away.start()
		moved := c.await(p, rmr.Healthy).Members[2].SyncedBytes / chunk
		if compared := read.Load() / chunk; compared < 64 || compared > differing/2 || moved > differing+differing/64+depth {
			c.Errorf("of %d chunks that differ it compared %d, and it moved %d", differing, compared, moved)
		}
		c.expectStored(model, 0, away)
	})
}

func TestResyncKeepsItsLimitAndItsPlace(t *testing.T) {
	withCluster(t, 2, func(c *cluster) {
		p, away := c.serve(0), c.hosts[1]
		c.must(p.SetSyncRate(ctx, chunk))
		away.stop()
		c.write(p, pattern(1, poolSize), 0)
		away.start()
		left := func() int64 { return p.Status().Members[1].DirtyBytes / chunk }
		if time.Sleep(12 * time.Second); left() < 19 || left() > 23 {
			c.Fatalf("%d of 32 chunks are left after 12 s at one a second", left())
		}
		c.must(p.PauseSync(ctx, true))
		time.Sleep(3 * time.Second)
		paused := left()
		away.powerCut()
		away.start()
		if time.Sleep(time.Minute); left() != paused || p.Status().Members[1].State != rmr.MemberSyncing {
			c.Fatalf("%d chunks were left, and now: %+v", paused, p.Status())
		}
		c.must(errors.Join(p.SetSyncRate(ctx, 0), p.PauseSync(ctx, false)))
		c.await(p, rmr.Healthy)
		c.expectStored(pattern(1, poolSize), 0, away)
	})
}

func TestResyncIsParallelAndYieldsToClients(t *testing.T) {
	for _, busy := range []bool{false, true} {
		withCluster(t, 2, func(c *cluster) {
			p, away := c.serve(0), c.hosts[1]
			c.must(p.PauseSync(ctx, true))
			away.stop()
			c.write(p, pattern(1, poolSize), 0)
			away.start()
			time.Sleep(5 * time.Second)
			var mu sync.Mutex
			var begun, running, most int
			away.setHook(func(op simdisk.Op, off, _ int64) error {
				if op != simdisk.OpWrite || !inData(off) {
					return nil
				}
				mu.Lock()
				// The first round starts before any peer has said that it is busy.
				if begun, running = begun+1, running+1; begun > 12 {
					most = max(most, running)
				}
				mu.Unlock()
				time.Sleep(10 * time.Millisecond)
				mu.Lock()
				defer mu.Unlock()
				running--
				return nil
			})
			c.must(p.PauseSync(ctx, false))
			for i := 0; busy && i < 2000; i++ {
				c.expect(p, pattern(1, 512), 0)
				time.Sleep(time.Millisecond)
			}
			c.await(p, rmr.Healthy)
			mu.Lock()
			defer mu.Unlock()
			if want := map[bool]int{false: 8, true: 1}[busy]; most != want {
				c.Errorf("with clients: %v, it fetched %d chunks at once, not %d", busy, most, want)
			}
		})
	}
}

func TestAStuckPeerDoesNotTakeASyncingMemberWithIt(t *testing.T) {
	for stuck := range 2 {
		withCluster(t, 3, func(c *cluster) {
			p := c.serve(2)
			c.must(p.PauseSync(ctx, true))
			c.hosts[2].stop()
			c.write(p, pattern(1, poolSize), 0)
			c.hosts[2].start()
			time.Sleep(10 * time.Second)
			c.hosts[stuck].stick()
			start := time.Now()
			if c.write(p, []byte("x"), 0); time.Since(start) > 5*time.Second {
				c.Errorf("the write took %v", time.Since(start))
			}
		})
	}
}

func TestABadSectorOnTheOnlyCompleteCopy(t *testing.T) {
	withCluster(t, 2, func(c *cluster) {
		p, data := c.serve(2), pattern(1, chunk)
		c.write(p, data, 0)
		c.must(p.Flush())
		c.hosts[0].medium.SetBad(dataOffset+8192, 512)
		c.hosts[1].kill()
		c.hosts[1].start()
		if time.Sleep(10 * time.Second); !strings.Contains(p.Status().Members[1].Reason, "member 1 cannot read 4096 bytes at pool offset 8192") {
			c.Fatalf("%+v", p.Status())
		}
		if _, err := p.WriteAt(data[:512], 0); !errors.Is(err, syscall.EIO) {
			c.Fatalf("a write beside it: %v", err)
		}
		c.write(p, data[8192:][:4096], 8192)
		c.await(p, rmr.Healthy)
		c.expectStored(data, 0, c.hosts...)
	})
}

// Otherwise a crash would leave it with a write that is in none of its maps.
func TestAFetchWaitsForTheWritesThatItsDataShows(t *testing.T) {
	withCluster(t, 2, func(c *cluster) {
		p, away, old, next := c.serve(0), c.hosts[1], pattern(1, chunk), pattern(2, chunk)
		c.write(p, old, 0)
		away.stop()
		c.write(p, pattern(3, chunk), 0)
		reading, release := make(chan struct{}), make(chan struct{})
		hold := sync.OnceFunc(func() { close(reading); <-release })
		away.setHook(func(op simdisk.Op, off, _ int64) error {
			if op == simdisk.OpRead && off == dataOffset {
				hold()
			}
			return nil
		})
		away.start()
		<-reading

		c.lag.Store(&lag{away, 300 * time.Millisecond})
		written := make(chan error)
		go func() { _, err := p.WriteAt(next, 0); written <- err }()
		time.Sleep(50 * time.Millisecond)
		c.expectStored(next, 0, c.hosts[0])
		close(release)
		time.Sleep(50 * time.Millisecond)
		c.expectStored(old, 0, away)
		c.must(<-written)
		c.await(p, rmr.Healthy)
		c.expectStored(next, 0, away)
	})
}

func TestAJoinMissesNoWrite(t *testing.T) {
	withCluster(t, 3, func(c *cluster) {
		c.must(c.gateway().Create(ctx, rmr.CreateConfig{Name: "vol", Size: poolSize, ChunkSize: block, Members: c.members()}))
		p := c.open(c.gateway(), rmr.PoolConfig{KeepSlowMembers: true}) // the lag below lasts beyond the join
		c.await(p, rmr.Healthy)
		away, model := c.hosts[2], pattern(1, poolSize)
		away.stop()
		c.write(p, model[:block], 0)
		away.start()
		c.lag.Store(&lag{away, 10 * time.Millisecond}) // so that writes fall between all steps of the join
		for off := block; off < poolSize; off += block {
			c.write(p, model[off:off+block], int64(off))
			time.Sleep(2 * time.Millisecond)
		}
		if s := p.Status(); s.State != rmr.Healthy {
			c.Fatalf("it did not join during the writes: %+v", s)
		}
		c.expectStored(model, 0, away)
	})
}

func TestWhatAMemberMissedOutlastsTheIntentAndAPowerCut(t *testing.T) {
	withCluster(t, 3, func(c *cluster) {
		p, away, data := c.serve(0), c.hosts[2], pattern(1, chunk)
		away.stop()
		c.await(p, rmr.Degraded)
		time.Sleep(time.Second)
		c.write(p, data, 5*chunk)
		c.must(p.Flush())
		time.Sleep(time.Minute)
		c.hosts[0].powerCut()
		c.hosts[1].powerCut()
		for _, h := range c.hosts {
			h.start()
		}
		c.await(p, rmr.Healthy)
		c.expectStored(data, 5*chunk, c.hosts...)
	})
}
