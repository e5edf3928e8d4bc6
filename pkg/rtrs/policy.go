package rtrs

import (
	"fmt"
	"slices"
	"strings"

	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/transport"
)

// Policy chooses the path of each request.
type Policy uint8

// The policies.
const (
	MinInflight Policy = iota // the path with the fewest unanswered requests
	RoundRobin                // each path in turn
	MinLatency                // the path with the quickest heartbeats
)

var policyNames = []string{"min-inflight", "round-robin", "min-latency"}

func (p Policy) String() string {
	if int(p) < len(policyNames) {
		return policyNames[p]
	}
	return fmt.Sprintf("policy(%d)", p)
}

// ParsePolicy is the inverse of [Policy.String].
func ParsePolicy(s string) (Policy, error) {
	i := slices.Index(policyNames, strings.ToLower(strings.TrimSpace(s)))
	if i < 0 {
		return 0, fmt.Errorf("unknown path policy %.40q; use min-inflight, round-robin or min-latency", s)
	}
	return Policy(i), nil
}

// choose returns the index of a path. Ties go to the first one after last.
func (p Policy) choose(paths []*path, last int) int {
	best := (last + 1) % len(paths)
	for i := 2; i <= len(paths); i++ {
		next := (last + i) % len(paths)
		if p == MinInflight && paths[next].inFlight < paths[best].inFlight ||
			p == MinLatency && paths[next].roundTrip < paths[best].roundTrip {
			best = next
		}
	}
	return best
}

// carriers returns the paths that requests may take: those that are up, less
// the TCP ones if RDMA is among them.
func carriers(paths []*path) []*path {
	up := slices.DeleteFunc(slices.Clone(paths), func(p *path) bool { return !p.up() })
	if slices.ContainsFunc(up, func(p *path) bool { return p.info.Transport == transport.RDMA }) {
		up = slices.DeleteFunc(up, func(p *path) bool { return p.info.Transport == transport.TCP })
	}
	return up
}
