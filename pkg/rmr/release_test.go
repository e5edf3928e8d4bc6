package rmr_test

import (
	"bytes"
	"compress/gzip"
	"flag"
	"fmt"
	"io"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/rmr-nbd/rmr/internal/sim/simdisk"
	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

var record = flag.Bool("record", false, "write the stores in testdata/v2; a released version's never change")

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

func storePath(format int, pool string, member int) string {
	return fmt.Sprintf("testdata/v%d/%s-%d.rmr.gz", format, pool, member)
}

func recordPool(c *cluster, name string) {
	c.create(0)
	g := c.gateway()
	p := c.open(g, rmr.PoolConfig{})
	c.write(p, base, chunk)
	c.must(p.Flush())
	storedPools[name](c, g, p)
	for i, h := range c.hosts {
		size, err := h.medium.Open(nil).Size()
		c.must(err)
		image := make([]byte, size)
		h.medium.Peek(image, 0)
		var packed bytes.Buffer
		w := gzip.NewWriter(&packed)
		_, err = w.Write(image)
		c.must(err)
		c.must(w.Close())
		c.must(os.WriteFile(storePath(2, name, i+1), packed.Bytes(), 0o644))
	}
}

// openStored serves a recorded pool, and returns what it holds.
func (c *cluster) openStored(format int, name string) (*rmr.Pool, []byte) {
	var data [2][]byte
	for i := range data {
		packed, err := os.ReadFile(storePath(format, name, i+1))
		c.must(err)
		r, err := gzip.NewReader(bytes.NewReader(packed))
		c.must(err)
		image, err := io.ReadAll(r)
		c.must(err)
		h := c.addHost(simdisk.Options{})
		h.medium.Poke(image, 0)
		h.boot = 9
		data[i] = image[dataOffset:][:poolSize]
		h.start()
	}
	if bytes.Equal(data[0], data[1]) != (name == "clean") {
		c.Fatal("the stores are not what their name says")
	}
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
			if *record {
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
