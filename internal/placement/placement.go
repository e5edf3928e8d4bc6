// Package placement turns a wish for copies into the members of a new pool, and
// says what is unwise about the result. It does no I/O, and knows nothing of flags.
package placement

import (
	"fmt"
	"slices"

	"github.com/rmr-nbd/rmr/internal/doctor"
	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// Witness says whether a pool of two copies gets a witness.
type Witness int

// The wishes for a witness.
const (
	NoWitness Witness = iota
	WitnessIfPossible
	NeedsWitness
)

// Request describes a pool whose nodes are to be chosen.
type Request struct {
	Pool    string
	Size    int64
	Copies  int
	Witness Witness
	// Near, if set, is a zone that gets one of the copies if it has room.
	Near string
}

// Choice holds the nodes of a new pool.
type Choice struct {
	Members [][]rtrs.Addr
	Witness []rtrs.Addr // or nil
	// Findings warn of nodes that could not be considered, and of what may fail together.
	Findings []doctor.Finding
}

// Choose picks the members by the order of preference in rule.go, and then a witness.
func (r Request) Choose(nodes []rmr.NodeStatus) (Choice, error) {
	ranking := rule{Pool: r.Pool, Size: r.Size, Copies: r.Copies}
	chosen, err := ranking.choose(r.favour(nodes, r.nearest(nodes)))
	if err != nil {
		return Choice{}, err
	}
	choice := Choice{Findings: judge(ranking, nodes, chosen)}
	for _, n := range chosen {
		paths, err := rtrs.ParsePaths(n.Address)
		if err != nil {
			return Choice{}, err
		}
		choice.Members = append(choice.Members, paths)
	}
	if r.Witness == NoWitness || r.Copies != 2 {
		return choice, nil
	}
	choice.Witness, err = r.witnessFor(nodes, chosen)
	if err != nil && r.Witness == NeedsWitness {
		return Choice{}, err
	}
	if err != nil {
		choice.Findings = append(choice.Findings, doctor.Finding{
			Subject: "no witness", Text: "no third node can take one, so the pool cannot start while a member is down",
			Cure: "add one later, with `rmr-nbd member add --witness`",
		})
	}
	return choice, nil
}

// nearest returns the best node of the zone Near, or none.
func (r Request) nearest(nodes []rmr.NodeStatus) []rmr.NodeStatus {
	if r.Near == "" {
		return nil
	}
	willNotDo := func(n rmr.NodeStatus) bool { return n.Zone != r.Near || n.Room() < r.Size }
	best, _ := rule{Pool: r.Pool, Size: r.Size, Copies: 1}.choose(slices.DeleteFunc(slices.Clone(nodes), willNotDo))
	return best
}

// witnessFor chooses a third node, as for a copy that takes no room. So it is in a third zone, if there is one.
func (r Request) witnessFor(nodes, chosen []rmr.NodeStatus) ([]rtrs.Addr, error) {
	three, err := rule{Pool: r.Pool, Copies: 3}.choose(r.favour(nodes, chosen))
	if err != nil {
		return nil, fmt.Errorf("pool %s: a witness needs a third node that is up and can take a store; add one, or do without a witness", r.Pool)
	}
	third := slices.IndexFunc(three, func(n rmr.NodeStatus) bool { return !isAmong(n, chosen) })
	return rtrs.ParsePaths(three[third].Address)
}

// favour returns the nodes as if some had set a disk aside for the pool. The rule
// takes those first, and spreads the other copies around their zones.
func (r Request) favour(nodes, some []rmr.NodeStatus) []rmr.NodeStatus {
	nodes = slices.Clone(nodes)
	for i, n := range nodes {
		if isAmong(n, some) {
			nodes[i].Labels = []string{r.Pool}
		}
	}
	return nodes
}

func isAmong(n rmr.NodeStatus, some []rmr.NodeStatus) bool {
	return slices.ContainsFunc(some, func(other rmr.NodeStatus) bool { return other.Address == n.Address })
}

func judge(ranking rule, nodes, chosen []rmr.NodeStatus) (findings []doctor.Finding) {
	for _, n := range nodes {
		if err := ranking.check(n); err != nil {
			findings = append(findings, doctor.Finding{Subject: "a node is passed over", Text: err.Error(), Cure: "the choice is among the others"})
		}
	}
	for i, n := range chosen {
		first := slices.IndexFunc(chosen, func(other rmr.NodeStatus) bool { return other.Zone == n.Zone })
		if n.Zone != "" && first < i {
			findings = append(findings, doctor.Finding{
				Subject: "zone " + n.Zone,
				Text:    fmt.Sprintf("both %s and %s are in it, and may fail together", chosen[first].Address, n.Address),
				Cure:    "to avoid that, name nodes of more zones",
			})
		}
	}
	return findings
}
