package placement

import (
	"fmt"
	"strings"
	"testing"

	"github.com/rmr-nbd/rmr/pkg/rmr"
)

func TestRule(t *testing.T) {
	type nodes = []rmr.NodeStatus
	up := func(zone string, free int64) rmr.NodeStatus {
		return rmr.NodeStatus{State: rmr.NodeUp, Zone: zone, FreeBytes: free, MaxStores: 2}
	}
	promising := func(n rmr.NodeStatus, promised, used int64) rmr.NodeStatus {
		n.PromisedBytes = promised
		n.UsedBytes = used
		return n
	}
	storing := func(n rmr.NodeStatus, pools ...string) rmr.NodeStatus {
		n.Pools = pools
		return n
	}
	labelled := func(n rmr.NodeStatus, pool string) rmr.NodeStatus {
		n.Labels = []string{pool}
		return n
	}
	down := rmr.NodeStatus{State: rmr.NodeDown, Reason: "refused"}
	outdated := rmr.NodeStatus{State: rmr.NodeOutdated, Reason: "upgrade it"}
	unmeasured := rmr.NodeStatus{State: rmr.NodeUp, Reason: "it hangs", MaxStores: 2}

	// The nodes are called a, b, c and so on, and the pool takes 10 bytes.
	for name, c := range map[string]struct {
		nodes         nodes
		copies        int
		want, refusal string
	}{
		"most room, in the given order": {nodes{up("", 20), up("", 40), up("", 30), up("", 50)}, 3, "bcd", ""},
		"the first among equals":        {nodes{up("", 20), up("", 20), up("", 20)}, 2, "ab", ""},
		"promises count":                {nodes{promising(up("", 90), 80, 0), up("", 20)}, 1, "b", ""},
		"but not twice":                 {nodes{up("", 20), promising(up("", 30), 80, 75)}, 1, "b", ""},
		"the least overcommitted":       {nodes{promising(up("", 20), 90, 0), promising(up("", 20), 50, 0)}, 1, "b", ""},
		"a node that it fits":           {nodes{up("", 9), promising(up("", 20), 90, 0)}, 1, "b", ""},
		"different zones":               {nodes{up("x", 90), up("x", 80), up("y", 20), up("y", 30), up("z", 5)}, 3, "ade", ""},
		"more zones than copies":        {nodes{up("x", 20), up("y", 40), up("z", 30)}, 2, "bc", ""},
		"fewer zones than copies":       {nodes{up("x", 90), up("x", 80), up("x", 70), up("y", 20), up("y", 15)}, 4, "abde", ""},
		"one zone":                      {nodes{up("x", 20), up("x", 40), up("x", 30)}, 2, "bc", ""},
		"no zone is not one zone":       {nodes{up("x", 90), up("x", 80), up("", 20), up("", 15)}, 3, "acd", ""},
		"a label":                       {nodes{up("x", 90), up("y", 20), labelled(up("x", 0), "vol")}, 2, "bc", ""},
		"another pool's label":          {nodes{up("", 90), labelled(up("", 20), "other")}, 1, "a", ""},
		"a label needs no figures":      {nodes{up("", 90), labelled(unmeasured, "vol")}, 1, "b", ""},
		"the pool exists":               {nodes{labelled(up("", 90), "vol"), storing(up("", 0), "other", "vol")}, 1, "b", ""},
		"it exists on release 1":        {nodes{up("", 90), storing(outdated, "vol")}, 1, "b", ""},
		"those that cannot":             {nodes{down, outdated, unmeasured, storing(up("", 90), "x", "y"), promising(up("", 1), 90, 0)}, 1, "e", ""},
		"too few":                       {nodes{down, up("", 90), outdated}, 2, "", "only 1 can take one: a: refused; c: upgrade it; name more"},
		"no copy":                       {nodes{up("", 90)}, 0, "", "a pool has 1 to 4"},
		"five copies":                   {nodes{up("", 1), up("", 1), up("", 1), up("", 1), up("", 1)}, 5, "", "a pool has 1 to 4"},
	} {
		for i := range c.nodes {
			c.nodes[i].Address = string(rune('a' + i))
		}
		chosen, err := rule{Pool: "vol", Size: 10, Copies: c.copies}.choose(c.nodes)
		got := ""
		for _, n := range chosen {
			got += n.Address
		}
		if got != c.want || (err != nil) != (c.refusal != "") || !strings.Contains(fmt.Sprint(err), c.refusal) {
			t.Errorf("%s: got %q, %v; want %q, %s", name, got, err, c.want, c.refusal)
		}
	}
}
