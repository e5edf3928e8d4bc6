package plan

import (
	"fmt"
	"iter"
	"slices"
	"testing"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// TestNoChangeSplitsAPool cuts each change of the members or of W short, when one member has stored it. Whichever
// members then assemble the pool, the rest must not be able to do so without them.
func TestNoChangeSplitsAPool(t *testing.T) {
	assemblies := 0
	for before := range committedViews() {
		for what, after := range changesOf(before) {
			after.ID.Seq++
			stores := storesAfter(before, after)
			for first := range subsets(len(stores)) {
				storers := assemble(pick(stores, first))
				if storers == nil {
					continue
				}
				assemblies++
				for second := range subsets(len(stores)) {
					rest := pick(stores, second)
					if !includesAny(rest, storers) && assemble(rest) != nil {
						t.Fatalf("%s with W %d, %v active, %v disabled and witness %d: stores %b and %b both serve",
							what, before.W, before.Active, before.Disabled, before.Witness, first, second)
					}
				}
			}
		}
	}
	if assemblies < 1000 {
		t.Fatalf("only %d assemblies were tried", assemblies)
	}
}

// committedViews yields the pools whose first members are active, and whose last may be disabled or a witness.
func committedViews() iter.Seq[wire.View] {
	return func(yield func(wire.View) bool) {
		for members := 1; members <= wire.MaxMembers; members++ {
			for active := 1; active <= members; active++ {
				for w := 1; w <= active; w++ {
					for _, v := range variants(view(5, members, w, "1234"[:active], "1234"[:active])) {
						if !yield(v) {
							return
						}
					}
				}
			}
		}
	}
}

func variants(v wire.View) []wire.View {
	all := []wire.View{v}
	if last := v.All().Len(); !v.Active.Has(last) {
		all = append(all, WithWitness(v, last, v.Members[last]))
		all[1].WitnessOut = false
	}
	for _, plain := range all {
		for id := range (v.All() &^ v.Active).All() {
			disabled, _ := StepOut(plain, id)
			all = append(all, disabled)
		}
	}
	return all
}

func changesOf(v wire.View) map[string]wire.View {
	changes := map[string]wire.View{}
	add := func(what string) func(wire.View, error) {
		return func(next wire.View, err error) {
			if err == nil {
				changes[what] = next
			}
		}
	}
	newcomer := wire.Member{Store: wire.ID{9}}
	add("raising W")(StepW(v, v.W+1))
	add("lowering W")(StepW(v, v.W-1))
	for id := range v.All().All() {
		add(fmt.Sprint("removing ", id))(StepRemove(v, id))
		add(fmt.Sprint("replacing ", id))(StepReplace(v, id, newcomer))
	}
	if free := (wire.Everyone &^ v.All()).First(); free != 0 {
		add("adding")(StepReplace(v, free, newcomer))
		add("adding a witness")(WithWitness(v, free, newcomer), CheckNewWitness(&v))
	}
	return changes
}

// storesAfter returns the stores of both views. Only member 1 holds the newer, and a new store holds none.
func storesAfter(before, after wire.View) []*wire.Report {
	stores := []*wire.Report{report(1, after, modern)}
	for id := range (before.All() &^ wire.One(1)).All() {
		stores = append(stores, report(id, before, modern))
	}
	if after.Find(wire.ID{9}) != 0 {
		stores = append(stores, report(9, wire.View{}, modern))
	}
	return stores
}

// assemble returns the stores that would store the first view, or nil if the pool would wait.
func assemble(reports []*wire.Report) (storers []*wire.Report) {
	c, err := TakeCensus(reports, new(wire.View))
	if err != nil {
		return nil
	}
	d := Assemble(&c, Gateway{Can: wire.GatewayFeatures})
	if d.Outcome != Go {
		return nil
	}
	for id := range d.FirstStorers().All() {
		storers = append(storers, c.Reports[id])
	}
	return storers
}

// subsets yields a bit for each of n stores.
func subsets(n int) iter.Seq[int] {
	return func(yield func(int) bool) {
		for bits := 1; bits < 1<<n; bits++ {
			if !yield(bits) {
				return
			}
		}
	}
}

func pick(stores []*wire.Report, bits int) (some []*wire.Report) {
	for i, r := range stores {
		if bits&(1<<i) != 0 {
			some = append(some, r)
		}
	}
	return some
}

func includesAny(stores, others []*wire.Report) bool {
	return slices.ContainsFunc(others, func(r *wire.Report) bool { return slices.Contains(stores, r) })
}
