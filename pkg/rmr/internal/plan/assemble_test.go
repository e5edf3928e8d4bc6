package plan

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

const us, them = 5, 7

func by(gateway uint64, v wire.View) wire.View {
	v.Gateway = gateway
	v.Host = map[uint64]string{us: "here", them: "there"}[gateway]
	return v
}

func heldByOther(r *wire.Report) { r.Holder = "there" }
func busy(r *wire.Report)        { r.Busy = true }
func modern(r *wire.Report)      { r.Can = wire.MemberFeatures }

func (d Decision) String() string {
	if d.Why != nil {
		return fmt.Sprintf("%s: %v", map[Outcome]string{Wait: "wait", End: "end"}[d.Outcome], d.Why)
	}
	text := fmt.Sprintf("%s from %d, asking %s, with %s, W %d",
		map[Outcome]string{Go: "go", Recover: "recover"}[d.Outcome], d.Source, d.Asked, d.View.Active, d.View.W)
	if d.Loss != nil {
		text += fmt.Sprintf(", and then %v", d.Loss)
	}
	return text
}

func TestEveryOutcome(t *testing.T) {
	three, syncing := by(us, view(1, 3, 2, "123", "123")), by(us, view(2, 3, 2, "123", "12"))
	theirs := by(them, view(9, 3, 2, "123", "123"))
	disabled := by(us, view(2, 3, 2, "12", "12"))
	disabled.Disabled = set("3")
	needy, newer := three, three
	needy.GatewayNeeds = "wings"
	newer.MemberNeeds = wire.TellsRanges
	recovered := by(them, view(1, 3, 1, "3", "3"))
	recovered.ID.Epoch = RecoveryEpoch(1, 0)
	ShutOut(&recovered)
	next := recovered // which has reached member 2, and not its source
	next.ID.Epoch++
	next.Active = set("23")
	halfWay := by(us, view(1, 3, 2, "23", "3"))
	halfWay.ID.Epoch = RecoveryEpoch(1, 0)
	all := func(v wire.View, changes ...func(*wire.Report)) []*wire.Report {
		return []*wire.Report{report(1, v, changes...), report(2, v, changes...), report(3, v, changes...)}
	}
	type reports = []*wire.Report

	for _, tc := range []struct {
		name    string
		round   func(*Census, Gateway) Decision
		reports reports
		gateway Gateway
		want    string
	}{
		{"all are here", Assemble, all(three), Gateway{}, "go from 1, asking members 1, 2, 3, with members 1, 2, 3, W 2"},
		{"too few", Assemble, all(three)[2:], Gateway{}, "wait: waiting for 1 of members 1, 2: newer data"},
		{"no complete copy", Assemble, all(syncing)[2:], Gateway{}, "wait: waiting for 1 of members 1, 2: no member that answers"},
		{"older than it has committed", Assemble, all(three), Gateway{Committed: syncing}, "wait: waiting for members 1, 2: the members that answer have older"},
		{"another has served since", Assemble, all(theirs), Gateway{Committed: three}, "end: fenced: a gateway on there has taken over"},
		{"another has served before", Assemble, all(theirs), Gateway{}, "go from 1"},
		{"resumed after another host", Assemble, all(theirs), Gateway{Resumed: true}, "end: fenced: a gateway on there has served the pool since"},
		{"recovered elsewhere", Assemble, reports{report(3, recovered)}, Gateway{Committed: three}, "end: fenced: a gateway on there has recovered the pool without members 1, 2; the writes"},
		{"caches lost, all flushed", Assemble, all(three, lost), Gateway{}, "go from 1"},
		{"caches lost, not flushed", Assemble, all(three, lost), Gateway{Unflushed: true}, "end: acknowledged writes may be lost: member 1"},
		{"a loss that only the gateway saw", Assemble, all(three), Gateway{Unflushed: true, LostCache: set("12")}, "go from 3"},
		{"a feature that it lacks", Assemble, all(needy), Gateway{}, `end: this release cannot serve it: the pool needs a gateway with the feature "wings"`},
		{"a feature that it has", Assemble, all(needy, modern), Gateway{Can: "wings"}, "go from 1"},
		{"an outdated member only votes", Assemble, append(all(newer, modern)[:2], report(3, three)), Gateway{}, "go from 1, asking members 1, 2, 3, with members 1, 2,"},
		{"maintenance only votes", Assemble, all(disabled), Gateway{}, "go from 1, asking members 1, 2, 3, with members 1, 2,"},
		{"unless it is enabled", Assemble, all(disabled), Gateway{Enabled: set("3")}, "go from 1, asking members 1, 2, 3, with members 1, 2, 3"},

		{"recovery from a syncing member", Assemble, all(syncing)[2:], Gateway{RecoverFrom: 3}, "recover from 3, asking member 3, with member 3, W 1"},
		{"from one in maintenance", Assemble, all(disabled)[2:], Gateway{RecoverFrom: 3}, "recover from 3, asking member 3, with member 3, W 1"},
		{"not from an absent one", Assemble, all(three)[2:], Gateway{RecoverFrom: 1}, "wait"},
		{"nor from an empty one", Assemble, reports{report(1, wire.View{}), report(3, syncing)}, Gateway{RecoverFrom: 1}, "wait"},
		{"nor if it is needless", Assemble, all(syncing), Gateway{RecoverFrom: 3}, "go from 1"},
		{"under a client that keeps all", Assemble, all(three)[2:], Gateway{RecoverFrom: 3, Committed: three}, "recover from 3, asking member 3, with member 3, W 1$"},
		{"under a client that loses writes", Assemble, all(syncing)[2:], Gateway{RecoverFrom: 3, Committed: syncing}, "recover from 3, asking member 3, with member 3, W 1, and then acknowledged"},
		{"under a resumed client", Assemble, all(three)[2:], Gateway{RecoverFrom: 3, Resumed: true}, "recover from 3, asking member 3, with member 3, W 1, and then acknowledged"},
		{"finished by the next attempt", Assemble, reports{report(2, halfWay), report(3, syncing)}, Gateway{Recovering: 3, Committed: syncing}, "go from 3, asking members 2, 3, with members 2, 3, W 2, and then acknowledged"},

		{"those left out vote", Assemble, reports{report(1, three), report(2, next), report(3, recovered)}, Gateway{}, "go from 3"},

		{"a holder that may be dead", Choose, all(three, heldByOther), Gateway{}, "wait: waiting to see whether gateway there"},
		{"a live holder", Choose, all(three, heldByOther), Gateway{HolderAlive: set("2")}, "end: held by another gateway, there"},
		{"with a client attached", Choose, all(three, heldByOther), Gateway{HolderAlive: set("2"), Resumed: true}, "wait: waiting to see"},
		{"taking over", Choose, all(three, heldByOther), Gateway{HolderAlive: set("2"), Takeover: true}, "go from 1"},
		{"without one that failed", Choose, all(three), Gateway{Failed: set("1")}, "go from 2, asking members 2, 3,"},
		{"without a busy one", Choose, append(all(three)[1:], report(1, three, busy)), Gateway{}, "go from 2, asking members 2, 3,"},
		{"busy rather than failed", Choose, append(all(three)[1:], report(1, three, busy)), Gateway{Failed: set("2")}, "go from 1, asking members 1, 3,"},
		{"failed, if need be", Choose, all(three), Gateway{Failed: set("12")}, "go from 3, asking members 1, 2, 3,"},
		{"without one in maintenance", Choose, all(disabled), Gateway{}, "go from 1, asking members 1, 2,"},
		{"never without the kept cache", Choose, append(all(three, lost)[1:], report(1, three)), Gateway{Failed: set("1"), Unflushed: true}, "go from 1, asking members 1, 2, 3,"},
		{"a probe does not prove a loss", Choose, all(three, lost), Gateway{Unflushed: true}, "go from 0, asking members 1, 2, 3,"},
		{"recovery without those that always fail", Choose, all(syncing), Gateway{Failed: set("12"), RecoverFrom: 3}, "recover from 3, asking member 3,"},
		{"no recovery for want of a busy one", Choose, all(syncing, busy), Gateway{RecoverFrom: 3}, "go from 1"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			c, err := TakeCensus(tc.reports, &tc.gateway.Committed)
			if err != nil {
				t.Fatal(err)
			}
			tc.gateway.ID, tc.gateway.Host = us, "here"
			if got := tc.round(&c, tc.gateway).String() + "$"; !strings.HasPrefix(got, tc.want) {
				t.Errorf("got  %s\nwant %s", got, tc.want)
			}
		})
	}
}

