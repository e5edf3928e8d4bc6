package plan

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/rmr-nbd/rmr/pkg/internal/plural"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/knockout"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// DefaultW is half the members, rounded up.
func DefaultW(members int) int { return (members + 1) / 2 }

// Viable says why a view cannot serve.
func Viable(v *wire.View) error {
	switch {
	case v.Complete == 0:
		return errors.New("no complete copy would be left")
	case v.Active.Len() < v.W && !knockout.Off(knockout.ViewNeedsW):
		return fmt.Errorf("only %d of the %d copies that writes need would be left", v.Active.Len(), v.W)
	}
	return nil
}

// Drop returns v without some of its active members.
func Drop(v wire.View, gone wire.Set) (wire.View, error) {
	next := v
	next.Active &^= gone
	next.Complete &^= gone
	next.Alternates &^= gone
	next.Current &^= gone
	next.WitnessOut = v.WitnessOut || gone.Has(v.Witness)
	return next, cmp.Or(Viable(&next), checkWitness(&v, &next))
}

// CanDrop reports whether the pool can go on without some of its active members, or its witness.
func CanDrop(v *wire.View, gone wire.Set) bool {
	_, err := Drop(*v, gone)
	return err == nil
}

// Retreat returns the view to try after the install of failed did not succeed
// on the members in gone. Some members may have stored the failed view and others
// not, so an assembly may find either. The next view therefore counts a member as
// active, or as complete, only if both do.
func Retreat(committed, failed *wire.View, gone wire.Set) (wire.View, error) {
	v := *committed
	v.Complete &= failed.Complete
	return Drop(v, gone|v.Active&^failed.Active)
}

// Reconfigures reports whether the step from one view to the next changes the
// quorum. If its install fails, only an assembly can tell which quorum holds.
func Reconfigures(from, to *wire.View) bool {
	for id := range wire.Everyone.All() {
		if from.Members[id].Store != to.Members[id].Store {
			return true
		}
	}
	return from.W != to.W
}

// StepW returns v with W one closer to w.
func StepW(v wire.View, w int) (wire.View, error) {
	switch {
	case w < 1 || w > v.Data().Len():
		return v, fmt.Errorf("min-copies must be from 1 to %d, the number of members", v.Data().Len())
	case w > v.Active.Len():
		return v, fmt.Errorf("only %s up, so writes would stop; bring more of them back first", plural.Count(v.Active.Len(), "member is", "members are"))
	case w > v.W:
		v.W++
	case w < v.W:
		v.W--
	}
	return v, nil
}

// StepAutoW moves a W that nobody has chosen towards its default. It raises it
// only when that many complete copies exist.
func StepAutoW(v wire.View) (next wire.View, due bool) {
	w := DefaultW(v.Data().Len())
	if !v.AutoW || w == v.W || w > v.W && v.Complete.Len() < w {
		return v, false
	}
	next, err := StepW(v, w)
	return next, err == nil
}

// StepOut returns the next view on the way to one in which a member is not
// active, and cannot join.
func StepOut(v wire.View, id int) (wire.View, error) {
	v.Disabled |= wire.One(id)
	return Drop(v, wire.One(id))
}

// StepRemove returns the next view on the way to one without a member.
func StepRemove(v wire.View, id int) (wire.View, error) {
	if v.Active.Has(id) {
		return StepOut(v, id)
	}
	if id == v.Witness {
		return withoutWitness(v), nil
	}
	v.Members[id] = wire.Member{}
	v.Disabled &^= wire.One(id)
	return v, nil
}

// IsReplaceable reports whether the next view can give an id to another store. The old store must be
// disabled first, also if it is out. Otherwise it could form a quorum with the members that have missed
// the change, while the new store forms one with the rest.
func IsReplaceable(v *wire.View, id int) bool { return !v.All().Has(id) || v.Disabled.Has(id) }

// StepReplace returns the next view on the way to one in which m has the id.
// The id may be free.
func StepReplace(v wire.View, id int, m wire.Member) (wire.View, error) {
	if !IsReplaceable(&v, id) {
		return StepOut(v, id)
	}
	v.Members[id] = m
	v.Disabled &^= wire.One(id)
	return v, nil
}
