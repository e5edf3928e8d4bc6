package latency

import (
	"testing"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

const (
	us = time.Microsecond
	ms = time.Millisecond
)

var start = time.Unix(1000, 0)

// ranked returns a ranking of members from 1 on. A latency of 0 leaves one unmeasured.
func ranked(latencies ...time.Duration) *Ranking {
	r := new(Ranking)
	for i, latency := range latencies {
		if latency != 0 {
			r.Note(i+1, latency, start)
		}
	}
	return r
}

func TestChoose(t *testing.T) {
	for name, c := range map[string]struct {
		ranking     *Ranking
		among, want wire.Set
		onTrial     bool
	}{
		"none is measured":        {ranked(), 0b111, 0b111, false},
		"one is not measured":     {ranked(20*ms, 0, 20*ms), 0b111, 0b010, true},
		"one is far slower":       {ranked(50*us, 20*ms, 60*us), 0b111, 0b101, false},
		"two are far slower":      {ranked(20*ms, 20*ms, 60*us), 0b111, 0b100, false},
		"within the margin":       {ranked(10*us, 200*us), 0b011, 0b011, false},
		"within the factor":       {ranked(10*ms, 35*ms), 0b011, 0b011, false},
		"only slow ones are left": {ranked(50*us, 20*ms, 30*ms), 0b110, 0b110, false},
	} {
		if got, onTrial := c.ranking.Choose(c.among, start); got != c.want || onTrial != c.onTrial {
			t.Errorf("%s: got %v, on trial: %v", name, got, onTrial)
		}
	}
}

// serve plays a client at depth 1 for a while. It returns the share of the time that member 2 took.
func serve(r *Ranking, now *time.Time, second, d time.Duration) float64 {
	var spent time.Duration
	for end := now.Add(d); now.Before(end); {
		chosen, _ := r.Choose(0b11, *now)
		id, took := 1, 100*us
		if chosen.Has(2) {
			id, took = 2, second
			spent += took
		}
		*now = now.Add(took)
		r.Note(id, took, *now)
	}
	return float64(spent) / float64(d)
}

func TestASlowMemberCostsLittleAndIsUsedAgainOnceQuick(t *testing.T) {
	r, now := ranked(100*us, 100*us), start
	if share := serve(r, &now, 20*ms, 10*time.Second); share < 0.02 || share > 0.04 {
		t.Errorf("the slow member took %.3f of the time", share)
	}
	serve(r, &now, 100*us, 6*time.Second)
	if chosen, _ := r.Choose(0b11, now); chosen != 0b11 {
		t.Errorf("only %v is used", chosen)
	}
}

func TestOneTrialAtATime(t *testing.T) {
	r, now := ranked(100*us, 20*ms), start.Add(time.Second)
	for i, want := range []bool{true, false} {
		if _, onTrial := r.Choose(0b11, now); onTrial != want {
			t.Errorf("request %d is a trial: %v", i, onTrial)
		}
	}
	r.NoteFailure(2, now)
	if _, onTrial := r.Choose(0b11, now.Add(retryAfter)); !onTrial {
		t.Error("a trial that failed is not repeated")
	}
}
