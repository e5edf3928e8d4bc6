package plan

// A witness is a member that stores views, and holds no data. It matters only where W is 1.
// There one member could otherwise commit a view by itself, so an assembly would need them all.
// With a witness, it takes two members to commit a view that leaves one of them alone. Any two
// of three members are then sure to have seen that view.

import (
	"errors"
	"fmt"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/knockout"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

var errAlone = errors.New("one member would be left, and that cannot go on alone while the witness is out")

func witnessCounts(v *wire.View) bool { return v.Witness != 0 && v.W == 1 && v.Data().Len() > 1 }

// electorate returns the members whose votes count, and how many of them it takes to commit a view.
func electorate(v *wire.View) (ids wire.Set, least int) {
	if witnessCounts(v) {
		return v.All(), 2
	}
	return v.Data(), v.W
}

// needsWitness reports whether next leaves a member alone that was not alone before. Once that
// is committed no assembly can do without this member, so later views need no witness.
func needsWitness(committed, next *wire.View) bool {
	return witnessCounts(next) && next.Active.Len() == 1 && committed.Active.Len() > 1
}

// Storers returns the members that must store a view of a pool that serves, for it to be committed.
func Storers(committed, next *wire.View) wire.Set {
	if needsWitness(committed, next) && !knockout.Off(knockout.WitnessStoresDrop) {
		return next.Active | next.Witnesses()
	}
	return next.Active
}

// FirstStorers returns the members that must store the first view of an epoch. A witness that has been
// asked for its vote is among them.
func (d *Decision) FirstStorers() wire.Set {
	v := &d.View
	if knockout.Off(knockout.WitnessStoresFirstView) {
		return v.Active
	}
	return v.Active | v.Witnesses()&d.Asked&^v.Disabled
}

func checkWitness(committed, next *wire.View) error {
	if needsWitness(committed, next) && next.WitnessOut {
		return errAlone
	}
	return nil
}

// CheckNewWitness says why a pool cannot be given a witness.
func CheckNewWitness(v *wire.View) error {
	if v.Witness != 0 {
		return fmt.Errorf("member %d is its witness already; replace or remove that", v.Witness)
	}
	if n := v.Data().Len(); n != 2 {
		return fmt.Errorf("a witness helps only a pool of two members, and this has %d", n)
	}
	return nil
}

// WithWitness returns v with a witness under a free id.
func WithWitness(v wire.View, id int, m wire.Member) wire.View {
	v.Members[id] = m
	v.SetWitness(id)
	v.WitnessOut = true
	return v
}

func withoutWitness(v wire.View) wire.View {
	v.Members[v.Witness] = wire.Member{}
	v.Disabled &^= v.Witnesses()
	v.SetWitness(0)
	v.WitnessOut = false
	return v
}
