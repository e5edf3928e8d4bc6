package rmr_test

import (
	"strings"
	"testing"

	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

func TestAnErrorNamesTheAddressOfAStoppedNodeOnce(t *testing.T) {
	withCluster(t, 3, func(c *cluster) {
		down := c.hosts[2]
		addr := rtrs.FormatPaths(down.paths())
		g := c.gateway()
		wantOnce := func(doing string, err error) {
			t.Helper()
			if err == nil || strings.Count(err.Error(), addr) != 1 {
				t.Errorf("%s: got %v, want %s once", doing, err, addr)
			}
		}
		c.must(g.Create(ctx, rmr.CreateConfig{Name: "vol", Size: poolSize, Members: c.members(c.hosts[:2]...)}))
		down.stop()

		wantOnce("creating a pool", c.gateway().Create(ctx, rmr.CreateConfig{Name: "new", Size: poolSize, Members: c.members()}))
		_, err := c.gateway().Survey(ctx, "vol", c.members(down))
		wantOnce("surveying a pool", err)

		p := c.open(c.gateway(), rmr.PoolConfig{Members: c.members(c.hosts[:2]...)})
		c.await(p, rmr.Healthy)
		_, err = p.AddMember(ctx, down.paths())
		wantOnce("adding a member", err)
	})
}
