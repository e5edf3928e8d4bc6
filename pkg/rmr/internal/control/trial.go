package control

import (
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/knockout"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/plan"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/survey"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// probePause is short beside a round, so that a member that stalls is caught at it.
const probePause = plan.RoundLength / 10

// trial finds out when a member that is aside keeps up again, at no cost to clients. It
// probes that member and the complete ones side by side. A probe shows a slow link or a
// stalling host, but touches no disk.
type trial struct {
	*state
	id     int
	member survey.Target
	abort  func() bool
}

// run returns when the member keeps up, but not before the earliest time. It returns at
// once after an abort, or if the member fails, since it is then no longer merely slow.
func (t *trial) run(earliest time.Time) {
	var history plan.History
	for {
		round, err := t.measure()
		if err != nil {
			return
		}
		history.Add(round)
		keepsUp := history.KeepsUp(t.id) || knockout.Off(knockout.ReturnNeedsTrial)
		if keepsUp && !t.now().Before(earliest) {
			return
		}
	}
}

func (t *trial) measure() (round plan.Round, err error) {
	began := t.now()
	for round.Length < plan.RoundLength {
		aborted := t.Tasks.Within(probePause, t.abort)
		if aborted {
			return round, errOvertaken
		}
		if err := t.probeAll(&round); err != nil {
			return round, err
		}
		round.Length = t.now().Sub(began)
	}
	return round, nil
}

// probeAll returns the error of the member on trial. Those of the others are the watcher's business.
func (t *trial) probeAll(round *plan.Round) error {
	var targets [wire.MaxMembers + 1]survey.Target
	for id := range t.view.Complete.All() {
		targets[id] = t.Roster.Target(&t.view, id)
	}
	targets[t.id] = t.member
	failures := t.Tasks.Each(t.view.Complete|wire.One(t.id), func(id int) error {
		return t.probe(targets[id], &round.Members[id])
	})
	return failures[t.id]
}

func (t *trial) probe(to survey.Target, effort *plan.Effort) error {
	asked := t.now()
	err := t.Calls.Ask(to, survey.Question{Op: wire.OpProbe, Body: &wire.Probe{Name: t.Name, Gateway: t.Gateway}, Abort: t.abort})
	took := t.now().Sub(asked)
	effort.Busy += took
	if plan.IsLong(took) {
		effort.Long += took
	}
	return err
}
