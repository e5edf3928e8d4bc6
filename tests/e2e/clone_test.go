//go:build integration

package e2e

import (
	"slices"
	"testing"

	"github.com/rmr-nbd/rmr/internal/rig"
)

// A node of release 1 would forget that a clone is unfinished.
func TestACloneRefusesANodeOfRelease1(t *testing.T) {
	old, _ := releases(t)
	h := newHost(t)
	p := h.Create("vol", mib, h.Stords(1)).Serve()
	h.Run("rmr-nbd", "snapshot", "create", "vol", "one")
	nodes := []*rig.Stord{p.Members[0], h.With(old).NewStord().Start()}
	h.Expect(1, "member 2 .*too old for clones", slices.Concat([]string{"rmr-nbd", "clone", "vol@one", "twin"}, rig.MemberFlags(nodes...))...)
	for _, node := range nodes {
		h.Run("test", "!", "-e", node.File("twin"))
	}
}
