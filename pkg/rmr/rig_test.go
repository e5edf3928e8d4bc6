package rmr_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rmr-nbd/rmr/internal/sim/simdisk"
	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/rmr/node"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

const (
	chunk      = 128 << 10
	poolSize   = 32 * chunk
	dataOffset = 1 << 20
)

var ctx = context.Background()

// cluster is nodes and gateways on real goroutines, with a fake clock, network and disks.
type cluster struct {
	*testing.T
	net      *rtrs.MemNet
	hosts    []*host
	byName   sync.Map
	gateways int
	lag      atomic.Pointer[lag]
	cut      atomic.Pointer[map[[2]string]bool] // pairs of a gateway and a host that cannot reach each other
	cleanups []func()
}

// lag delays what gateways send to a host.
type lag struct {
	to *host
	by time.Duration
}

type diskHook func(op simdisk.Op, off, n int64) error

type host struct {
	c      *cluster
	name   string
	medium *simdisk.Medium
	hook   atomic.Pointer[diskHook]
	queues atomic.Bool // its disk takes writes in a queue
	boot   byte

	noChecksums bool  // its new stores have format 1
	deviceSize  int64 // if its disk cannot grow

	cannotPunch atomic.Bool
	frames      atomic.Int64 // that it has been sent

	mem      *rtrs.MemHost
	endpoint *rtrs.Endpoint
	node     *node.Node
}

func withCluster(t *testing.T, hosts int, test func(c *cluster)) {
	synctest.Test(t, func(t *testing.T) {
		c := &cluster{T: t}
		c.net = rtrs.NewMemNet(nil, c.fate)
		for range hosts {
			c.addHost(simdisk.Options{}).start()
		}
		defer func() {
			for _, h := range c.hosts {
				h.hook.Store(nil)
			}
			for _, cleanup := range c.cleanups {
				cleanup()
			}
			for _, h := range c.hosts {
				h.stop()
			}
		}()
		test(c)
	})
}

// withFormat1Cluster is withCluster for stores without checksums.
func withFormat1Cluster(t *testing.T, hosts int, test func(c *cluster)) {
	withCluster(t, 0, func(c *cluster) {
		for range hosts {
			h := c.addHost(simdisk.Options{})
			h.noChecksums = true
			h.start()
		}
		test(c)
	})
}

func (c *cluster) fate(from, to rtrs.Addr) rtrs.MemFate {
	fate := rtrs.MemFate{Delay: 100 * time.Microsecond}
	if l := c.lag.Load(); l != nil && from.Host[0] == 'g' && to.Host == l.to.name {
		fate.Delay += l.by
	}
	if cut := c.cut.Load(); cut != nil {
		fate.Lose = (*cut)[[2]string{from.Host, to.Host}]
	}
	if h, ok := c.byName.Load(to.Host); ok {
		h.(*host).frames.Add(1)
	}
	return fate
}

func (c *cluster) must(err error) {
	c.Helper()
	if err != nil {
		c.Fatal(err)
	}
}

func (c *cluster) refused(err error, words string) {
	c.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		c.Fatalf("got %v, want an error with %q", err, words)
	}
}

func (c *cluster) addHost(o simdisk.Options) *host {
	h := &host{c: c, name: fmt.Sprintf("n%d", len(c.hosts)+1), medium: simdisk.New(o), boot: 1}
	c.hosts = append(c.hosts, h)
	c.byName.Store(h.name, h)
	return h
}

func (h *host) paths() []rtrs.Addr {
	return []rtrs.Addr{{Scheme: rtrs.SchemeMem, Host: h.name, Port: 1}}
}

func (h *host) Discard(string) error { return nil }
func (h *host) Explain(string) error { return nil }

func (h *host) Room(string) (node.Room, error) {
	return node.Room{Sector: h.medium.Open(nil).SectorSize()}, nil
}

func (h *host) Provide(string) (node.Disk, error) {
	return queuedDisk{h, h.medium.Open(func(op simdisk.Op, off, n int64) error {
		if hook := h.hook.Load(); hook != nil {
			return (*hook)(op, off, n)
		}
		return nil
	})}, nil
}

type queuedDisk struct {
	host *host
	*simdisk.Handle
}

func (d queuedDisk) StartWriteAt(p []byte, off int64, done func(error, *sched.Batch), _ *sched.Batch) bool {
	queues := d.host.queues.Load()
	if queues {
		go func() { done(d.WriteAt(p, off), nil) }()
	}
	return queues
}

func (d queuedDisk) Zeroing() (punch, inPlace bool) { return !d.host.cannotPunch.Load(), true }

func (d queuedDisk) Room() (free int64, fixed bool, err error) {
	if size := d.host.deviceSize; size != 0 {
		return size, true, nil
	}
	return 1 << 62, false, nil
}

// inData reports whether an offset on the disk lies in the data of a pool of poolSize.
func inData(off int64) bool { return dataOffset <= off && off < dataOffset+poolSize }

func (h *host) setHook(hook diskHook) { h.hook.Store(&hook) }

func (h *host) start() {
	h.mem = h.c.net.Host(h.name)
	h.endpoint = rtrs.NewEndpoint(rtrs.Config{Mem: h.mem})
	var err error
	h.node, err = node.New(node.Config{
		Endpoint: h.endpoint, Listen: h.paths(), Storage: h, Boot: [16]byte{h.boot}, NoChecksums: h.noChecksums,
		OnCommand: func(pool string, payload []byte) ([]byte, error) {
			return fmt.Appendf(nil, "%s %s %s", h.name, pool, payload), nil
		},
	})
	h.c.must(err)
	d, _ := h.Provide("")
	if err := h.node.Attach("vol", d); !errors.Is(err, node.ErrNoStore) {
		h.c.must(err)
	}
	h.c.must(h.node.Listen())
}

