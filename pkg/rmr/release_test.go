package rmr_test

import (
	"bytes"
	"syscall"
	"testing"
	"time"

	"github.com/rmr-nbd/rmr/internal/sim/simdisk"
	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// Each pool has two members, and holds base with, in some cases, update on top.
var (
	base, update = pattern(1, 4096), pattern(2, 1024)
	storedPools  = map[string]func(c *cluster, g gateway, p *rmr.Pool){
		"clean": func(c *cluster, _ gateway, p *rmr.Pool) {
			c.write(p, update, chunk)
			c.must(p.Close())
			c.hosts[0].stop()
			c.hosts[1].stop()
		},
		"degraded": func(c *cluster, _ gateway, p *rmr.Pool) {
			c.hosts[0].stop()
			c.write(p, update, chunk)
			c.must(p.Close())
			c.hosts[1].stop()
		},
		"mid-write": func(c *cluster, g gateway, p *rmr.Pool) {
			c.hosts[1].setHook(func(op simdisk.Op, off, _ int64) error {
				if off == dataOffset+chunk && op != simdisk.OpTry {
					time.Sleep(2 * time.Second)
				} else if op == simdisk.OpTry {
					return syscall.EAGAIN
				}
				return nil
			})
			p.Submit(&rmr.Request{Op: rmr.OpWrite, Offset: chunk, Data: update, FUA: true, Done: func(error, *sched.Batch) {}}, nil)
			time.Sleep(time.Second)
			g.mem.Kill(false)
			c.hosts[0].powerCut()
			c.hosts[1].powerCut()
		},
	}
)

func recordPool(c *cluster, name string) {
	c.create(0)
	g := c.gateway()
	p := c.open(g, rmr.PoolConfig{})
	c.write(p, base, chunk)
	c.must(p.Flush())
	storedPools[name](c, g, p)
	c.saveStores(2, name)
}

// openStored serves a recorded pool, and returns what it holds.
func (c *cluster) openStored(format int, name string) (*rmr.Pool, []byte) {
	c.loadStores(format, name)
	alike := bytes.Equal(c.hosts[0].peek(0, poolSize), c.hosts[1].peek(0, poolSize))
	if alike != (name == "clean") {
		c.Fatal("the stores are not what their name says")
	}
	c.startAll()
	p := c.openHealthy()
	want := make([]byte, poolSize)
	copy(want[chunk:], base)
	old := bytes.Clone(want)
	copy(want[chunk:], update)
	got := make([]byte, poolSize)
	_, err := p.ReadAt(got, 0)
	c.must(err)
	if !bytes.Equal(got, want) && (name != "mid-write" || !bytes.Equal(got, old)) {
		c.Fatal("the pool holds the wrong data")
	}
	c.expectStored(got, 0, c.hosts...)
	c.expectFormat(format, c.hosts...)
	return p, got
}

func TestStoresOfVersion1Open(t *testing.T) {
	for name := range storedPools {
		t.Run(name, func(t *testing.T) {
			withCluster(t, 0, func(c *cluster) { c.openStored(1, name) })
		})
	}
}

func TestStoresOfVersion2Open(t *testing.T) {
	for name := range storedPools {
		t.Run(name, func(t *testing.T) {
			if needsRecording(2, name) {
				withCluster(t, 2, func(c *cluster) { recordPool(c, name) })
			}
			withCluster(t, 0, func(c *cluster) {
				p, model := c.openStored(2, name)
				c.expectNoBadBlocks(p)
				c.expectChecked(p, model, chunk)
			})
		})
	}
}

func TestStoresOfVersion1Upgrade(t *testing.T) {
	for name := range storedPools {
		t.Run(name, func(t *testing.T) {
			withCluster(t, 0, func(c *cluster) {
				p, model := c.openStored(1, name)
				c.upgrade(p)
				p = c.restartAll(p)
				c.expectFormat(2, c.hosts...)
				c.expect(p, model, 0)
				c.expectNoBadBlocks(p)
				c.expectChecked(p, model, chunk)
			})
		})
	}
}
