package rmr_test

import (
	"errors"
	"slices"
	"syscall"
	"testing"

	"github.com/rmr-nbd/rmr/internal/sim/simdisk"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

// secondSite returns the config of a pool on two more hosts.
func (c *cluster) secondSite() rmr.CreateConfig {
	hosts := []*host{c.addHost(simdisk.Options{}), c.addHost(simdisk.Options{})}
	for _, h := range hosts {
		h.start()
	}
	return rmr.CreateConfig{Name: "vol", Members: c.members(hosts...)}
}

func TestCloneAndCopyChanges(t *testing.T) {
	withCluster(t, 1, func(c *cluster) {
		a := c.newAlbum()
		for i, name := range []string{"one", "two", "three"} {
			a.put((3+7*i)*chunk, grain)
			a.take(name)
		}
		site := c.secondSite()
		witness := c.addHost(simdisk.Options{})
		witness.start()
		site.Witness = witness.paths()
		result, err := c.gateway().Clone(ctx, a.snapshot("one"), site, nil)
		c.must(err)
		if result != (rmr.CopyResult{Written: poolSize / 2}) {
			c.Fatalf("the clone: %+v", result)
		}
		twin := c.open(c.gateway(), rmr.PoolConfig{Members: site.Members})
		c.await(twin, rmr.Healthy)
		c.expect(twin, a.shots["one"], 0)

		_, err = rmr.CopyChanges(ctx, twin, a.pool, "two", "three", rmr.CopyConfig{})
		if !errors.Is(err, rmr.ErrWrongBase) {
			c.Fatalf("a snapshot was left out: %v", err)
		}
		_, err = rmr.CopyChanges(ctx, twin, a.pool, "zero", "three", rmr.CopyConfig{})
		c.refused(err, "no such snapshot: zero")
		_, err = rmr.CopyChanges(ctx, twin, a.pool, "one", "one", rmr.CopyConfig{})
		c.refused(err, "not older")
		c.expect(twin, a.shots["one"], 0)

		result, err = rmr.CopyChanges(ctx, twin, a.pool, "one", "three", rmr.CopyConfig{})
		c.must(err)
		if result.Written != 2*grain {
			c.Fatalf("the changes: %+v", result)
		}
		c.expect(twin, a.shots["three"], 0)
	})
}

// interrupted is a source that calls a function at its last read of data, and fails that read.
type interrupted struct {
	rmr.CopySource
	then func()
}

func (s interrupted) ReadAt(p []byte, off int64) (int, error) {
	if off+int64(len(p)) != poolSize/2 {
		return s.CopySource.ReadAt(p, off)
	}
	s.then()
	return 0, syscall.EIO
}

func TestAnUnfinishedCloneIsNotServed(t *testing.T) {
	withCluster(t, 1, func(c *cluster) {
		a := c.newAlbum()
		a.take("one")
		site := c.secondSite()

		// A clone that fails deletes its pool. Meanwhile no other clone replaces it.
		var rivalErr error
		rival := c.gateway()
		_, err := c.gateway().Clone(ctx, interrupted{a.snapshot("one"), func() {
			_, rivalErr = rival.Clone(ctx, a.snapshot("one"), site, nil)
		}}, site, nil)
		c.refused(err, "read the source")
		if !errors.Is(rivalErr, rmr.ErrHeld) {
			c.Fatalf("a second clone: %v", rivalErr)
		}
		if _, err := c.gateway().Survey(ctx, "vol", site.Members); !errors.Is(err, rmr.ErrNoPool) {
			c.Fatalf("after a failure: %v", err)
		}

		// One that crashes leaves it, and the members remember what it is.
		crashing := c.gateway()
		_, err = crashing.Clone(ctx, interrupted{a.snapshot("one"), func() { crashing.mem.Kill(false) }}, site, nil)
		c.refused(err, "read the source")
		hosts := slices.Clone(c.hosts[1:])
		for _, h := range hosts {
			h.powerCut()
		}
		hosts[0].start()
		_, err = c.gateway().Clone(ctx, a.snapshot("one"), site, nil)
		c.refused(err, "not all of its members answer")
		hosts[1].start()
		early := c.open(c.gateway(), rmr.PoolConfig{Members: site.Members, Takeover: true})
		if err := early.Wait(ctx); !errors.Is(err, rmr.ErrUnfinishedClone) {
			c.Fatalf("opening it: %v", err)
		}

		// The next clone replaces it, and that one stays whole through a power cut.
		_, err = c.gateway().Clone(ctx, a.snapshot("one"), site, nil)
		c.must(err)
		for _, h := range hosts {
			h.powerCut()
			h.start()
		}
		_, err = c.gateway().Clone(ctx, a.snapshot("one"), site, nil)
		c.refused(err, "exists already")
		twin := c.open(c.gateway(), rmr.PoolConfig{Members: site.Members})
		c.await(twin, rmr.Healthy)
		c.expect(twin, a.shots["one"], 0)
	})
}
