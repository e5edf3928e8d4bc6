package plan

import (
	"errors"
	"strings"
	"testing"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

func set(digits string) (s wire.Set) {
	for _, d := range digits {
		s |= wire.One(int(d - '0'))
	}
	return s
}

func view(seq uint64, members, w int, active, complete string) wire.View {
	v := wire.View{ID: wire.ViewID{Epoch: 1, Seq: seq}, W: w, Active: set(active), Complete: set(complete)}
	for id := 1; id <= members; id++ {
		v.Members[id].Store = wire.ID{byte(id)}
	}
	return v
}

func report(id int, v wire.View, changes ...func(*wire.Report)) *wire.Report {
	r := &wire.Report{Shape: wire.Shape{Pool: wire.ID{99}}, Store: wire.ID{byte(id)}, State: wire.State{View: v}, Count: 10}
	for _, change := range changes {
		change(r)
	}
	return r
}

func marked(v wire.View, id int, count uint64) wire.View {
	v.Members[id].Mark = wire.Mark{View: v.ID, Count: count}
	return v
}

func lost(r *wire.Report)      { r.LostCache, r.Restarted = true, true }
func restarted(r *wire.Report) { r.Restarted = true }

func TestAssembly(t *testing.T) {
	two, alone := view(1, 2, 1, "12", "12"), view(2, 2, 1, "1", "1")
	three, syncing := view(1, 3, 2, "123", "123"), view(2, 3, 2, "123", "1")
	four, pair := view(1, 4, 2, "1234", "1234"), view(2, 4, 2, "12", "12")
	added := view(2, 3, 1, "12", "12")
	type reports = []*wire.Report
	for _, tc := range []struct {
		name     string
		reports  reports
		voteOnly string
		source   int
		waits    string
	}{
		{"both of two", reports{report(2, two), report(1, two)}, "", 1, ""},
		{"one of two", reports{report(1, two), nil}, "", 0, "waiting for member 2: newer"},
		{"the one that served alone", reports{report(1, alone)}, "", 1, ""},
		{"the one that was dropped", reports{report(2, two)}, "", 0, "waiting for member 1: newer"},
		{"a stale member never wins", reports{report(2, two), report(1, alone, lost)}, "", 1, ""},
		{"two of three", reports{report(2, three), report(3, three)}, "", 2, ""},
		{"one of three", reports{report(3, three)}, "", 0, "waiting for 1 of members 1, 2"},
		{"only syncing members", reports{report(2, syncing), report(3, syncing)}, "", 0, "waiting for member 1: no member"},
		{"the only complete member, alone", reports{report(1, syncing)}, "", 0, "writes need 2 copies"},
		{"half of four", reports{report(3, four), report(4, four)}, "", 0, "waiting for 1 of members 1, 2"},
		{"the half that went on", reports{report(1, pair), report(2, pair)}, "", 1, ""},
		{"that half, before it committed", reports{report(1, pair), report(2, four)}, "", 0, "members 3, 4"},
		{"a kept cache first", reports{report(1, three, lost), report(2, three, restarted)}, "", 2, ""},
		{"then an unbroken process", reports{report(1, three, restarted), report(3, three)}, "", 3, ""},
		{"a copy counts once", reports{report(1, three), report(1, three)}, "", 0, "members 2, 3"},
		{"a removed store does not count", reports{report(1, two), report(3, three)}, "", 0, "member 2"},
		{"an old image has no vote", reports{report(1, three), report(2, marked(three, 1, 11))}, "", 0, "members 1, 3"},
		{"and is no source", reports{report(1, three), report(2, marked(three, 1, 11), lost), report(3, three, lost)}, "", 2, ""},
		{"but takes writes", reports{report(1, view(1, 2, 2, "12", "12")), report(2, marked(view(1, 2, 2, "12", "12"), 1, 11))}, "", 2, ""},
		{"a new store votes", reports{report(1, added), report(2, two), report(3, wire.View{})}, "", 1, ""},
		{"unless it was seen with a view", reports{report(1, marked(added, 3, 1)), report(2, two), report(3, wire.View{})}, "", 0, "member 3"},
		{"a disabled member votes", reports{report(1, added), report(2, two), report(3, view(1, 3, 1, "123", "123"))}, "3", 1, ""},
		{"but takes no writes", reports{report(1, view(2, 3, 2, "12", "12")), report(3, three)}, "3", 0, "writes need 2 copies"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			c, err := TakeCensus(tc.reports, &wire.View{})
			if err != nil {
				t.Fatal(err)
			}
			short := c.Quorum(c.Present, set(tc.voteOnly))
			if (short == nil) != (tc.waits == "") || short != nil && !strings.Contains(short.Error(), tc.waits) {
				t.Fatalf("got %v, want %q", short, tc.waits)
			}
			if source, _ := c.Source(c.Present, 0, 0); short == nil && source != tc.source {
				t.Errorf("the source is %d, want %d", source, tc.source)
			}
		})
	}
}