func TestAlternates(t *testing.T) {
	three, syncing := view(2, 3, 2, "123", "123"), view(2, 3, 2, "123", "12")
	disabled := view(2, 3, 2, "12", "12")
	disabled.Disabled = set("3")
	first := view(1, 3, 2, "123", "1") // of the next epoch
	first.ID.Epoch = 2
	first.Alternates = set("23")
	later := first
	later.ID.Seq = 2
	untrusted := func(r *wire.Report) { r.State.Untrusted = true }
	all := func(v wire.View, changes ...func(*wire.Report)) []*wire.Report {
		return []*wire.Report{report(1, v, changes...), report(2, v, changes...), report(3, v, changes...)}
	}
	for _, tc := range []struct {
		name    string
		reports []*wire.Report
		gateway Gateway
		want    string
	}{
		{"the other complete members", all(three), Gateway{}, "23"},
		{"not an absent one", all(three)[:2], Gateway{}, "2"},
		{"nor a syncing one", all(syncing), Gateway{}, "2"},
		{"nor one that maintenance has left behind", all(disabled), Gateway{Enabled: set("3")}, "2"},
		{"nor an untrusted one", append(all(three)[:2], report(3, three, untrusted)), Gateway{}, "2"},
		{"nor one that has lost its cache", append(all(three)[:2], report(3, three, lost)), Gateway{}, "2"},
		{"even if only the gateway saw that", all(three), Gateway{LostCache: set("2")}, "3"},
		{"unless the source has too", all(three, lost), Gateway{}, "23"},
		{"those of an epoch that never served", append(all(first)[1:], report(1, three)), Gateway{}, "23"},
		{"not if it may have", all(first), Gateway{}, ""},
		{"or has", all(later), Gateway{}, ""},
		{"none in a recovery", all(syncing)[2:], Gateway{RecoverFrom: 3}, ""},
	} {
		c, err := TakeCensus(tc.reports, &wire.View{})
		if err != nil {
			t.Fatal(err)
		}
		if d := Assemble(&c, tc.gateway); d.Why != nil || d.View.Alternates != set(tc.want) {
			t.Errorf("%s: %v, and the alternates are %s", tc.name, d, d.View.Alternates)
		}
	}
	if v, _ := Drop(first, set("3")); v.Alternates != set("2") {
		t.Errorf("after member 3 is dropped, the alternates are %s", v.Alternates)
	}
}

