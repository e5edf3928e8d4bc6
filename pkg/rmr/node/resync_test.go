package node

import (
	"bytes"
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/rmr-nbd/rmr/internal/sim/simdisk"
)

// startResync has member 2 fetch all of a new pool from member 1.
func (c *cluster) startResync(name string, sourceHook func(simdisk.Op, int64) error) *pool {
	p := c.newPool(name, 16*testChunk)
	p.fill(1)
	p.assemble(1, true)
	p.disk(1).hook = sourceHook
	c.must(p.poll(2))
	return p
}

func (p *pool) expectSynced(id int) {
	p.c.Helper()
	if health := p.report(id).Health; !health.Synced {
		p.c.Fatalf("pool %s has %d bytes left: %s", p.shape.Name, health.Dirty[ownMap], health.Problem)
	}
	if !bytes.Equal(p.stored(1), p.stored(2)) {
		p.c.Fatalf("the members of pool %s differ", p.shape.Name)
	}
}

func TestStuckDisksDoNotStarveTheResyncOfOtherPools(t *testing.T) {
	for _, pools := range []int{1, 40} { // the second is more than a session has permits
		t.Run(fmt.Sprint(pools), func(t *testing.T) {
			withCluster(t, func(c *cluster) {
				stuck, waiting := true, 0
				stick := func(op simdisk.Op, _ int64) error {
					if op == simdisk.OpTry {
						return syscall.EAGAIN
					}
					if op == simdisk.OpRead {
						waiting++
						c.mon.Lock()
						c.mon.Until(func() bool { return !stuck })
						c.mon.Unlock()
					}
					return nil
				}
				var all []*pool
				for i := range pools {
					all = append(all, c.startResync(fmt.Sprint("stuck", i), stick))
				}
				c.rt.Sleep(5 * time.Minute)
				healthy := c.startResync("healthy", nil)
				c.rt.Sleep(3 * time.Second)
				healthy.expectSynced(2)

				before := waiting
				c.rt.Sleep(5 * time.Minute)
				if before == 0 || waiting != before {
					c.Errorf("%d reads waited for the stuck disks, and later %d", before, waiting)
				}
				if problem := all[0].info(2).Problem; problem == "" {
					c.Error("the member does not say that it cannot fetch")
				}

				c.mon.Lock()
				stuck = false
				c.mon.Broadcast()
				c.mon.Unlock()
				c.rt.Sleep(time.Minute)
				for _, p := range all {
					p.expectSynced(2)
				}
				if paths := c.hosts[2].node.PeerPaths(); len(paths) != 0 {
					c.Errorf("%d paths to the peer stay open", len(paths))
				}
			})
		})
	}
}

func TestBusyPoolsShareOneSession(t *testing.T) {
	withCluster(t, func(c *cluster) {
		most := 0
		slow := func(op simdisk.Op, _ int64) error {
			if op == simdisk.OpRead {
				most = max(most, len(c.hosts[2].node.PeerPaths()))
				c.rt.Sleep(100 * time.Millisecond)
			}
			return nil
		}
		var all []*pool
		for i := range 12 {
			all = append(all, c.startResync(fmt.Sprint("vol", i), slow))
		}
		c.rt.Sleep(3 * time.Second)
		for _, p := range all {
			p.expectSynced(2)
		}
		if most != 1 {
			c.Errorf("the node had %d sessions to its peer", most)
		}
	})
}

func TestOthersFetchWhatTheSourceNeverFetched(t *testing.T) {
	withCluster(t, func(c *cluster) {
		p := c.newPool("vol", 16*testChunk)
		p.fill(1)
		p.assemble(1, true)  // member 2 has every chunk to fetch, and is never polled
		p.assemble(2, false) // the pool is recovered from it
		c.must(p.poll(1))
		c.rt.Sleep(3 * time.Second)
		p.expectSynced(1)
	})
}
