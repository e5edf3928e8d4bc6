package rmr_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rmr-nbd/rmr/internal/sim/simdisk"
	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/rmr/node"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// shelf is a node with a disk for every pool. It listens on the ports 1 and 2.
type shelf struct {
	name string
	mem  *rtrs.MemHost
	node *node.Node
}

func (shelf) Provide(string) (node.Disk, error) { return simdisk.New(simdisk.Options{}).Open(nil), nil }
func (shelf) Discard(string) error              { return nil }
func (shelf) Explain(string) error              { return nil }

func (s shelf) at(port int) []rtrs.Addr {
	return []rtrs.Addr{{Scheme: rtrs.SchemeMem, Host: s.name, Port: port}}
}

func (c *cluster) shelf(name string) shelf {
	s := shelf{name: name, mem: c.net.Host(name)}
	endpoint := rtrs.NewEndpoint(rtrs.Config{Mem: s.mem})
	var err error
	s.node, err = node.New(node.Config{
		Endpoint: endpoint, Listen: slices.Concat(s.at(1), s.at(2)), Storage: s, Boot: [16]byte{1}, MaxStores: 1000,
	})
	c.must(err)
	c.must(s.node.Listen())
	c.cleanups = append(c.cleanups, func() { _ = s.node.Close() }, endpoint.Close)
	return s
}

func (c *cluster) createOn(g gateway, name string, members ...[]rtrs.Addr) {
	c.Helper()
	c.must(g.Create(ctx, rmr.CreateConfig{Name: name, Size: chunk, Members: members}))
}

func (c *cluster) list(members ...[]rtrs.Addr) rmr.Listing {
	c.Helper()
	all, err := c.gateway().List(ctx, rmr.ListConfig{Members: members})
	c.must(err)
	return all
}

func (c *cluster) expectNodes(all rmr.Listing, want string) {
	c.Helper()
	var nodes []string
	for _, n := range all.Nodes {
		nodes = append(nodes, fmt.Sprint(n.Address, n.Aliases, n.State))
	}
	if got := strings.Join(nodes, "; "); got != want {
		c.Errorf("the nodes are\n%s, want\n%s", got, want)
	}
}

func TestListTellsNodesAndPoolsApart(t *testing.T) {
	withCluster(t, 0, func(c *cluster) {
		a, b, d, e := c.shelf("a"), c.shelf("b"), c.shelf("d"), c.shelf("e")
		g := c.gateway()
		c.createOn(g, "vol", a.at(1), b.at(1))
		c.createOn(g, "bridge", b.at(2), d.at(1))
		c.createOn(g, "vol", d.at(1), e.at(1))
		c.createOn(g, "apart", c.shelf("f").at(1))
		served := c.open(g, rmr.PoolConfig{Members: [][]rtrs.Addr{e.at(1)}})
		status := c.await(served, rmr.Healthy)

		all := c.list(a.at(2), a.at(1))
		c.expectNodes(all, "mem://a:2[mem://a:1]up; mem://b:1[]up; mem://d:1[]up; mem://e:1[]up")
		if len(all.Pools) != 3 || all.Pools[0].Pool != "bridge" {
			t.Fatalf("the pools are %+v", all.Pools)
		}
		for _, p := range all.Pools {
			want := "waiting, 2 copies, held by "
			if p.ID == status.ID {
				want = "healthy, 2 copies, held by g1"
			}
			if got := fmt.Sprintf("%s, %d copies, held by %s", p.State, p.Copies, p.Holder); got != want || p.Size != chunk {
				t.Errorf("got %+v, want %s", p, want)
			}
		}
		if now := served.Status(); now.View != status.View || now.State != rmr.Healthy {
			t.Errorf("the listing has disturbed the pool: %+v", now)
		}
	})
}

func TestListWaitsOnceForASilentNode(t *testing.T) {
	withCluster(t, 0, func(c *cluster) {
		const pools = 256
		a, silent := c.shelf("a"), c.shelf("silent")
		g := c.gateway()
		for i := range pools {
			c.createOn(g, fmt.Sprintf("%064d", i), a.at(1), silent.at(1))
		}
		silent.mem.Kill(true)
		start := time.Now() // of the fake clock
		all := c.list(a.at(1))
		if took := time.Since(start); took < time.Second || took > 5*time.Second {
			t.Errorf("it took %v", took)
		}
		c.expectNodes(all, "mem://a:1[]up; mem://silent:1[]down")
		whole := slices.DeleteFunc(all.Pools, func(p rmr.PoolSummary) bool { return p.Size != chunk || p.Copies != 1 })
		if len(whole) != pools {
			t.Errorf("%d pools have their size and one copy", len(whole))
		}

		hurried, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		start = time.Now()
		_, err := c.gateway().List(hurried, rmr.ListConfig{Members: [][]rtrs.Addr{a.at(1)}})
		if took := time.Since(start); !errors.Is(err, context.DeadlineExceeded) || took > 2*time.Second {
			t.Errorf("with a deadline: %v after %v", err, took)
		}
	})
}

func TestListOfMoreStoresThanAMessageTakes(t *testing.T) {
	withCluster(t, 0, func(c *cluster) {
		a := c.shelf("a")
		var names []string
		for i := range 513 {
			name := fmt.Sprintf("%064d", i)
			names = append(names, name)
			d, _ := a.Provide(name)
			c.must(node.Label(d, name))
			c.must(a.node.Attach(name, d))
		}
		all := c.list(a.at(1))
		if !slices.Equal(all.Nodes[0].Labels, names) || len(all.Pools) != 0 {
			t.Errorf("%d labels and %d pools: %s", len(all.Nodes[0].Labels), len(all.Pools), all.Nodes[0].Reason)
		}
	})
}

func TestListCountsNoCopyOnAWitness(t *testing.T) {
	withCluster(t, 0, func(c *cluster) {
		a, b, w := c.shelf("a"), c.shelf("b"), c.shelf("w")
		g := c.gateway()
		members := [][]rtrs.Addr{a.at(1), b.at(1)}
		c.must(g.Create(ctx, rmr.CreateConfig{Name: "vol", Size: poolSize, Members: members, Witness: w.at(1)}))
		c.await(c.open(g, rmr.PoolConfig{Members: members}), rmr.Healthy)
		all := c.list(w.at(1))
		c.expectNodes(all, "mem://w:1[]up; mem://a:1[]up; mem://b:1[]up")
		if p := all.Pools[0]; p.State != rmr.Healthy || p.Copies != 2 || p.Size != poolSize {
			t.Errorf("got %+v", p)
		}
	})
}