func (h *host) stop() {
	if h.node != nil {
		_ = h.node.Close() // after a kill it fails
		h.endpoint.Close()
		h.node = nil
	}
}

func (h *host) kill() {
	h.mem.Kill(false)
	h.medium.Kill()
	h.stop()
}

func (h *host) powerCut() {
	h.medium.PowerCut(rand.New(rand.NewPCG(1, 2)), false)
	h.boot++
	h.kill()
}

func (c *cluster) members(hosts ...*host) (all [][]rtrs.Addr) {
	if hosts == nil {
		hosts = c.hosts
	}
	for _, h := range hosts {
		all = append(all, h.paths())
	}
	return all
}

// gateway is a client on a host of its own.
type gateway struct {
	*rmr.Client
	mem *rtrs.MemHost
}

func (c *cluster) gateway() gateway {
	c.gateways++
	name := fmt.Sprintf("g%d", c.gateways)
	mem := c.net.Host(name)
	endpoint := rtrs.NewEndpoint(rtrs.Config{Mem: mem, Name: name})
	client, err := rmr.NewClient(rmr.ClientConfig{Endpoint: endpoint, Name: name})
	c.must(err)
	c.cleanups = append(c.cleanups, client.Close, endpoint.Close)
	return gateway{client, mem}
}

func (c *cluster) create(copies int) {
	c.must(c.gateway().Create(ctx, rmr.CreateConfig{Name: "vol", Size: poolSize, MinCopies: copies, Members: c.members()}))
}

func (c *cluster) open(g gateway, cfg rmr.PoolConfig) *rmr.Pool {
	if cfg.Name = "vol"; cfg.Members == nil {
		cfg.Members = c.members()
	}
	p, err := g.Open(cfg)
	c.must(err)
	c.cleanups = append([]func(){func() { _ = p.Close() }}, c.cleanups...)
	return p
}

// serve makes a pool on all hosts, and returns it healthy.
func (c *cluster) serve(copies int) *rmr.Pool {
	c.create(copies)
	return c.openHealthy()
}

func (c *cluster) openHealthy() *rmr.Pool {
	p := c.open(c.gateway(), rmr.PoolConfig{})
	c.await(p, rmr.Healthy)
	return p
}

func (c *cluster) await(p *rmr.Pool, state rmr.State) rmr.Status {
	c.Helper()
	for deadline := time.Now().Add(3 * time.Minute); p.Status().State != state; time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			c.Fatalf("the pool is not %s: %+v", state, p.Status())
		}
	}
	return p.Status()
}

func pattern(seed uint64, n int) []byte {
	p := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8), byte(seed >> 16)}).Read(p)
	return p
}

func (c *cluster) write(p *rmr.Pool, data []byte, off int64) {
	c.Helper()
	_, err := p.WriteAt(data, off)
	c.must(err)
}

func (c *cluster) expect(p *rmr.Pool, want []byte, off int64) {
	c.Helper()
	got := make([]byte, len(want))
	_, err := p.ReadAt(got, off)
	if c.must(err); !bytes.Equal(got, want) {
		c.Fatalf("the %d bytes at %d are wrong", len(want), off)
	}
}

func (c *cluster) expectStored(want []byte, off int64, hosts ...*host) {
	c.Helper()
	for _, h := range hosts {
		got := make([]byte, len(want))
		if h.medium.Peek(got, dataOffset+off); !bytes.Equal(got, want) {
			c.Fatalf("the %d bytes at %d on %s are wrong", len(want), off, h.name)
		}
	}
}

// load writes and checks a region from each of several goroutines, until stop is
// called, which returns what the pool must hold.
func (c *cluster) load(p *rmr.Pool) (stop func() []byte) {
	const workers, region = 4, poolSize / 4
	model := make([]byte, poolSize)
	var done atomic.Bool
	var wg sync.WaitGroup
	for w := range workers {
		wg.Go(func() {
			rng, got := rand.New(rand.NewPCG(uint64(w), 0)), make([]byte, 9000)
			for !done.Load() {
				off, n := w*region+rng.IntN(region-len(got)), 1+rng.IntN(len(got))
				var err error
				switch want := model[off : off+n]; rng.IntN(8) {
				case 0:
					err = p.Flush()
				case 1:
					clear(want)
					err = p.Zero(int64(off), int64(n))
				case 2, 3, 4:
					copy(want, pattern(rng.Uint64(), n))
					_, err = p.WriteAt(want, int64(off))
				default:
					if _, err = p.ReadAt(got[:n], int64(off)); err == nil && !bytes.Equal(got[:n], want) {
						err = fmt.Errorf("the %d bytes at %d are wrong", n, off)
					}
				}
				if err != nil {
					c.Error(err)
					return
				}
				time.Sleep(time.Duration(rng.IntN(20_000)) * time.Microsecond)
			}
		})
	}
	stop = func() []byte {
		done.Store(true)
		wg.Wait()
		return model
	}
	c.cleanups = append([]func(){func() { done.Store(true) }}, c.cleanups...)
	return stop
}

// stick blocks the host's disk until the test ends.
func (h *host) stick() {
	h.setHook(func(op simdisk.Op, _, _ int64) error {
		for h.hook.Load() != nil && op != simdisk.OpTry {
			time.Sleep(time.Second)
		}
		return syscall.EAGAIN
	})
}

// flushSlowly makes each flush take 30 s, with progress.
func (h *host) flushSlowly() {
	h.setHook(func(op simdisk.Op, _, _ int64) error {
		for i := 0; op == simdisk.OpSync && i < 30; i++ {
			h.medium.Tick()
			time.Sleep(time.Second)
		}
		return nil
	})
}