func TestCurrentMembers(t *testing.T) {
	three := view(2, 3, 2, "123", "123")
	afterACrash := view(2, 3, 2, "123", "1")
	afterACrash.Current = set("2")
	untrusted := func(r *wire.Report) { r.State.Untrusted = true }
	with := func(v wire.View, third ...func(*wire.Report)) []*wire.Report {
		return []*wire.Report{report(1, v), report(2, v), report(3, v, third...)}
	}
	for _, tc := range []struct {
		name    string
		reports []*wire.Report
		want    string
	}{
		{"the other complete members", with(three), "23"},
		{"also one that has lost its cache", with(three, lost), "23"},
		{"not an absent one", with(three)[:2], "2"},
		{"nor an untrusted one", with(three, untrusted), "2"},
		{"a syncing one only if it was current", with(afterACrash), "2"},
	} {
		c, err := TakeCensus(tc.reports, &wire.View{})
		if err != nil {
			t.Fatal(err)
		}
		if d := Assemble(&c, Gateway{}); d.Why != nil || d.View.Current != set(tc.want) {
			t.Errorf("%s: %v, and the current members are %s", tc.name, d, d.View.Current)
		}
	}
	if v, _ := Drop(afterACrash, set("2")); v.Current != 0 {
		t.Errorf("after member 2 is dropped, the current members are %s", v.Current)
	}
}

