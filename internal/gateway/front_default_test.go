package gateway

import (
	"testing"

	"github.com/rmr-nbd/rmr/internal/gateway/listen"
	"github.com/rmr-nbd/rmr/internal/gateway/nbdtest"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

// expectNamesOnly demands that a pool is reached by its name, and not by the empty one.
func expectNamesOnly(t *testing.T, g *Gateway, a listen.Addr, pool string) {
	t.Helper()
	_, err := g.Await(t.Context(), pool)
	check(t, err)
	dial(t, a, pool)
	if c, err := nbdtest.Dial(a.Network, a.Address, ""); err == nil {
		c.Close()
		t.Errorf("the empty name reaches pool %s", pool)
	}
}

func TestTheEmptyNameNeverMovesToAnotherPool(t *testing.T) {
	for name, overlap := range map[string]bool{"joins": true, "follows": false} {
		t.Run(name, func(t *testing.T) {
			newRunDir(t)
			m := newMember(t)
			a, b := newPool(t, "a", m), newPool(t, "b", m)
			b.Listen = a.Listen
			g := start(t, Config{Dynamic: true})
			add(t, g, a)
			check(t, g.Remove(t.Context(), "a", false))
			add(t, g, a)
			dial(t, a.Listen[0], "")
			if overlap {
				add(t, g, b)
			}
			check(t, g.Remove(t.Context(), "a", false))
			if !overlap {
				add(t, g, b)
			}
			expectNamesOnly(t, g, a.Listen[0], "b")
		})
	}
}

func TestTheEmptyNameIsRefusedWhileOneOfTwoPoolsWaits(t *testing.T) {
	newRunDir(t)
	away := newMember(t)
	late, early := newPool(t, "late", away), newPool(t, "early", newMember(t))
	early.Listen = late.Listen
	away.stop()
	expectNamesOnly(t, serve(t, late, early), late.Listen[0], "early")
}

func TestTheEmptyNameAcrossRestarts(t *testing.T) {
	l := newLineage(t, "unix")
	l.stop()
	l.start()
	await(t, l.gateway, 0, rmr.Healthy)
	expect(t, dial(t, l.addr, ""), []byte("kept"), 0)

	heir := newPool(t, "heir", l.member)
	heir.Listen = l.config.Pools[0].Listen
	l.config.Pools = []PoolConfig{heir}
	for range 2 {
		l.stop()
		l.start()
		expectNamesOnly(t, l.gateway, l.addr, "heir")
	}
}
