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

// prefers reports whether a is strictly better than b.
func (p Policy) prefers(a, b *path) bool {
	switch p {
	case MinInflight:
		return a.inFlight < b.inFlight
	case MinLatency:
		return a.roundTrip < b.roundTrip
	}
	return false
}

// router chooses the path of each request. The session's lock guards it.
type router struct {
	active []*path // those that requests may take
	last   int     // the index of the last choice
}

// update makes the paths that are up active. TCP paths stand by instead, while
// an RDMA path is up.
func (r *router) update(paths []*path) {
	down := func(p *path) bool { return !p.up() }
	overRDMA := func(p *path) bool { return p.info.Transport == transport.RDMA }
	overTCP := func(p *path) bool { return p.info.Transport == transport.TCP }

	r.active = slices.DeleteFunc(slices.Clone(paths), down)
	if slices.ContainsFunc(r.active, overRDMA) {
		r.active = slices.DeleteFunc(r.active, overTCP)
	}
}

func (r *router) hasPath() bool         { return len(r.active) > 0 }
func (r *router) isActive(p *path) bool { return slices.Contains(r.active, p) }

// choose needs an active path. A tie goes to the first path after the last
// choice, so equal paths take turns.
func (r *router) choose(policy Policy) *path {
	n := len(r.active)
	best := (r.last + 1) % n
	for i := 2; i <= n; i++ {
		next := (r.last + i) % n
		if policy.prefers(r.active[next], r.active[best]) {
			best = next
		}
	}
	r.last = best
	return r.active[best]
}