// The source has stored the recovery's view, and its answer was lost.
func TestALossOutlastsARecoveryThatFailedHalfWay(t *testing.T) {
	committed := by(us, view(4, 3, 2, "123", "123"))
	for host, wantLoss := range map[string]bool{hostAfterLoss("here"): true, "here": false} {
		recovered := by(us, view(1, 3, 1, "1", "1"))
		recovered.ID.Epoch = RecoveryEpoch(committed.ID.Epoch, 0)
		recovered.Host = host
		c, err := TakeCensus([]*wire.Report{report(1, recovered)}, &committed)
		if err != nil {
			t.Fatal(err)
		}
		for _, recovering := range []int{1, 2} { // a later recovery may have begun, from another member
			d := Assemble(&c, Gateway{ID: us, Host: "here", Committed: committed, Recovering: recovering})
			if d.Outcome != Go || errors.Is(d.Loss, ErrDataLost) != wantLoss {
				t.Errorf("with the host %q, recovering from %d: %v", host, recovering, d)
			}
		}
	}
}

func TestARecoveryFromAnOldImageThatHasJoinedFailsTheClient(t *testing.T) {
	committed := by(us, view(4, 2, 2, "12", "12"))
	for current, wantLoss := range map[string]bool{"": true, "1": false} {
		joined := by(us, view(1, 2, 2, "12", "2")) // which has not reached its source
		joined.ID.Epoch = committed.ID.Epoch + 1
		joined.Current = set(current)
		c, err := TakeCensus([]*wire.Report{report(1, joined)}, &committed)
		if err != nil {
			t.Fatal(err)
		}
		d := Assemble(&c, Gateway{ID: us, Committed: committed, RecoverFrom: 1})
		if d.Outcome != Recover || errors.Is(d.Loss, ErrDataLost) != wantLoss {
			t.Errorf("with the current members %q: %v", current, d)
		}
	}
}

func TestRemedies(t *testing.T) {
	for _, tc := range []struct {
		view          wire.View
		took, refused string
		want          Remedy
	}{
		{view(1, 3, 2, "123", "123"), "12", "3", Remedy{Drop: set("3")}},
		{view(1, 3, 2, "123", "123"), "1", "23", Remedy{UndoFrom: set("23")}},
		{view(1, 3, 2, "123", "13"), "1", "23", Remedy{Drop: set("2")}},
		{view(1, 3, 1, "123", "3"), "12", "3", Remedy{UndoFrom: set("3")}},
		{view(1, 3, 2, "12", "1"), "1", "2", Remedy{Drop: set("2")}},
		{view(1, 3, 3, "123", "1"), "2", "3", Remedy{Drop: set("3")}},
	} {
		if got := ForLackOfSpace(&tc.view, set(tc.took), set(tc.refused), 0); got != tc.want {
			t.Errorf("%+v: got %+v", tc, got)
		}
	}
	healed := view(1, 3, 2, "123", "123")
	if got := ForLackOfSpace(&healed, set("1"), set("23"), set("2")); got != (Remedy{Drop: set("23")}) {
		t.Errorf("a member that may have fetched the write is taken to lack it: %+v", got)
	}
	v := view(1, 3, 2, "123", "1")
	if AskFirst(&v, set("12")) != 0 || AskFirst(&v, set("123")) != set("23") {
		t.Error("only full syncing members that cannot be dropped are asked first")
	}
}

func TestOutcomesHaveTheirErrors(t *testing.T) {
	c, _ := TakeCensus([]*wire.Report{report(1, by(them, view(9, 1, 1, "1", "1")))}, &wire.View{})
	if d := Assemble(&c, Gateway{ID: us, Committed: view(1, 1, 1, "1", "1")}); !errors.Is(d.Why, ErrFenced) {
		t.Error(d)
	}
	if d := Assemble(c.Without(set("1")), Gateway{}); d.Outcome != Wait || !errors.As(d.Why, new(*Shortfall)) {
		t.Error(d)
	}
}
