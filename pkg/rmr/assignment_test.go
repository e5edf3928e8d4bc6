package rmr_test

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/rmr-nbd/rmr/pkg/rmr"
)

// command holds the pool as no host, for as long as f runs.
func (c *cluster) command(evict string, f func(*rmr.Pool)) {
	c.Helper()
	p := c.open(c.gateway(), rmr.PoolConfig{Evict: evict})
	c.must(p.Wait(ctx))
	f(p)
	c.must(p.Close())
}

func (c *cluster) expectEnd(cfg rmr.PoolConfig, want error) {
	c.Helper()
	if err := c.open(c.gateway(), cfg).Wait(ctx); !errors.Is(err, want) {
		c.Fatalf("%+v ended with %v; want %v", cfg, err, want)
	}
}

func (c *cluster) serveAs(g gateway, cfg rmr.PoolConfig) *rmr.Pool {
	c.Helper()
	p := c.open(g, cfg)
	c.must(p.Wait(ctx))
	return p
}

func TestOnlyTheAssignedHostServes(t *testing.T) {
	withCluster(t, 3, func(c *cluster) {
		c.create(0)
		c.expectEnd(rmr.PoolConfig{Assignee: "a"}, rmr.ErrNotAssigned)
		c.command("", func(p *rmr.Pool) {
			c.refused(p.Assign(ctx, "", false), "1 to 253 bytes")
			c.refused(p.Assign(ctx, "a\nb", false), "printable")
			c.must(p.Assign(ctx, "a", false))
			c.must(p.Assign(ctx, "a", false))
			c.refused(p.Assign(ctx, "a", true), "to a alone")
			if err := p.Assign(ctx, "b", false); !errors.Is(err, rmr.ErrAssigned) {
				c.Fatalf("a second host: %v", err)
			}
		})
		c.expectEnd(rmr.PoolConfig{Assignee: "b"}, rmr.ErrNotAssigned)
		c.expectEnd(rmr.PoolConfig{Assignee: "b", Takeover: true}, rmr.ErrNotAssigned)
		a := c.serveAs(c.gateway(), rmr.PoolConfig{Assignee: "a"})
		c.write(a, pattern(1, 4096), 0)
		c.refused(a.Unassign(ctx, "a"), "must be evicted")
		c.expectEnd(rmr.PoolConfig{Evict: "b"}, rmr.ErrHeld)

		c.command("a", func(p *rmr.Pool) {
			c.must(p.Unassign(ctx, "a"))
			c.must(p.Unassign(ctx, "a"))
			c.must(p.Assign(ctx, "b", false))
		})
		if _, err := a.WriteAt(pattern(2, 4096), 0); !errors.Is(err, rmr.ErrFenced) {
			c.Fatalf("the evicted host's write: %v", err)
		}
		c.expectEnd(rmr.PoolConfig{Assignee: "a"}, rmr.ErrNotAssigned)
		c.expect(c.serveAs(c.gateway(), rmr.PoolConfig{Assignee: "b"}), pattern(1, 4096), 0)
	})
}

func TestAnAssignedHostKeepsThePoolWhileItsGatewayIsAway(t *testing.T) {
	withCluster(t, 2, func(c *cluster) {
		c.create(0)
		c.command("", func(p *rmr.Pool) { c.must(p.Assign(ctx, "a", false)) })
		first := c.gateway()
		c.write(c.serveAs(first, rmr.PoolConfig{Assignee: "a", Attachment: 7}), pattern(1, 4096), 0)
		first.mem.Kill(false)
		c.expectEnd(rmr.PoolConfig{}, rmr.ErrHeld)
		c.expect(c.serveAs(c.gateway(), rmr.PoolConfig{Assignee: "a", Attachment: 7, Resumed: true}), pattern(1, 4096), 0)

		operator := c.serveAs(c.gateway(), rmr.PoolConfig{Takeover: true})
		if left := operator.Status().Assignees; left != nil {
			c.Errorf("a takeover has left it assigned to %v", left)
		}
	})
}

func TestARecoveryEndsAnAssignmentThatMayBeOutOfDate(t *testing.T) {
	withCluster(t, 2, func(c *cluster) {
		c.create(0)
		c.command("", func(p *rmr.Pool) { c.must(p.Assign(ctx, "a", false)) })
		c.must(c.serveAs(c.gateway(), rmr.PoolConfig{Assignee: "a"}).Close())
		c.hosts[1].kill()
		p := c.open(c.gateway(), rmr.PoolConfig{})
		c.must(p.Recover(ctx, 1))
		c.must(p.Assign(ctx, "b", false))
	})
}

func TestHostsShareAPool(t *testing.T) {
	withCluster(t, 2, func(c *cluster) {
		c.create(0)
		hosts := []string{"a", "b", "c", strings.Repeat("d", 253)}
		c.command("", func(p *rmr.Pool) {
			for _, host := range hosts {
				c.must(p.Assign(ctx, host, true))
			}
			c.refused(p.Assign(ctx, "e", true), "at most 4 hosts")
			c.refused(p.Assign(ctx, "a", false), "to be shared")
		})
		a := c.serveAs(c.gateway(), rmr.PoolConfig{Assignee: "a", Migratable: true, Attachment: 1})
		if s := a.Status(); !s.Shared || !slices.Equal(s.Assignees, hosts) {
			c.Fatalf("status: %+v", s)
		}
		c.write(a, pattern(1, 4096), 0)
		c.must(a.Unassign(ctx, "c"))
		c.expectEnd(rmr.PoolConfig{Assignee: "c", Migratable: true}, rmr.ErrNotAssigned)

		// The device of b has outlived its gateway, while a has served.
		b := c.open(c.gateway(), rmr.PoolConfig{Assignee: "b", Migratable: true, Attachment: 2, Resumed: true})
		c.expect(b, pattern(1, 4096), 0)
	})
}

func TestPropertiesAreKeptInThePool(t *testing.T) {
	withCluster(t, 2, func(c *cluster) {
		cfg := rmr.CreateConfig{Name: "vol", Size: poolSize, Members: c.members(), Properties: map[string]string{"a b": "c"}}
		c.refused(c.gateway().Create(ctx, cfg), `property "a b"`)
		cfg.Properties = map[string]string{"origin": "x=y z", "fresh": "yes"}
		c.must(c.gateway().Create(ctx, cfg))
		c.command("", func(p *rmr.Pool) {
			c.must(p.SetProperty(ctx, "fresh", ""))
			c.must(p.SetProperty(ctx, "owner", "größe"))
			c.refused(p.SetProperty(ctx, "owner", "a\nb=c"), "printable")
			c.refused(p.SetProperty(ctx, "long", strings.Repeat("x", 384)), "384 bytes in all")
		})
		for _, h := range c.hosts {
			h.stop()
			h.start()
		}
		s, err := c.gateway().Survey(ctx, "vol", c.members())
		c.must(err)
		if want := map[string]string{"origin": "x=y z", "owner": "größe"}; !maps.Equal(s.Properties, want) {
			c.Errorf("got %v, want %v", s.Properties, want)
		}
	})
}
