package survey

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/link"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/plan"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// State is the state of a pool, and MemberState that of a member. Package rmr has
// the same values, and describes them.
type (
	State       string
	MemberState string
)

// The states.
const (
	Healthy  State = "healthy"
	Degraded State = "degraded"
	Waiting  State = "waiting"
	Fenced   State = "fenced"
	Failed   State = "failed"

	MemberNormal       MemberState = "normal"
	MemberSyncing      MemberState = "syncing"
	MemberReconnecting MemberState = "reconnecting"
	MemberFailed       MemberState = "failed"
	MemberMaintenance  MemberState = "maintenance"
)

// Picture is a pool at one moment, as its gateway or a visitor sees it.
type Picture struct {
	Shape  wire.Shape
	View   wire.View
	Holder string

	Serving    bool
	StandingBy bool // this gateway is, while Holder has the pool
	Ended      error
	// Reason says why it does not serve, and Needed which members would help.
	Reason  string
	Needed  wire.Set
	Retries uint64

	// Up holds the active members, and the witness, that are within reach and in working order.
	Up          wire.Set
	Maintenance wire.Set
	Rows        [wire.MaxMembers + 1]Row
}

// Row is one member in a picture.
type Row struct {
	Member
	Address string
	Link    *link.Link // may be nil
	// SyncSpeed is how fast its dirty bytes fall, each second.
	SyncSpeed int64
	// Delay says that requests are waiting for it, although it is up.
	Delay string
	// Slow says what shows that it is far slower than the others, if it is.
	Slow string
}

// Draw fills in the rows of a picture that has its view, and takes the members that
// are out of reach from Up.
func (r *Roster) Draw(p *Picture) {
	for id := range p.View.All().All() {
		row := Row{Member: r.Members[id], Address: r.Address(&p.View, id)}
		var down error
		if row.Node != nil {
			row.Link = row.Node.Link
			down = row.Link.Err()
		}
		if row.Node == nil || down != nil || row.Health.Broken {
			p.Up &^= wire.One(id)
		}
		if row.Reason == "" && down != nil {
			row.Reason = down.Error()
		}
		if row.ObsoleteAddr != p.View.Members[id].Addr {
			row.ObsoleteAddr = "" // it has been mended since
		}
		p.Rows[id] = row
	}
}

// State returns the pool's state and, unless it serves, the reason.
func (p *Picture) State() (State, string) {
	switch {
	case errors.Is(p.Ended, plan.ErrFenced):
		return Fenced, p.Ended.Error()
	case p.Ended != nil:
		return Failed, p.Ended.Error()
	case !p.Serving:
		return Waiting, p.Reason
	case p.normal() == p.View.All():
		return Healthy, ""
	}
	return Degraded, ""
}

func (p *Picture) normal() wire.Set { return (p.View.Complete | p.View.Witnesses()) & p.Up }

// MemberState returns a member's state, and whatever is wrong with it.
func (p *Picture) MemberState(id int) (MemberState, string) {
	row := &p.Rows[id]
	switch {
	case p.normal().Has(id):
		return MemberNormal, row.ailment()
	case p.Up.Has(id):
		return MemberSyncing, row.ailment()
	case p.Maintenance.Has(id):
		return MemberMaintenance, ""
	case row.Faulty:
		return MemberFailed, p.WhyOut(id)
	}
	return MemberReconnecting, p.WhyOut(id)
}

// WhyOut says why a member is not up.
func (p *Picture) WhyOut(id int) string {
	if p.Maintenance.Has(id) {
		return "in maintenance; enable it"
	}
	return cmp.Or(p.Rows[id].Reason, "it has yet to join")
}

// SafeToStop reports whether the pool would go on serving without a member.
func (p *Picture) SafeToStop(id int) bool {
	if id == p.View.Witness && p.Up.Has(id) && p.View.Data().Len() > 1 && (p.View.Active&p.Up).Len() == 1 {
		return false // it would go on, and could not start again
	}
	return p.Serving && plan.CanDrop(&p.View, wire.Everyone&^p.Up|wire.One(id))
}

// DirtyBytes is a lower bound for a member that is out, since its doubt is not known yet.
func (p *Picture) DirtyBytes(id int) int64 {
	v := &p.View
	if id == v.Witness {
		return 0
	}
	health := &p.Rows[id].Health
	neverJoined := v.Members[id].Mark.View.IsZero() && health.Mark.View.IsZero() && !v.Active.Has(id)
	if neverJoined {
		return v.Size
	}
	dirty := health.Dirty[0]
	for peer := range v.Complete.All() {
		dirty = max(dirty, p.Rows[peer].Health.Dirty[id])
	}
	return min(dirty, v.Size)
}

// Checksums reports whether every member that has been heard from has summed all its blocks.
func (p *Picture) Checksums() bool {
	heard := false
	for id := range p.View.Data().All() {
		health := &p.Rows[id].Health
		if *health == (wire.Health{}) {
			continue
		}
		if !health.Sums.All {
			return false
		}
		heard = true
	}
	return heard
}

// BadEverywhere returns the offsets of the blocks that all complete members list as bad.
func (p *Picture) BadEverywhere() []int64 {
	listedBy := func(id int) []int64 {
		sums := &p.Rows[id].Health.Sums
		return sums.Bad[:sums.Listed]
	}
	offsets := slices.Sorted(slices.Values(listedBy(p.View.Complete.First())))
	for id := range p.View.Complete.All() {
		offsets = slices.DeleteFunc(offsets, func(off int64) bool { return !slices.Contains(listedBy(id), off) })
	}
	return offsets
}

// failingAfter is the number of bad blocks from which a member's disk counts as failing.
const failingAfter = 16

// FailingDisk reports whether the member keeps returning bad blocks.
func (m *Member) FailingDisk() bool { return m.Health.Sums.Found >= failingAfter }

// Ailing reports whether the member has told of trouble with its disk or its data.
func (m *Member) Ailing() bool {
	return m.Health.Problem != "" || m.Health.Sums.Listed > 0 || m.FailingDisk()
}

// ailment says what is wrong with a member that is up.
func (r *Row) ailment() string {
	var failing string
	if r.FailingDisk() {
		failing = fmt.Sprintf("its disk is failing: it has returned %d bad blocks; replace the member", r.Health.Sums.Found)
	}
	var slow string
	if r.Slow != "" {
		slow = "it is slow: " + r.Slow + "; check its disk, its host and its link"
	}
	return cmp.Or(r.Health.Problem, r.Delay, failing, slow)
}
