package placement

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/rmr-nbd/rmr/pkg/rmr"
)

// MaxCopies is the most copies that a pool has.
const MaxCopies = 4

// rule ranks nodes for the copies of one pool.
type rule struct {
	Pool   string
	Size   int64
	Copies int
}

// choose picks a node for each copy, from what [rmr.Client.Nodes] or [rmr.Client.List] has returned.
// It does no I/O, and keeps the order of nodes. In falling order of weight, it prefers a node that
//
//   - has a store of that name, so that [rmr.Client.Create] refuses to make the pool twice, or
//     finishes a creation that was cut short;
//   - has a disk set aside for the pool;
//   - is in the zone with the fewest copies so far, where a node without a zone is one of its own;
//   - has Size bytes free;
//   - has the most [rmr.NodeStatus.Room];
//   - comes first.
func (r rule) choose(nodes []rmr.NodeStatus) ([]rmr.NodeStatus, error) {
	if r.Copies < 1 || r.Copies > MaxCopies {
		return nil, fmt.Errorf("pool %s: %d copies: a pool has 1 to %d", r.Pool, r.Copies, MaxCopies)
	}
	var candidates []int
	var causes []string
	for i, n := range nodes {
		if err := r.check(n); err != nil {
			causes = append(causes, err.Error())
		} else {
			candidates = append(candidates, i)
		}
	}
	if len(candidates) < r.Copies {
		causes = append(causes, "name more nodes, or ask for fewer copies")
		return nil, fmt.Errorf("pool %s: it needs a node for each copy, %d in all, and only %d can take one: %s",
			r.Pool, r.Copies, len(candidates), strings.Join(causes, "; "))
	}
	var picked []int
	copiesIn := map[string]int{}
	for range r.Copies {
		best := slices.MinFunc(candidates, func(a, b int) int { return r.compare(nodes[a], nodes[b], copiesIn) })
		candidates = slices.DeleteFunc(candidates, func(i int) bool { return i == best })
		picked = append(picked, best)
		if zone := nodes[best].Zone; zone != "" {
			copiesIn[zone]++
		}
	}
	slices.Sort(picked)
	var chosen []rmr.NodeStatus
	for _, i := range picked {
		chosen = append(chosen, nodes[i])
	}
	return chosen, nil
}

// HasPlace reports whether a node can take a store of a pool that it does not know yet.
func HasPlace(n rmr.NodeStatus) bool { return rule{}.check(n) == nil }

// check says why choose passes a node over, or returns nil.
func (r rule) check(n rmr.NodeStatus) error {
	hasFigures := n.Reason == ""
	switch {
	case slices.Contains(n.Pools, r.Pool):
		return nil
	case n.State != rmr.NodeUp, !hasFigures && !slices.Contains(n.Labels, r.Pool):
		return fmt.Errorf("%s: %s", n.Address, n.Reason)
	case len(n.Pools) >= n.MaxStores:
		return fmt.Errorf("%s: it has %d stores, which is its limit", n.Address, len(n.Pools))
	}
	return nil
}

// compare is negative if a is the better node for the next copy.
func (r rule) compare(a, b rmr.NodeStatus, copiesIn map[string]int) int {
	return cmp.Or(
		trueFirst(slices.Contains(a.Pools, r.Pool), slices.Contains(b.Pools, r.Pool)),
		trueFirst(slices.Contains(a.Labels, r.Pool), slices.Contains(b.Labels, r.Pool)),
		cmp.Compare(copiesIn[a.Zone], copiesIn[b.Zone]),
		trueFirst(a.FreeBytes >= r.Size, b.FreeBytes >= r.Size),
		cmp.Compare(b.Room(), a.Room()),
	)
}

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}
