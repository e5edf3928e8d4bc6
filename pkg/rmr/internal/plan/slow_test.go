package plan

import (
	"slices"
	"testing"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

const ms = time.Millisecond

// poolOf returns a view in which all of n members are complete.
func poolOf(n, w int) *wire.View {
	v := &wire.View{W: w}
	for id := 1; id <= n; id++ {
		v.Members[id].Store = wire.ID{byte(id)}
	}
	v.Active = v.All()
	v.Complete = v.All()
	return v
}

func without(v *wire.View, active, complete wire.Set) *wire.View {
	v.Active &^= active
	v.Complete &^= active | complete
	return v
}

// brisk is a member that was busy with short waits, and waited one that was busy with long ones.
func brisk(busy time.Duration) Effort  { return Effort{Busy: busy} }
func waited(busy time.Duration) Effort { return Effort{Busy: busy, Long: busy} }

// rounds returns n equal rounds, with the efforts of the members from 1 on.
func rounds(n int, efforts ...Effort) []Round {
	r := Round{Length: RoundLength}
	for i, e := range efforts {
		r.Members[i+1] = e
		r.Length = max(r.Length, e.Busy)
	}
	return slices.Repeat([]Round{r}, n)
}

func historyOf(all ...[]Round) *History {
	h := new(History)
	for _, r := range slices.Concat(all...) {
		h.Add(r)
	}
	return h
}

func TestJudgeWrites(t *testing.T) {
	quick, all := brisk(10*ms), waited(time.Second)
	nobody, named, drags := WriteVerdict{}, WriteVerdict{Slow: 3}, WriteVerdict{Slow: 3, Drags: true}
	slowThird := func(n int) []Round { return rounds(n, quick, quick, all) }
	well := func(n int) []Round { return rounds(n, quick, quick, quick) }
	stopAndGo := rounds(10, brisk(170*ms), brisk(170*ms), Effort{Busy: time.Second, Long: 830 * ms})
	for name, c := range map[string]struct {
		view       *wire.View
		history    *History
		last, want WriteVerdict
	}{
		"idle":                         {poolOf(3, 2), historyOf(rounds(10)), nobody, nobody},
		"a slow link":                  {poolOf(3, 2), historyOf(slowThird(10)), nobody, drags},
		"stop and go":                  {poolOf(3, 2), historyOf(stopAndGo), nobody, drags},
		"too few rounds":               {poolOf(3, 2), historyOf(slowThird(9)), nobody, nobody},
		"few writes":                   {poolOf(3, 2), historyOf(rounds(10, quick, quick, waited(400*ms))), nobody, named},
		"below the floor":              {poolOf(3, 2), historyOf(rounds(10, quick, quick, brisk(time.Second))), nobody, nobody},
		"all disks are slow":           {poolOf(3, 2), historyOf(rounds(10, all, all, all)), nobody, nobody},
		"one collects the backlog":     {poolOf(3, 2), historyOf(rounds(10, brisk(400*ms), brisk(400*ms), all)), nobody, nobody},
		"two are slow":                 {poolOf(3, 2), historyOf(rounds(10, quick, all, all)), nobody, nobody},
		"they take turns":              {poolOf(3, 2), historyOf(rounds(4, all, quick, quick), slowThird(6)), nobody, nobody},
		"one long stall":               {poolOf(3, 2), historyOf(well(8), slowThird(1), rounds(1, quick, quick, waited(time.Minute))), nobody, nobody},
		"three bad rounds":             {poolOf(3, 2), historyOf(well(7), slowThird(3)), nobody, nobody},
		"four bad rounds":              {poolOf(3, 2), historyOf(well(6), slowThird(4)), nobody, named},
		"it is syncing":                {without(poolOf(3, 2), 0, 0b100), historyOf(slowThird(10)), nobody, nobody},
		"it serves a resync":           {without(poolOf(3, 2), 0, 0b001), historyOf(slowThird(10)), nobody, nobody},
		"it is alone":                  {without(poolOf(3, 1), 0b011, 0), historyOf(rounds(10, Effort{}, Effort{}, all)), nobody, nobody},
		"it is getting better":         {poolOf(3, 2), historyOf(slowThird(10), well(8)), drags, named},
		"it keeps up but for a moment": {poolOf(3, 2), historyOf(slowThird(10), well(9)), named, nobody},
	} {
		if got := JudgeWrites(c.view, c.history, c.last); got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}

func TestKeepingUpTakesAllRounds(t *testing.T) {
	if historyOf(rounds(9)).KeepsUp(1) || !historyOf(rounds(10)).KeepsUp(1) {
		t.Error("it does not take ten rounds")
	}
}

func TestJudgeReads(t *testing.T) {
	quick, slow := ReadSpeed{Latency: ms / 10}, ReadSpeed{Latency: 20 * ms, LongInARow: 8}
	for name, c := range map[string]struct {
		speeds ReadSpeeds
		want   int
	}{
		"one is slow":          {ReadSpeeds{1: quick, 2: slow, 3: quick}, 2},
		"all are slow":         {ReadSpeeds{1: slow, 2: slow, 3: slow}, 0},
		"one has a cache":      {ReadSpeeds{1: quick, 2: slow, 3: slow}, 0},
		"nobody to compare":    {ReadSpeeds{2: slow}, 0},
		"a few long reads":     {ReadSpeeds{1: quick, 2: {Latency: time.Second, LongInARow: 7}}, 0},
		"that was a while ago": {ReadSpeeds{1: quick, 2: {Latency: 20 * ms, LongInARow: 8, Age: time.Minute}}, 0},
	} {
		if got := JudgeReads(&c.speeds); got != c.want {
			t.Errorf("%s: got member %d", name, got)
		}
	}
}

func TestCanSpare(t *testing.T) {
	for name, c := range map[string]struct {
		view   *wire.View
		ailing wire.Set
		want   bool
	}{
		"three members":       {poolOf(3, 2), 0, true},
		"it is aside already": {without(poolOf(3, 2), 0b001, 0), 0, true},
		"it ails itself":      {poolOf(3, 2), 0b001, true},
		"W needs it":          {poolOf(3, 3), 0, false},
		"one copy is left":    {poolOf(2, 1), 0, false},
		"another ails":        {poolOf(4, 2), 0b010, false},
		"another is syncing":  {without(poolOf(4, 2), 0, 0b010), 0, false},
		"another is out":      {without(poolOf(4, 2), 0b010, 0), 0, false},
	} {
		if got := CanSpare(c.view, 1, c.ailing); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestTimeAside(t *testing.T) {
	for _, c := range []struct{ last, since, want time.Duration }{
		{0, 0, 10 * time.Second},
		{10 * time.Second, time.Minute, 40 * time.Second},
		{10 * time.Minute, time.Minute, 15 * time.Minute},
		{10 * time.Minute, time.Hour, 10 * time.Second},
	} {
		if got := TimeAside(c.last, c.since); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}
