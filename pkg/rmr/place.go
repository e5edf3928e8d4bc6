package rmr

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// Placement describes a new pool whose nodes are to be chosen.
type Placement struct {
	Pool   string
	Size   int64
	Copies int
}

// Choose picks a node for each copy, from what [Client.Nodes] or [Client.List] has returned.
// It does no I/O, and keeps the order of nodes. In falling order of weight, it prefers a node that
//
//   - has a store of that name, so that [Client.Create] refuses to make the pool twice, or
//     finishes a creation that was cut short;
//   - has a disk set aside for the pool;
//   - is in the zone with the fewest copies so far, where a node without a zone is one of its own;
//   - has Size bytes free;
//   - has the most [NodeStatus.Room];
//   - comes first.
func (p Placement) Choose(nodes []NodeStatus) ([]NodeStatus, error) {
	if p.Copies < 1 || p.Copies > wire.MaxMembers {
		return nil, fmt.Errorf("pool %s: %d copies: a pool has 1 to %d", p.Pool, p.Copies, wire.MaxMembers)
	}
	var candidates []int
	var causes []string
	for i, n := range nodes {
		if err := p.Check(n); err != nil {
			causes = append(causes, err.Error())
		} else {
			candidates = append(candidates, i)
		}
	}
	if len(candidates) < p.Copies {
		causes = append(causes, "name more nodes, or ask for fewer copies")
		return nil, fmt.Errorf("pool %s: %d copies need as many different nodes, and only %d can take one: %s",
			p.Pool, p.Copies, len(candidates), strings.Join(causes, "; "))
	}
	var picked []int
	copiesIn := map[string]int{}
	for range p.Copies {
		best := slices.MinFunc(candidates, func(a, b int) int { return p.compare(nodes[a], nodes[b], copiesIn) })
		candidates = slices.DeleteFunc(candidates, func(i int) bool { return i == best })
		picked = append(picked, best)
		if zone := nodes[best].Zone; zone != "" {
			copiesIn[zone]++
		}
	}
	slices.Sort(picked)
	var chosen []NodeStatus
	for _, i := range picked {
		chosen = append(chosen, nodes[i])
	}
	return chosen, nil
}

// Check says why Choose passes a node over, or returns nil.
func (p Placement) Check(n NodeStatus) error {
	hasFigures := n.Reason == ""
	switch {
	case slices.Contains(n.Pools, p.Pool):
		return nil
	case n.State != NodeUp, !hasFigures && !slices.Contains(n.Labels, p.Pool):
		return fmt.Errorf("%s: %s", n.Address, n.Reason)
	case len(n.Pools) >= n.MaxStores:
		return fmt.Errorf("%s: it has %d stores, which is its limit", n.Address, len(n.Pools))
	}
	return nil
}

// compare is negative if a is the better node for the next copy.
func (p Placement) compare(a, b NodeStatus, copiesIn map[string]int) int {
	return cmp.Or(
		trueFirst(slices.Contains(a.Pools, p.Pool), slices.Contains(b.Pools, p.Pool)),
		trueFirst(slices.Contains(a.Labels, p.Pool), slices.Contains(b.Labels, p.Pool)),
		cmp.Compare(copiesIn[a.Zone], copiesIn[b.Zone]),
		trueFirst(a.FreeBytes >= p.Size, b.FreeBytes >= p.Size),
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
