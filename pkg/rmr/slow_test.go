package rmr_test

import (
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/rmr-nbd/rmr/internal/sim/simdisk"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

// writeUntilAside writes until the first member is set aside.
func (c *cluster) writeUntilAside(p *rmr.Pool) {
	c.Helper()
	data := pattern(1, block)
	c.lag.Store(&lag{c.hosts[0], 100 * time.Millisecond})
	for deadline := time.Now().Add(time.Minute); p.Status().State == rmr.Healthy; c.write(p, data, 0) {
		if time.Now().After(deadline) {
			c.Fatalf("%+v", p.Status())
		}
	}
	if m := p.Status().Members[0]; m.State != rmr.MemberFailed || !m.Slow || !strings.Contains(m.Reason, "set aside") {
		c.Fatalf("%+v", m)
	}
}

func TestAnOperatorEndsAMembersTimeAside(t *testing.T) {
	for name, command := range map[string]func(c *cluster, p *rmr.Pool) error{
		"enable": func(_ *cluster, p *rmr.Pool) error { return p.EnableMember(ctx, 1) },
		"replace": func(c *cluster, p *rmr.Pool) error {
			h := c.addHost(simdisk.Options{})
			h.start()
			return p.ReplaceMember(ctx, 1, h.paths())
		},
	} {
		t.Run(name, func(t *testing.T) {
			withCluster(t, 3, func(c *cluster) {
				p := c.serve(0)
				c.writeUntilAside(p)
				c.must(command(c, p))
				time.Sleep(5 * time.Second)
				if s := p.Status(); s.State != rmr.Healthy || s.Members[0].Slow {
					c.Errorf("%+v", s)
				}
			})
		})
	}
}

func TestAMemberReturnsFromAsideWhenAnotherFindsABadBlock(t *testing.T) {
	withCluster(t, 3, func(c *cluster) {
		p := c.serve(0)
		data := pattern(2, block)
		c.write(p, data, chunk)
		c.writeUntilAside(p)
		for _, h := range c.hosts[1:] {
			c.must(h.medium.Open(nil).WriteDurable(pattern(3, block), dataOffset+chunk))
		}
		if _, err := p.ReadAt(make([]byte, block), chunk); err == nil {
			c.Fatal("a block that is bad on all complete members was read")
		}
		c.await(p, rmr.Healthy)
		c.expect(p, data, chunk)
	})
}

func TestAResyncAvoidsASlowPeer(t *testing.T) {
	for slow := range 2 {
		withCluster(t, 3, func(c *cluster) {
			p, behind := c.serve(0), c.hosts[2]
			c.must(p.SetSyncDepth(ctx, 1))
			behind.stop()
			data := pattern(1, poolSize)
			c.write(p, data, 0)
			var reads atomic.Int64
			c.hosts[slow].setHook(func(op simdisk.Op, off, _ int64) error {
				if op == simdisk.OpTry {
					return syscall.EAGAIN
				}
				if op == simdisk.OpRead && inData(off) {
					reads.Add(1)
					time.Sleep(50 * time.Millisecond)
				}
				return nil
			})
			behind.start()
			c.await(p, rmr.Healthy)
			c.expectStored(data, 0, behind)
			if n := reads.Load(); n != 1 {
				c.Errorf("the slow peer served %d of %d chunks, and one is enough to measure it", n, poolSize/chunk)
			}
		})
	}
}
