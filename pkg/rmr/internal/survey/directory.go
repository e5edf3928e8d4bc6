package survey

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/link"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/plan"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/task"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// ErrNoPool means that every node has answered, and none has a store of the pool.
var ErrNoPool = errors.New("there is no such pool")

// Directory holds the nodes at which the pool's stores may be: those that the user
// has named, and those that views have led to.
type Directory struct {
	tasks  *task.Group
	calls  *Caller
	dialer *link.Dialer
	// nodes is replaced, never changed, so that a task can keep it while it waits.
	nodes  []*Node
	probes uint64 // that have ended

	// Several pools can have one name. These are the identity that the pool must have,
	// and the one that was last seen.
	required, seen wire.ID
}

// Cursor remembers which probes a caller has seen the answers to.
type Cursor uint64

// Now returns a cursor past all answers so far.
func (d *Directory) Now() Cursor { return Cursor(d.probes) }

// AllProbed reports whether a probe of each node has ended since the cursor.
func (d *Directory) AllProbed(since Cursor) bool {
	return !slices.ContainsFunc(d.nodes, func(n *Node) bool { return Cursor(n.answered) <= since })
}

// All returns the nodes.
func (d *Directory) All() []*Node { return d.nodes }

// Pool returns the pool's identity, or zero if it is not known yet.
func (d *Directory) Pool() wire.ID { return cmp.Or(d.required, d.seen) }

// Saw notes a pool's identity. The named nodes can still overrule it.
func (d *Directory) Saw(pool wire.ID) { d.seen = pool }

// Require fixes the pool's identity.
func (d *Directory) Require(pool wire.ID) { d.required = pool }

// At returns the node at addr, which it dials if it is new.
func (d *Directory) At(addr string) (*Node, error) {
	if i := slices.IndexFunc(d.nodes, func(n *Node) bool { return n.Link.Addr() == addr }); i >= 0 {
		return d.nodes[i], nil
	}
	if d.tasks.Stopped() {
		return nil, d.tasks.Err()
	}
	l, err := d.dialer.Get(addr)
	if err != nil {
		return nil, err
	}
	n := &Node{Link: l, err: rtrs.ErrConnecting}
	d.nodes = append(slices.Clip(d.nodes), n)
	return n, nil
}

// Near is At, but prefers an address that the user gave for the same node, since that
// may name a source or a transport. It returns nil for one that cannot be dialled.
func (d *Directory) Near(addr string) *Node {
	if i := slices.IndexFunc(d.nodes, func(n *Node) bool { return SameNode(n.Link.Addr(), addr) }); i >= 0 {
		return d.nodes[i]
	}
	n, _ := d.At(addr)
	return n
}

// Briefly calls f with the node at addr, which does not enter the directory.
func (d *Directory) Briefly(addr string, f func(*Node) error) error {
	l, err := d.dialer.Get(addr)
	if err != nil {
		return err
	}
	defer d.tasks.Unlocked(l.Put)
	return f(&Node{Link: l})
}

func (d *Directory) hangUp(n *Node) {
	if !slices.Contains(d.nodes, n) || d.tasks.Stopped() {
		return
	}
	d.nodes = slices.DeleteFunc(slices.Clone(d.nodes), func(other *Node) bool { return other == n })
	d.tasks.Go(func() {
		d.calls.Release(n)
		d.tasks.Unlocked(n.Link.Put)
	})
}

// Canvass probes nodes, and waits at most grace for them. For each it returns the
// report, if any, that has come since the cursor, which it moves on. So a slow
// member's answer counts in the next round.
func (d *Directory) Canvass(nodes []*Node, since *Cursor, grace time.Duration) []*wire.Report {
	d.StartProbes(nodes)
	d.tasks.Within(grace, func() bool { return !slices.ContainsFunc(nodes, func(n *Node) bool { return n.probing }) })
	reports := make([]*wire.Report, len(nodes))
	for i, n := range nodes {
		if Cursor(n.answered) > *since {
			reports[i] = n.report
		}
	}
	*since = d.Now()
	dropOtherPools(nodes, reports, cmp.Or(d.required, meantPool(nodes, reports), d.seen))
	dropCopies(nodes, reports)
	return reports
}

// StartProbes probes the nodes that are not being probed, and does not wait.
func (d *Directory) StartProbes(nodes []*Node) {
	for _, n := range nodes {
		d.startProbe(n)
	}
}

func (d *Directory) startProbe(n *Node) {
	if n.probing {
		return
	}
	n.probing = true
	d.tasks.Go(func() {
		n.report, n.err = d.calls.Probe(n)
		d.probes++
		n.answered = d.probes
		n.probing = false
	})
}

// meantPool returns the one pool that the named nodes hold, or that most of them do,
// or else zero.
func meantPool(nodes []*Node, reports []*wire.Report) wire.ID {
	var pools []wire.ID
	named := 0
	for i, n := range nodes {
		if !n.named {
			continue
		}
		named++
		if reports[i] != nil && !reports[i].State.View.ID.IsZero() {
			pools = append(pools, reports[i].Shape.Pool)
		}
	}
	for _, pool := range pools {
		others := slices.DeleteFunc(slices.Clone(pools), func(other wire.ID) bool { return other == pool })
		votes := len(pools) - len(others)
		if len(others) == 0 || 2*votes > named {
			return pool
		}
	}
	return wire.ID{}
}

// otherPool is the refusal that stands in for the report of another pool's store.
type otherPool struct{ error }

func (e otherPool) Unwrap() error { return e.error }

func dropOtherPools(nodes []*Node, reports []*wire.Report, pool wire.ID) {
	for i, r := range reports {
		if r == nil || pool.IsZero() || r.Shape.Pool == pool || r.State.View.ID.IsZero() {
			continue
		}
		reports[i] = nil
		nodes[i].report = nil
		nodes[i].err = otherPool{wire.Refuse(wire.NoStore, "its store belongs to another pool of this name, %s, not to %s", r.Shape.Pool, pool)}
	}
}

// dropCopies keeps, of two equal copies of a store, the one at the recorded address.
func dropCopies(nodes []*Node, reports []*wire.Report) {
	for i, n := range nodes {
		original := reports[i]
		if original == nil {
			continue
		}
		v := &original.State.View
		if !SameNode(n.Link.Addr(), v.Members[v.Find(original.Store)].Addr) {
			continue
		}
		for j, other := range reports {
			if j != i && other != nil && other.Store == original.Store && other.Mark() == original.Mark() {
				reports[j] = nil
			}
		}
	}
}

// noPool is plan.ErrNoView when nothing but the pool's absence explains it.
type noPool struct{ addrs []string }

func (e noPool) Error() string {
	return fmt.Sprintf("%v on %s; check the name, or create it", ErrNoPool, strings.Join(e.addrs, ", "))
}

func (noPool) Unwrap() []error { return []error{ErrNoPool, plan.ErrNoView} }

// explainNoView says why none of the nodes has shown a view.
func explainNoView(nodes []*Node) error {
	var addrs, troubles []string
	for _, n := range nodes {
		addr := n.Link.Addr()
		why, _ := n.trouble()
		troubles = append(troubles, addr+": "+why)
		if n.knowsNothing() {
			addrs = append(addrs, addr)
		}
	}
	if len(addrs) == len(nodes) {
		return noPool{addrs}
	}
	return fmt.Errorf("%w: %s", plan.ErrNoView, strings.Join(troubles, "; "))
}
