package control

import (
	"fmt"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/plan"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// slowJudge names the members that are slow, from what the data path has measured.
type slowJudge struct {
	*state

	// The history and the verdict are of one view, since another may have other members.
	measured wire.ViewID
	history  plan.History
	writes   plan.WriteVerdict
}

func (j *slowJudge) tick() {
	round, ended := j.data.EndRound()
	if !ended {
		return
	}
	j.judgeWrites(round)
	reads := j.data.ReadSpeeds()
	for id := range (wire.Everyone &^ j.aside).All() {
		j.setSlow(id, j.whySlow(id, &reads))
	}
	if j.dragging() != 0 {
		j.Tasks.Broadcast()
	}
}

func (j *slowJudge) judgeWrites(round plan.Round) {
	if !j.serving || j.measured != j.view.ID {
		j.measured = j.view.ID
		j.history = plan.History{}
		j.writes = plan.WriteVerdict{}
		return // a part of the round is from before this view
	}
	j.history.Add(round)
	j.writes = plan.JudgeWrites(&j.view, &j.history, j.writes)
}

// dragging returns the member that drags the pool down, or 0.
func (j *slowJudge) dragging() int {
	if !j.writes.Drags || j.measured != j.view.ID {
		return 0
	}
	return j.writes.Slow
}

// whySlow returns "" for a member that is not slow.
func (j *slowJudge) whySlow(id int, reads *plan.ReadSpeeds) string {
	switch {
	case !j.serving:
		return ""
	case id == j.writes.Slow:
		total := j.history.Total()
		percent := func(busy time.Duration) int64 { return int64(100 * busy / total.Length) }
		return fmt.Sprintf("writes waited for it for %d%% of %v, and for the others for at most %d%%",
			percent(total.Members[id].Busy), total.Length.Round(time.Second), percent(total.BusiestBut(id)))
	case id == plan.JudgeReads(reads):
		return fmt.Sprintf("it takes %v to read, and the others at most %v",
			reads[id].Latency.Round(time.Millisecond), reads.SlowestBut(id).Round(time.Microsecond))
	}
	return ""
}

func (j *slowJudge) setSlow(id int, why string) {
	was := j.slow[id]
	j.slow[id] = why
	if was == "" && why != "" {
		j.log.Warn().Int("member", id).Str("cause", why).Msg("member is slow")
	}
	if was != "" && why == "" {
		j.log.Info().Int("member", id).Msg("member no longer counts as slow")
	}
}
