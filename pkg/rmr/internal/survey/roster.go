package survey

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/plan"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// Roster says where each member is, and what was last heard of it.
type Roster struct {
	nodes   *Directory
	Members [wire.MaxMembers + 1]Member
}

// Member is one entry of a roster.
type Member struct {
	Node   *Node // nil if its address cannot be dialled
	Health wire.Health
	// Reason says why it is out. Faulty says that its node answers, and its store is not usable.
	Reason string
	Faulty bool
	// ObsoleteAddr is its recorded address, if that no longer leads to it.
	ObsoleteAddr string
	// Discarded says what it has lost by being left out of a recovery.
	Discarded string

	absent bool // Reason is why it was not found
}

// SetOut records why a member that was found is out.
func (m *Member) SetOut(reason string, faulty bool) {
	m.Reason = reason
	m.Faulty = faulty
	m.absent = false
}

// Target returns the way to a member of v.
func (r *Roster) Target(v *wire.View, id int) Target {
	return Target{r.Members[id].Node, v.Members[id].Store}
}

// Address returns the address at which this gateway looks for a member of v.
func (r *Roster) Address(v *wire.View, id int) string {
	if n := r.Members[id].Node; n != nil {
		return n.Link.Addr()
	}
	return v.Members[id].Addr
}

// Name names a member of v in an error.
func (r *Roster) Name(v *wire.View, id int) string {
	return fmt.Sprintf("member %d (%s)", id, r.Address(v, id))
}

// Uses reports whether a member is at the node.
func (r *Roster) Uses(n *Node) bool {
	return slices.ContainsFunc(r.Members[:], func(m Member) bool { return m.Node == n })
}

// Forget hangs up on a node, unless a member is there.
func (r *Roster) Forget(n *Node) {
	if !r.Uses(n) {
		r.nodes.hangUp(n)
	}
}

// Census probes all nodes, and those that their views lead to. known is the view
// seen before, if any. It also returns the nodes that the census's indexes refer to.
func (r *Roster) Census(known *wire.View, since *Cursor, grace time.Duration) (plan.Census, []*Node, error) {
	start := *since
	for round := 0; ; round++ {
		*since = start
		nodes := r.nodes.All()
		c, err := plan.TakeCensus(r.nodes.Canvass(nodes, since, grace), known)
		if errors.Is(err, plan.ErrNoView) {
			r.Identify(&plan.Census{View: *known}, nodes, known.All())
			return c, nil, explainNoView(nodes)
		}
		if err != nil {
			return c, nil, err
		}
		r.Identify(&c, nodes, c.View.All())
		if len(r.nodes.All()) == len(nodes) || round == wire.MaxMembers {
			return c, nodes, nil
		}
	}
}

// Identify records where the members in ids are, or why they are not there. It dials
// the recorded addresses of those that nothing else leads to.
func (r *Roster) Identify(c *plan.Census, nodes []*Node, ids wire.Set) {
	for id := range (ids & c.Present).All() {
		r.found(c, id, nodes[c.Index[id]])
	}
	for id := range (ids &^ c.Present).All() {
		r.missed(id, &c.View.Members[id])
	}
}

func (r *Roster) found(c *plan.Census, id int, at *Node) {
	m := &r.Members[id]
	report := c.Reports[id]
	held := &report.State.View
	at.Store = report.Store
	m.Node = at
	m.Health = report.Health
	switch {
	case c.Outdated.Has(id):
		m.SetOut(fmt.Sprintf("its node lacks the feature %q, which the pool needs; upgrade it", report.Can.Lacks(c.View.NeededOfMembers())), true)
	case report.Health.Broken:
		m.SetOut(report.Health.Problem, true)
	case c.Trusted.Has(id) || held.ID.IsZero():
		if m.absent {
			m.SetOut("", false)
		}
	case c.RolledBack(id) && plan.LeftOut(&c.View).Has(id):
		m.SetOut("it was left out of a recovery, and is overwritten when it joins", false)
		m.Discarded = fmt.Sprintf("member %d was left out of a recovery, so writes that reached only it are discarded; "+
			"it was last served from %s", id, cmp.Or(held.Host, "no host"))
	default:
		m.SetOut("its store is an old image or was truncated, so its resync will compare all data", false)
	}
}

func (r *Roster) missed(id int, recorded *wire.Member) {
	m := &r.Members[id]
	// A node that is merely silent may still have the store. Any other has lost it.
	last := m.Node
	merelySilent := last != nil && last.Store == recorded.Store && last.report == nil && !last.lacksStore()
	if !merelySilent {
		m.Node = r.nodes.Near(recorded.Addr)
	}
	if m.Node != nil {
		m.Reason, m.Faulty = m.Node.trouble()
		m.absent = true
		if m.Node.knowsNothing() {
			m.Reason += "; check the node's disks, and if the store is gone for good, replace the member"
		}
	}
}

// CheckAddresses finds out, for those of the members in ids that are not at their
// recorded addresses, whether their peers can still find them.
func (r *Roster) CheckAddresses(v *wire.View, ids wire.Set) {
	for id := range ids.All() {
		recorded := v.Members[id]
		findable := isRecorded(v, r.Address(v, id))
		if !findable {
			findable = r.probeRecorded(recorded)
		}
		r.Members[id].ObsoleteAddr = ""
		if !findable {
			r.Members[id].ObsoleteAddr = recorded.Addr
		}
	}
}

// isRecorded takes any member's address, since a peer tries them all when disks have been swapped.
func isRecorded(v *wire.View, addr string) bool {
	return slices.ContainsFunc(v.Members[:], func(m wire.Member) bool { return m.Addr != "" && SameNode(m.Addr, addr) })
}

// probeRecorded reports whether a member answers at its recorded address.
func (r *Roster) probeRecorded(m wire.Member) (found bool) {
	calls := r.nodes.calls
	var report *wire.Report
	err := r.nodes.Briefly(m.Addr, func(n *Node) (err error) {
		report, err = calls.probe(n, calls.clock.Pace/2, calls.tasks.Stopped)
		return err
	})
	return err == nil && report.Store == m.Store
}
