package control

import (
	"fmt"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/plan"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// timekeeper names the members that are slow, from what the data path has measured.
type timekeeper struct {
	*state

	// The history and the verdict are of one view, since another may have other members.
	measured wire.ViewID
	history  plan.History
	writes   plan.WriteVerdict
}

func (k *timekeeper) tick() {
	round, ended := k.data.EndRound()
	if !ended {
		return
	}
	k.judgeWrites(round)
	reads := k.data.ReadSpeeds()
	for id := range (wire.Everyone &^ k.aside).All() {
		k.setSlow(id, k.whySlow(id, &reads))
	}
	if k.dragging() != 0 {
		k.Tasks.Broadcast()
	}
}

func (k *timekeeper) judgeWrites(round plan.Round) {
	if !k.serving || k.measured != k.view.ID {
		k.measured = k.view.ID
		k.history = plan.History{}
		k.writes = plan.WriteVerdict{}
		return // a part of the round is from before this view
	}
	k.history.Add(round)
	k.writes = plan.JudgeWrites(&k.view, &k.history, k.writes)
}

// dragging returns the member that drags the pool down, or 0.
func (k *timekeeper) dragging() int {
	if !k.writes.Drags || k.measured != k.view.ID {
		return 0
	}
	return k.writes.Slow
}

// whySlow returns "" for a member that is not slow.
func (k *timekeeper) whySlow(id int, reads *plan.ReadSpeeds) string {
	switch {
	case !k.serving:
		return ""
	case id == k.writes.Slow:
		total := k.history.Total()
		percent := func(busy time.Duration) int64 { return int64(100 * busy / total.Length) }
		return fmt.Sprintf("writes waited for it for %d%% of %v, and for the others for at most %d%%",
			percent(total.Members[id].Busy), total.Length.Round(time.Second), percent(total.BusiestBut(id)))
	case id == plan.JudgeReads(reads):
		return fmt.Sprintf("it takes %v to read, and the others at most %v",
			reads[id].Latency.Round(time.Millisecond), reads.SlowestBut(id).Round(time.Microsecond))
	}
	return ""
}

func (k *timekeeper) setSlow(id int, why string) {
	was := k.slow[id]
	k.slow[id] = why
	if was == "" && why != "" {
		k.log.Warn().Int("member", id).Str("cause", why).Msg("member is slow")
	}
	if was != "" && why == "" {
		k.log.Info().Int("member", id).Msg("member no longer counts as slow")
	}
}
