//go:build integration

package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/rmr-nbd/rmr/internal/rig"
)

type listing struct {
	Pools []struct {
		Pool, State, Holder string
		Size                int64
		Used                int64 `json:"used_bytes"`
		Copies              int
		Nodes               []string
	}
	Nodes []listedNode
}

type listedNode struct {
	Address, State, Reason, Version, Zone string
	Total                                 int64 `json:"total_bytes"`
	Free                                  int64 `json:"free_bytes"`
	Promised                              int64 `json:"promised_bytes"`
	Pools                                 []string
}

func list(h *rig.Rig, flags ...string) listing {
	h.T.Helper()
	return rig.JSON[listing](h, append([]string{"rmr-nbd", "list", "--json"}, flags...)...)
}

func (l listing) node(t *testing.T, s *rig.Stord) listedNode {
	t.Helper()
	i := slices.IndexFunc(l.Nodes, func(n listedNode) bool { return n.Address == s.Addr() })
	if i < 0 {
		t.Fatalf("%s is not among %+v", s.Addr(), l.Nodes)
	}
	return l.Nodes[i]
}

func TestListOfFiveNodesAndTwentyPools(t *testing.T) {
	const space = 512 * mib
	h := parallel(t)
	var nodes []*rig.Stord
	for i := range 5 {
		s := h.NewStord("--zone", fmt.Sprint("rack-", i))
		s.Dir = h.Tmpfs(space).Dir
		nodes = append(nodes, s.Start())
	}
	// The pools make a chain, so that the last node is four steps from the first.
	var pools []*rig.Pool
	promised := map[*rig.Stord]int64{}
	for i := range 20 {
		size := int64(8+i) * mib
		members := nodes[i%4 : i%4+2]
		pools = append(pools, h.Create(fmt.Sprintf("vol%02d", i), size, members))
		for _, s := range members {
			promised[s] += size
		}
	}
	served := pools[3].Serve()
	newImage(served, 11*mib).write(0, 6*mib)

	elsewhere := h.Host()
	all := list(elsewhere, "--member", nodes[0].Addr())
	if len(all.Pools) != 20 || len(all.Nodes) != 5 {
		t.Fatalf("got %+v", all)
	}
	for i, p := range all.Pools {
		isServed := pools[i] == served
		state := map[bool]string{true: "healthy", false: "waiting"}[isServed]
		if p.Pool != pools[i].Name || p.Size != int64(8+i)*mib || p.State != state || p.Copies != 2 || (p.Holder != "") != isServed || (p.Used >= 6*mib) != isServed {
			t.Errorf("pool %d is %+v", i, p)
		}
	}
	for i, s := range nodes {
		n := all.node(t, s)
		metadata := n.Promised - promised[s]
		if n.State != "up" || n.Zone != fmt.Sprint("rack-", i) || n.Version == "" || n.Total != space || metadata < 0 || metadata > int64(len(n.Pools))*4*mib {
			t.Errorf("node %d has pools of %d bytes, and is %+v", i, promised[s], n)
		}
		if written := slices.Contains(served.Members, s); n.Free < space/2 || (n.Free < space-6*mib) != written {
			t.Errorf("node %d has %d bytes free", i, n.Free)
		}
	}
	h.Expect(0, `vol00 +unserved +8 MiB`, "rmr-nbd", "list") // from the members of the pool that it serves

	nodes[4].Kill()
	served.AwaitState("degraded")
	h.Must(os.WriteFile(elsewhere.Path("nbd.toml"), fmt.Appendf(nil, "[pool.vol01]\nmember = [%q]\n", nodes[2].Addr()), 0o600))
	all = list(elsewhere)
	if n := all.node(t, nodes[4]); len(all.Pools) != 20 || all.Pools[3].State != "degraded" || n.State != "down" || !strings.Contains(n.Reason, "refused") {
		t.Errorf("with a dead node: %+v", all)
	}
	elsewhere.Expect(0, nodes[4].Addr()+` +down `, "rmr-nbd", "list")
	elsewhere.Expect(1, "no node has listed its pools", "rmr-nbd", "list", "--member", nodes[4].Addr())
	h.Host().Expect(2, "no node is known.*give --member", "rmr-nbd", "list")
	h.Expect(2, "--zone: zone .*letters, digits", "rmr-stord", "serve", "--dir", h.Path("unused"), "--listen", "tcp://"+rig.Loopback()+":0", "--zone", "a b")
}

func TestListWithRelease1(t *testing.T) {
	old, _ := releases(t)
	h := parallel(t)
	outdated, fresh := h.With(old).NewStord().Start(), h.NewStord().Start()
	h.Create("mixed", mib, []*rig.Stord{outdated, fresh}).Serve()
	h.Create("old", mib, []*rig.Stord{outdated})

	elsewhere := h.Host()
	all := list(elsewhere, "--member", fresh.Addr())
	if len(all.Pools) != 1 || all.Pools[0].State != "healthy" || all.Pools[0].Copies != 2 || all.node(t, outdated).State != "outdated" {
		t.Errorf("got %+v", all)
	}
	elsewhere.Expect(1, outdated.Addr()+": it runs release 1.*upgrade rmr-stord", "rmr-nbd", "list", "--member", outdated.Addr())
	h.Must(os.WriteFile(elsewhere.Path("nbd.toml"), fmt.Appendf(nil, "[pool.old]\nmember = [%q]\n", outdated.Addr()), 0o600))
	elsewhere.Expect(0, `old +unserved +1 MiB`, "rmr-nbd", "list")
}

func TestReadOnlyKeyWithRelease1(t *testing.T) {
	old, _ := releases(t)
	h := parallel(t)
	key, look := h.Path("key"), h.Path("look")
	h.With(old).Run("rmr-nbd", "keygen", key)
	h.Run("rmr-nbd", "keygen", look, "--read-only-of", key)
	outdated, fresh := h.With(old).NewStord("--key-file", key).Start(), h.NewStord("--key-file", key).Start()
	h.Create("vol", mib, []*rig.Stord{outdated, fresh}, "--key-file", key)

	advice := outdated.Addr() + ": .*runs release 1, which takes no read-only key; upgrade it"
	h.Expect(0, advice, "rmr-nbd", "list", "--member", fresh.Addr(), "--key-file", look)
	h.Expect(2, advice, "rmr-nbd", "status", "vol", "--member", outdated.Addr(), "--key-file", look)
	h.Expect(1, "cure: upgrade rmr-stord there", "rmr-nbd", "doctor", "vol", "--member", outdated.Addr(), "--key-file", look)
	h.Expect(2, "is a read-only key; give a node the full key",
		"rmr-stord", "serve", "--dir", h.Path("unused"), "--listen", "tcp://"+rig.Loopback()+":0", "--key-file", look)
}
