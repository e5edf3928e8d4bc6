package rmr_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"reflect"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/store"
)

const (
	sector = 512
	block  = 4096
	mib    = 1 << 20
)

// eachOfThree runs a test once for each host of a cluster of three.
func eachOfThree(t *testing.T, test func(c *cluster, h *host)) {
	for i, name := range []string{"member 1", "member 2", "member 3"} {
		t.Run(name, func(t *testing.T) {
			withCluster(t, 3, func(c *cluster) { test(c, c.hosts[i]) })
		})
	}
}

// rot changes a sector of the pool's data behind the member's back, in the same way on any host.
func (h *host) rot(off int64) { h.medium.Poke(bytes.Repeat([]byte{0xbd}, sector), dataOffset+off) }

func (h *host) peek(off int64, n int) []byte {
	p := make([]byte, n)
	h.medium.Peek(p, dataOffset+off)
	return p
}

// table returns where the host's checksums lie.
func (h *host) table() store.SumPlace {
	s, err := store.Open(h.medium.Open(nil))
	h.c.must(err)
	return s.SumPlace()
}

func (c *cluster) createSized(size int64) {
	c.must(c.gateway().Create(ctx, rmr.CreateConfig{Name: "vol", Size: size, Members: c.members()}))
}

// serveFull makes a pool that is full of flushed data, and returns that too.
func (c *cluster) serveFull(size int) (*rmr.Pool, []byte) {
	c.createSized(int64(size))
	p := c.openHealthy()
	model := pattern(1, size)
	c.write(p, model, 0)
	c.must(p.Flush())
	return p, model
}

// idle waits until the members have saved their checksums and cleared their intent.
func idle() { time.Sleep(30 * time.Second) }

// restartAll stops everything in order, so that only what is on the disks is left.
func (c *cluster) restartAll(p *rmr.Pool) *rmr.Pool {
	c.must(p.Close())
	for _, h := range c.hosts {
		h.stop()
		h.start()
	}
	return c.openHealthy()
}

// cutPower cuts that of the gateway and of all hosts.
func (c *cluster) cutPower(g gateway) {
	g.mem.Kill(false)
	for _, h := range c.hosts {
		h.powerCut()
	}
}

// blackout cuts the power of the gateway and all hosts, calls meanwhile, and serves the pool again.
func (c *cluster) blackout(g gateway, meanwhile func()) *rmr.Pool {
	c.cutPower(g)
	meanwhile()
	c.startAll()
	return c.openHealthy()
}

// polled returns the status after the gateway has heard from the members again.
func polled(p *rmr.Pool) rmr.Status {
	time.Sleep(3 * time.Second)
	return p.Status()
}

func (c *cluster) scrub(p *rmr.Pool, cfg rmr.ScrubConfig, want ...rmr.Difference) {
	c.Helper()
	result, err := p.Scrub(ctx, cfg)
	c.must(err)
	if !reflect.DeepEqual(result.Differences, append([]rmr.Difference{}, want...)) {
		c.Fatalf("the scrub found %+v, want %+v", result.Differences, want)
	}
}

func (c *cluster) expectEIO(p *rmr.Pool, off int64, n int) {
	c.Helper()
	if _, err := p.ReadAt(make([]byte, n), off); !errors.Is(err, syscall.EIO) {
		c.Fatalf("reading %d bytes at %d: got %v, want EIO", n, off, err)
	}
}

func (c *cluster) expectBadOffsets(p *rmr.Pool, want ...int64) {
	c.Helper()
	if s := polled(p); !slices.Equal(s.BadOffsets, want) || s.State != rmr.Healthy {
		c.Fatalf("want a healthy pool with the bad offsets %v: %+v", want, s)
	}
}

// expectNoBadBlocks has every member check every block.
func (c *cluster) expectNoBadBlocks(p *rmr.Pool) {
	c.Helper()
	c.scrub(p, rmr.ScrubConfig{})
	for _, m := range polled(p).Members {
		if m.BadBlocks != 0 {
			c.Fatalf("a false alarm: %+v", m)
		}
	}
}

// expectChecked shows that every member has a checksum for a block, by spoiling all copies
// alike. It leaves the block as it was.
func (c *cluster) expectChecked(p *rmr.Pool, model []byte, off int64) {
	c.Helper()
	for _, h := range c.hosts {
		h.rot(off)
	}
	c.expectEIO(p, off, block)
	c.write(p, model[off:][:block], off)
}

func (c *cluster) expectFormat(want int, hosts ...*host) {
	c.Helper()
	for _, h := range hosts {
		var version [4]byte
		h.medium.Peek(version[:], 8)
		if got := int(binary.LittleEndian.Uint32(version[:])); got != want {
			c.Fatalf("the store on %s has format %d, want %d", h.name, got, want)
		}
	}
}
