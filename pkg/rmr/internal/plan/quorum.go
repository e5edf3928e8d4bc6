package plan

import (
	"fmt"
	"strings"

	"github.com/rmr-nbd/rmr/pkg/internal/plural"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/knockout"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// Shortfall says why a pool cannot assemble yet.
type Shortfall struct {
	Needed wire.Set
	Count  int // of those in Needed that it takes
	Why    string
}

func (s *Shortfall) Error() string {
	if s.Count < s.Needed.Len() {
		return fmt.Sprintf("waiting for %d of %s: %s", s.Count, s.Needed, s.Why)
	}
	return fmt.Sprintf("waiting for %s: %s", s.Needed, s.Why)
}

// Naming is Error with each member as name gives it.
func (s *Shortfall) Naming(name func(id int) string) string {
	var names []string
	for id := range s.Needed.All() {
		names = append(names, name(id))
	}
	switch {
	case s.Count >= len(names):
		return fmt.Sprintf("waiting for %s: %s", strings.Join(names, " and "), s.Why)
	case s.Count == 1:
		return fmt.Sprintf("waiting for %s: %s", strings.Join(names, " or "), s.Why)
	}
	return fmt.Sprintf("waiting for %d of %s: %s", s.Count, strings.Join(names, ", "), s.Why)
}

// Quorum checks that the members in here are sure to have the newest data, and that
// they are enough for a view without those in voteOnly.
//
// This is why a stale member never wins. A view is committed only once all its
// active members have stored it. It has at least W of them, and one of those was
// complete in the view before (Viable, and Census.first for an epoch's first view). So
// a committed view newer than the one found is ruled out in either of two ways:
// fewer than W members are missing, too few to hold such a view among themselves; or
// every complete member is here and holds the view found, so none of them has stored a
// successor. The source is then taken from that view's complete members, whatever a
// stale store believes of itself. witness.go says how a witness changes these numbers.
//
// Three other rules make this hold while views change. The members and W change by one
// at a time (StepW, StepReplace), so the quorums of neighbouring views overlap. After a
// failed change of that kind the gateway assembles (Reconfigures). And the view found
// need not have been committed: a view after a failed one claims only what both do
// (Retreat), so the complete members of any stored view have every acknowledged write.
func (c *Census) Quorum(here, voteOnly wire.Set) *Shortfall {
	v := &c.View
	voters := here & c.Voters
	storers := here &^ voteOnly
	active := storers & v.Data()
	electors, least := electorate(v)
	missing := electors &^ voters

	if active&c.Trusted&v.Complete == 0 {
		return &Shortfall{v.Complete, 1, "no member that answers has a complete copy"}
	}
	// With a witness, the view that the complete members hold may be one that the others have overtaken.
	completeDecide := !witnessCounts(v) || knockout.Off(knockout.AloneCannotStart)
	seesNewest := missing.Len() < least || completeDecide && c.allHoldView(v.Complete, voters)
	if !seesNewest && !knockout.Off(knockout.QuorumSeesNewest) {
		return &Shortfall{missing, missing.Len() - least + 1, "newer data may exist elsewhere"}
	}
	if active.Len() < v.W {
		return &Shortfall{v.Data() &^ active, v.W - active.Len(), "writes need " + plural.Count(v.W, "copy", "copies")}
	}
	if (storers&electors).Len() < least && !knockout.Off(knockout.AloneCannotStart) {
		return &Shortfall{electors &^ storers, 1, "one member cannot start alone; enable the other, or the witness"}
	}
	return nil
}

func (c *Census) allHoldView(ids, voters wire.Set) bool {
	for id := range ids.All() {
		if !voters.Has(id) || c.Reports[id].State.View.ID != c.View.ID {
			return false
		}
	}
	return true
}

// Source picks the complete member of here from which the rest join, or 0. lost
// holds those that the gateway has seen lose their caches, and failed those that
// failed in its last attempt.
func (c *Census) Source(here, lost, failed wire.Set) (source int, lostCache bool) {
	// Each merit outweighs all those below it.
	const (
		didNotFail = 1 << iota
		// One that has restarted may have died before it could record a failed flush,
		// and its doubt is the coarse one.
		didNotRestart
		keptCache
	)
	best := -1
	for id := range (here & c.Trusted & c.View.Complete).All() {
		merit := 0
		if !c.lostCache(id, lost) {
			merit |= keptCache
		}
		if !c.Reports[id].Restarted {
			merit |= didNotRestart
		}
		if !failed.Has(id) {
			merit |= didNotFail
		}
		if merit > best {
			best = merit
			source = id
		}
	}
	return source, source != 0 && c.lostCache(source, lost)
}

func (c *Census) lostCache(id int, seen wire.Set) bool {
	return c.Reports[id].LostCache || seen.Has(id)
}
