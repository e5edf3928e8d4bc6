package plan

import (
	"errors"
	"math/rand/v2"
	"testing"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

type dice struct{ *rand.Rand }

func (d dice) flip() bool                  { return d.IntN(2) == 0 }
func (d dice) rarely() bool                { return d.IntN(8) == 0 }
func (d dice) subset(of wire.Set) wire.Set { return wire.Set(d.Uint32()) & of }

// mostOf keeps each member with a chance of three in four.
func (d dice) mostOf(of wire.Set) wire.Set {
	half := d.subset(of)
	return half | d.subset(of)
}

func (d dice) mark() wire.Mark {
	return wire.Mark{View: wire.ViewID{Epoch: d.Uint64N(3), Seq: d.Uint64N(3)}, Count: d.Uint64N(3)}
}

// anyView returns whatever the decoder would let through.
func (d dice) anyView() wire.View {
	for {
		v := wire.View{ID: d.mark().View, Gateway: []uint64{0, us, them}[d.IntN(3)], W: 1 + d.IntN(4), Disabled: d.subset(wire.Everyone)}
		for id := range d.mostOf(wire.Everyone).All() {
			v.Members[id].Store = wire.ID{byte(id)}
			if d.rarely() {
				v.Members[id] = wire.Member{Store: wire.ID{byte(1 + d.IntN(5))}, Mark: d.mark()}
			}
		}
		v.Active = d.mostOf(v.All())
		v.Complete = d.mostOf(v.Active)
		if wire.Decode(wire.Encode(&v), new(wire.View)) == nil {
			return v
		}
	}
}

func (d dice) anyReports() (reports []*wire.Report) {
	common := d.anyView()
	for range d.IntN(7) {
		r := report(1+d.IntN(5), common)
		if d.rarely() {
			r.State.View = d.anyView()
		}
		r.Count = d.Uint64N(3)
		r.State.Untrusted, r.LostCache, r.Restarted, r.Busy = d.rarely(), d.rarely(), d.flip(), d.rarely()
		if d.IntN(64) == 0 {
			r.Holder = "there"
		}
		reports = append(reports, r, nil)
	}
	return reports
}

func (d dice) anyGateway() Gateway {
	g := Gateway{
		ID: us, Resumed: d.rarely(), Unflushed: d.flip(), Takeover: d.flip(), RecoverFrom: d.IntN(5) * d.IntN(2), Recovering: d.IntN(5) * d.IntN(2),
		LostCache: d.subset(wire.Everyone), Failed: d.subset(wire.Everyone), Enabled: d.subset(wire.Everyone), HolderAlive: d.subset(wire.Everyone),
	}
	if d.rarely() {
		g.Committed = d.anyView()
	}
	return g
}

func TestAnyReportsAtAllGiveASoundDecision(t *testing.T) {
	d := dice{rand.New(rand.NewPCG(1, 2))}
	seen := map[Outcome]int{}
	for round := range 20_000 {
		g := d.anyGateway()
		c, err := TakeCensus(d.anyReports(), &g.Committed)
		if err != nil {
			continue
		}
		choice := Choose(&c, g)
		if choice.Why == nil && (choice.Asked == 0 || choice.Asked&^c.Present != 0) {
			t.Fatalf("round %d: it asks %s, and %s are here", round, choice.Asked, c.Present)
		}
		decision := Assemble(&c, g)
		seen[decision.Outcome]++
		if err := checkDecision(&c, &g, &decision); err != nil {
			t.Fatalf("round %d: %v: %v\n%+v\n%+v", round, err, decision, c, g)
		}
	}
	for _, outcome := range []Outcome{Wait, End, Go, Recover} {
		if seen[outcome] < 100 {
			t.Errorf("outcome %d came only %d times", outcome, seen[outcome])
		}
	}
}

func checkDecision(c *Census, g *Gateway, d *Decision) error {
	v := &d.View
	switch {
	case (d.Why != nil) != (d.Outcome == Wait || d.Outcome == End):
		return errors.New("exactly the outcomes that do not go on have a reason")
	case d.Outcome == Wait || d.Outcome == End:
		return nil
	case Viable(v) != nil || v.Complete != wire.One(d.Source) || !v.Active.Has(d.Source) || v.Active&^c.Present != 0:
		return errors.New("the view must be viable, of present members, and with only the source complete")
	case d.Outcome == Recover && (d.Source != g.RecoverFrom || !d.Recovers):
		return errors.New("a recovery is from the member that the operator named")
	case d.Outcome == Go && !(c.View.Complete & c.Trusted).Has(d.Source):
		return errors.New("the source must be trusted, and complete in the newest view")
	case d.Outcome == Go && (c.View.ID.Less(g.Committed.ID) || v.W != c.View.W):
		return errors.New("an assembly neither goes back nor changes W")
	case g.Unflushed && c.lostCache(d.Source, g.LostCache) && d.Loss == nil:
		return errors.New("a lost cache must not pass in silence")
	}
	return nil
}

// It plays a history in which members are dropped, join and become complete, and in
// which the last install may reach only some. Whichever members then answer, the
// source must have every write that the last committed view acknowledged.
func TestAStaleMemberNeverWins(t *testing.T) {
	d := dice{rand.New(rand.NewPCG(3, 4))}
	wentOn := 0
	for round := range 20_000 {
		members := 1 + d.IntN(4)
		all := "1234"[:members]
		held, current := playHistory(d, view(1, members, 1+d.IntN(members), all, all))
		var reports []*wire.Report
		for id := range d.mostOf(set(all)).All() {
			reports = append(reports, report(id, held[id]))
		}
		c, err := TakeCensus(reports, &wire.View{})
		if err != nil {
			continue
		}
		if decision := Assemble(&c, Gateway{}); decision.Outcome == Go {
			wentOn++
			if !current.Has(decision.Source) {
				t.Fatalf("round %d: %v, but only %s have all writes\n%+v", round, decision, current, held)
			}
		}
	}
	if wentOn < 5000 {
		t.Errorf("only %d assemblies went on", wentOn)
	}
}

// playHistory returns the view that each member holds, and the members that have all writes.
func playHistory(d dice, v wire.View) (held [wire.MaxMembers + 1]wire.View, current wire.Set) {
	for id := range v.All().All() {
		held[id] = v
	}
	current = v.All()
	for steps := d.IntN(8); steps >= 0; steps-- {
		next := v
		next.ID.Seq++
		switch id := wire.One(1 + d.IntN(v.All().Len())); {
		case v.Active&id == 0:
			next.Active |= id
		case v.Complete&id == 0 && d.flip():
			next.Complete |= id
			current |= id // it has fetched what it missed
		case CanDrop(&v, id):
			next, _ = Drop(next, id)
		}
		reached := next.Active
		if steps == 0 {
			reached = d.subset(reached)
		}
		for id := range reached.All() {
			held[id] = next
		}
		if reached == next.Active {
			v = next
			current &= v.Active // a write is acknowledged
		}
	}
	return held, current
}
