package rmr_test

import (
	"context"
	"errors"
	"maps"
	"slices"
	"syscall"
	"testing"

	"github.com/rmr-nbd/rmr/internal/sim/simdisk"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

// featurePools has a recorded pool for each thing that release 2 newly stores. create is how it was made,
// and runs only with -record. check gets the recorded disks on hosts that have not been started.
var featurePools = map[string]struct {
	hosts         int
	create, check func(c *cluster)
}{
	"snapshots":        {2, createSnapshots, checkSnapshots},
	"rolling-back":     {1, createRollingBack, checkRollingBack},
	"witness":          {3, createWitness, checkWitness},
	"settings":         {1, createSettings, checkSettings},
	"upgraded":         {0, createUpgraded, checkUpgraded},
	"upgrading":        {0, createUpgrading, checkUpgrading},
	"unfinished-clone": {1, createUnfinishedClone, checkUnfinishedClone},
}

func TestStoresWithFeaturesOfRelease2Open(t *testing.T) {
	for name, pool := range featurePools {
		t.Run(name, func(t *testing.T) {
			if needsRecording(2, name) {
				withCluster(t, pool.hosts, func(c *cluster) {
					pool.create(c)
					for _, h := range c.hosts {
						h.stop()
					}
					c.saveStores(2, name)
				})
			}
			withCluster(t, 0, func(c *cluster) {
				c.loadStores(2, name)
				pool.check(c)
			})
		})
	}
}

// edit is a write. They are short, so that the recorded stores are small.
type edit struct {
	off  int64
	data []byte
}

var (
	firstEdit  = edit{chunk, pattern(11, 600)}
	acrossEdit = edit{chunk + grain - 100, pattern(12, 200)} // in two grains
	lastEdit   = edit{poolSize - 300, pattern(13, 300)}
	laterEdit  = edit{chunk + 200, pattern(14, 100)}
	beyondEdit = edit{poolSize + chunk, pattern(15, 100)} // where the snapshots' space was before the pool grew
)

func (c *cluster) apply(p *rmr.Pool, edits ...edit) {
	for _, e := range edits {
		c.write(p, e.data, e.off)
	}
	c.must(p.Flush())
}

// contents returns what a disk holds after the edits.
func contents(size int, edits ...edit) []byte {
	all := make([]byte, size)
	for _, e := range edits {
		copy(all[e.off:], e.data)
	}
	return all
}

// expectWhole reads all of a pool, and shows that its checksums are right and in use.
func (c *cluster) expectWhole(p *rmr.Pool, want []byte) {
	c.Helper()
	if p.Size() != int64(len(want)) {
		c.Fatalf("the pool has %d bytes, want %d", p.Size(), len(want))
	}
	c.expect(p, want, 0)
	c.expectNoBadBlocks(p)
	for _, m := range p.Status().Members {
		if !m.Witness {
			c.hosts[m.ID-1].rot(chunk)
		}
	}
	c.expectEIO(p, chunk, block)
}

// serveRecorded fails if the index cannot be read, for which a request would wait for ever.
func (a *album) serveRecorded() {
	a.startAll()
	a.reopen()
	idle()
	a.await(a.pool, rmr.Healthy)
}

// createSnapshots ends with a power cut.
func createSnapshots(c *cluster) {
	c.create(0)
	g := c.gateway()
	p := c.serveAs(g, rmr.PoolConfig{})
	c.apply(p, firstEdit, lastEdit)
	c.must(p.SetSnapshotSpace(ctx, 2*mib))
	c.must(p.SetSnapshotPolicy(ctx, rmr.FailWrites))
	c.must(p.CreateSnapshot(ctx, "monday"))
	c.apply(p, acrossEdit)
	c.must(p.CreateSnapshot(ctx, "deleted"))
	c.must(p.Zero(poolSize-grain, grain))
	c.must(p.Grow(ctx, 2*poolSize))
	c.apply(p, beyondEdit)
	c.must(p.CreateSnapshot(ctx, "tuesday"))
	c.must(p.DeleteSnapshot(ctx, "deleted"))
	c.apply(p, laterEdit)
	idle()
	c.cutPower(g)
}

func checkSnapshots(c *cluster) {
	a := &album{cluster: c, live: contents(2*poolSize, firstEdit, acrossEdit, beyondEdit, laterEdit), shots: map[string][]byte{
		"monday":  contents(poolSize, firstEdit, lastEdit),
		"tuesday": contents(2*poolSize, firstEdit, acrossEdit, beyondEdit),
	}}
	a.serveRecorded()
	a.check("monday", "tuesday")
	if s := a.pool.Status(); s.SnapshotSpace != 2*mib || s.SnapshotFull != rmr.FailWrites {
		c.Errorf("the snapshots have %d bytes and the policy %s", s.SnapshotSpace, s.SnapshotFull)
	}
	// The index must also say rightly which cells are free.
	a.take("wednesday")
	a.put(0, 2*chunk)
	a.check("monday", "tuesday", "wednesday")
	c.expectWhole(a.pool, a.live)
}

// createRollingBack cuts the power while a rollback cannot read the pool's snapshot space.
func createRollingBack(c *cluster) {
	c.create(0)
	g := c.gateway()
	p := c.serveAs(g, rmr.PoolConfig{})
	c.apply(p, firstEdit, lastEdit)
	c.must(p.CreateSnapshot(ctx, "good"))
	c.apply(p, acrossEdit, laterEdit)
	idle()
	c.hosts[0].setHook(func(op simdisk.Op, off, _ int64) error {
		switch {
		case op == simdisk.OpTry:
			return syscall.EAGAIN
		case op == simdisk.OpRead && off == dataOffset+poolSize:
			return syscall.EIO
		}
		return nil
	})
	c.refused(p.Rollback(ctx, "good"), "goes on when it can")
	c.cutPower(g)
}

func checkRollingBack(c *cluster) {
	if !slices.Equal(c.hosts[0].peek(laterEdit.off, len(laterEdit.data)), laterEdit.data) {
		c.Fatal("the recorded rollback has finished")
	}
	good := contents(poolSize, firstEdit, lastEdit)
	a := &album{cluster: c, live: good, shots: map[string][]byte{"good": good}}
	a.serveRecorded()
	a.check("good")
	c.expectWhole(a.pool, good)
}

// createWitness leaves member 1 behind, which only member 2 and the witness know.
func createWitness(c *cluster) {
	p := c.serveWithWitness()
	c.apply(p, firstEdit)
	c.hosts[0].stop()
	c.apply(p, laterEdit, lastEdit)
	c.must(p.Close())
}

func checkWitness(c *cluster) {
	c.hosts[0].start()
	c.hosts[2].start()
	p := c.open(c.gateway(), rmr.PoolConfig{})
	idle()
	if s := p.Status(); s.State != rmr.Waiting || !slices.Equal(s.Needed, []int{2}) {
		c.Fatalf("the stale member and the witness show %+v", s)
	}
	c.hosts[1].start()
	if s := c.await(p, rmr.Healthy); s.Copies != 2 || !s.Members[2].Witness {
		c.Fatalf("%+v", s)
	}
	want := contents(poolSize, firstEdit, laterEdit, lastEdit)
	c.expectStored(want, 0, c.hosts[:2]...)
	c.expectWhole(p, want)
}

var (
	storedLimits     = rmr.Limits{IOPS: 5000, Bandwidth: 100 * mib}
	storedProperties = map[string]string{"csi": "ready", "note": "a=b, c"}
)

func createSettings(c *cluster) {
	c.must(c.gateway().Create(ctx, rmr.CreateConfig{Name: "vol", Size: poolSize, Members: c.members(), Properties: storedProperties}))
	c.command("", func(p *rmr.Pool) {
		c.must(p.SetLimits(ctx, storedLimits))
		c.must(p.Assign(ctx, "alpha", true))
		c.must(p.Assign(ctx, "beta", true))
	})
	p := c.serveAs(c.gateway(), rmr.PoolConfig{Assignee: "beta"})
	c.apply(p, firstEdit, lastEdit)
	c.must(p.Close())
}

func checkSettings(c *cluster) {
	c.startAll()
	c.expectEnd(rmr.PoolConfig{}, rmr.ErrHeld)
	c.expectEnd(rmr.PoolConfig{Assignee: "gamma"}, rmr.ErrNotAssigned)
	p := c.serveAs(c.gateway(), rmr.PoolConfig{Assignee: "beta"})
	s := p.Status()
	if p.Limits() != storedLimits || !maps.Equal(s.Properties, storedProperties) || !s.Shared || !slices.Equal(s.Assignees, []string{"alpha", "beta"}) {
		c.Errorf("the limits are %+v, and the status is %+v", p.Limits(), s)
	}
	c.expectWhole(p, contents(poolSize, firstEdit, lastEdit))
}

// release1Edits are what the pool "clean" of release 1 holds.
var release1Edits = []edit{{chunk, base}, {chunk, update}}

// createUpgraded gives a pool of release 1 checksums, and then its first snapshot.
func createUpgraded(c *cluster) {
	p, _ := c.openStored(1, "clean")
	c.upgrade(p)
	c.must(p.CreateSnapshot(ctx, "before"))
	c.apply(p, laterEdit)
	c.must(p.Close())
}

func checkUpgraded(c *cluster) {
	c.expectFormat(2, c.hosts...)
	a := &album{
		cluster: c, live: contents(poolSize, append(slices.Clone(release1Edits), laterEdit)...),
		shots: map[string][]byte{"before": contents(poolSize, release1Edits...)},
	}
	a.serveRecorded()
	a.check("before")
	c.expectWhole(a.pool, a.live)
}

// upgradingSize takes an upgrade more than one step.
const upgradingSize = 5 * poolSize

// createUpgrading interrupts the upgrade of a pool of release 1.
func createUpgrading(c *cluster) {
	p, _ := c.openStored(1, "clean")
	c.must(p.Grow(ctx, upgradingSize))
	c.apply(p, lastEdit)
	short, cancel := context.WithCancel(ctx)
	defer cancel()
	if _, err := p.Upgrade(short, func(_, _ int64) { cancel() }); !errors.Is(err, context.Canceled) {
		c.Fatalf("the upgrade has ended with %v", err)
	}
	c.must(p.Close())
}

func checkUpgrading(c *cluster) {
	c.expectFormat(2, c.hosts...)
	c.startAll()
	p := c.openHealthy()
	want := contents(upgradingSize, append(slices.Clone(release1Edits), lastEdit)...)
	c.expect(p, want, 0)
	if polled(p).Checksums {
		c.Error("a pool claims checksums although its upgrade is unfinished")
	}
	c.upgrade(p)
	c.expectWhole(p, want)
}

// crashingSource is a disk whose first read kills the gateway that copies it.
type crashingSource struct{ gateway gateway }

func (crashingSource) Size() int64                                { return poolSize }
func (crashingSource) Extent(_, limit int64) (int64, bool, error) { return limit, false, nil }

func (s crashingSource) ReadAt([]byte, int64) (int, error) {
	s.gateway.mem.Kill(false)
	return 0, syscall.EIO
}

func createUnfinishedClone(c *cluster) {
	g := c.gateway()
	_, err := g.Clone(ctx, crashingSource{g}, rmr.CreateConfig{Name: "vol", Members: c.members()}, nil)
	c.refused(err, "read the source")
}

func checkUnfinishedClone(c *cluster) {
	c.startAll()
	c.expectEnd(rmr.PoolConfig{}, rmr.ErrUnfinishedClone)
}
