package rmr_test

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rmr-nbd/rmr/internal/sim/simdisk"
	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/rmr/node"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// hangingDisks gives each pool a disk of its own. Reads of the pools called stuck… hang until thaw is closed.
type hangingDisks struct {
	*host
	hanging atomic.Int64
	thaw    chan struct{}
}

func (s *hangingDisks) Provide(pool string) (node.Disk, error) {
	return simdisk.New(simdisk.Options{}).Open(func(op simdisk.Op, off, _ int64) error {
		if !strings.HasPrefix(pool, "stuck") || !inData(off) {
			return nil
		}
		if op == simdisk.OpTry {
			return errors.ErrUnsupported
		}
		if op == simdisk.OpRead {
			s.hanging.Add(1)
			<-s.thaw
		}
		return nil
	}), nil
}

func TestStuckPoolsStarveNoOtherAndIdleOnesTakeNothing(t *testing.T) {
	withCluster(t, 0, func(c *cluster) {
		h := c.addHost(simdisk.Options{})
		disks := &hangingDisks{host: h, thaw: make(chan struct{})}
		h.endpoint = rtrs.NewEndpoint(rtrs.Config{Mem: c.net.Host(h.name)})
		var err error
		h.node, err = node.New(node.Config{Endpoint: h.endpoint, Listen: h.paths(), Storage: disks, NoChecksums: true})
		c.must(err)
		c.must(h.node.Listen())
		endpoint := rtrs.NewEndpoint(rtrs.Config{Mem: c.net.Host("g1")})
		client, err := rmr.NewClient(rmr.ClientConfig{Endpoint: endpoint, Pools: rmr.MaxPools})
		c.must(err)
		c.cleanups = append(c.cleanups, client.Close, endpoint.Close)
		open := func(name string) *rmr.Pool {
			c.must(client.Create(ctx, rmr.CreateConfig{Name: name, Size: poolSize, Members: c.members()}))
			p, err := client.Open(rmr.PoolConfig{Name: name, Members: c.members()})
			c.must(err)
			c.cleanups = append([]func(){func() { _ = p.Close() }}, c.cleanups...)
			c.must(p.Wait(ctx))
			return p
		}
		bystander := open("bystander")
		var stuck []*rmr.Pool
		for i := range 10 {
			stuck = append(stuck, open(fmt.Sprint("stuck", i)))
		}

		var reads sync.WaitGroup
		defer reads.Wait()
		defer close(disks.thaw)
		for i, p := range stuck {
			for block := range int64(200) {
				reads.Add(1)
				p.Submit(&rmr.Request{Offset: block * 4096, Data: make([]byte, 4096), Done: func(error, *sched.Batch) { reads.Done() }}, nil)
			}
			time.Sleep(10 * time.Millisecond)
			synctest.Wait()
			if inFlight := p.Status().Members[0].Paths[0].InFlight; i == 0 && inFlight != 128 {
				c.Errorf("a busy pool among idle ones has %d requests in flight", inFlight)
			}
		}
		if disks.hanging.Load() == 0 {
			c.Fatal("no read hangs")
		}
		began := time.Now()
		c.write(bystander, pattern(1, poolSize), 0)
		if took := time.Since(began); took > 100*time.Millisecond {
			c.Errorf("the bystander's write took %v", took)
		}
	})
}

func TestAClientOpensAtMostItsPools(t *testing.T) {
	withCluster(t, 1, func(c *cluster) {
		endpoint := rtrs.NewEndpoint(rtrs.Config{Mem: c.net.Host("g1")})
		_, err := rmr.NewClient(rmr.ClientConfig{Endpoint: endpoint, Pools: rmr.MaxPools + 1})
		c.refused(err, "from 1 to 256")
		client, err := rmr.NewClient(rmr.ClientConfig{Endpoint: endpoint, Pools: rmr.MaxPools})
		c.must(err)
		c.cleanups = append(c.cleanups, client.Close, endpoint.Close)
		var last *rmr.Pool
		for range rmr.MaxPools {
			last = c.open(gateway{Client: client}, rmr.PoolConfig{})
		}
		_, err = client.Open(rmr.PoolConfig{Name: "vol", Members: c.members()})
		c.refused(err, "made for 256 pools")
		c.must(last.Close())
		c.open(gateway{Client: client}, rmr.PoolConfig{})
	})
}