func TestCensusRefusesNoneAndTwoPools(t *testing.T) {
	v := view(1, 2, 1, "12", "12")
	if _, err := TakeCensus([]*wire.Report{nil, report(1, wire.View{})}, &v); !errors.Is(err, ErrNoView) {
		t.Errorf("no view: %v", err)
	}
	foreign := report(2, v, func(r *wire.Report) { r.Shape.Pool[0]++ })
	if _, err := TakeCensus([]*wire.Report{report(1, v), foreign}, &v); err == nil || !strings.Contains(err.Error(), "two different pools") {
		t.Errorf("two pools: %v", err)
	}
}

func TestRecoveryShutsAbsentMembersOut(t *testing.T) {
	old := view(1, 3, 2, "123", "123")
	c, _ := TakeCensus([]*wire.Report{report(1, old)}, &wire.View{})
	id := wire.ViewID{Epoch: RecoveryEpoch(1, 0), Seq: 1}
	v := Assemble(&c, Gateway{RecoverFrom: 1}).View
	v.ID = id
	ShutOut(&v)
	wentOn := view(50, 3, 2, "23", "23")
	wentOn.ID.Epoch = 1000
	c, err := TakeCensus([]*wire.Report{report(2, wentOn), report(3, wentOn), report(1, v)}, &wire.View{})
	if err != nil || c.View.ID != id || c.View.W != 1 || c.Trusted != set("1") {
		t.Errorf("view %v, W %d, trusted %v, %v", c.View.ID, c.View.W, c.Trusted, err)
	}
}

func TestSteps(t *testing.T) {
	all, degraded := view(1, 3, 2, "123", "123"), view(1, 3, 2, "12", "1")
	step := func(v wire.View, err error) string {
		if err != nil {
			return err.Error()
		}
		return strings.Join([]string{v.All().String(), v.Active.String(), v.Complete.String(), string(rune('0' + v.W))}, "/")
	}
	joining, promoting := view(2, 3, 1, "123", "12"), view(2, 3, 1, "12", "12")
	before := view(1, 3, 1, "12", "1")
	for _, tc := range [][2]string{
		{step(Drop(all, set("2"))), "members 1, 2, 3/members 1, 3/members 1, 3/2"},
		{step(Drop(all, set("23"))), "only 1 of the 2 copies that writes need would be left"},
		{step(Drop(degraded, set("1"))), "no complete copy would be left"},
		{step(Retreat(&before, &joining, set("2"))), "members 1, 2, 3/member 1/member 1/1"},
		{step(Retreat(&before, &promoting, set("1"))), "no complete copy would be left"},
		{step(StepRemove(all, 3)), "members 1, 2, 3/members 1, 2/members 1, 2/2"},
		{step(StepRemove(degraded, 3)), "members 1, 2/members 1, 2/member 1/2"},
		{step(StepRemove(degraded, 2)), "only 1 of the 2 copies that writes need would be left"},
		{step(StepW(view(1, 3, 1, "123", "123"), 3)), "members 1, 2, 3/members 1, 2, 3/members 1, 2, 3/2"},
		{step(StepW(degraded, 3)), "only 2 members are up, so writes would stop; bring more of them back first"},
		{step(StepW(all, 4)), "min-copies must be from 1 to 3, the number of members"},
	} {
		if tc[0] != tc[1] {
			t.Errorf("got %s, want %s", tc[0], tc[1])
		}
	}
	disabled, _ := StepReplace(degraded, 3, wire.Member{Store: wire.ID{7}})
	replaced, _ := StepReplace(disabled, 3, wire.Member{Store: wire.ID{7}})
	if Reconfigures(&degraded, &disabled) || !Reconfigures(&disabled, &replaced) || Reconfigures(&all, &degraded) {
		t.Error("only a change of identity or W changes the quorum")
	}
}
