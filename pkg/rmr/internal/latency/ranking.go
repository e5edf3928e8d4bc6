// Package latency ranks a pool's members by how long they take to answer, so that reads
// and resyncs can avoid the slow ones. It reads no clock, and knows nothing of requests.
package latency

import (
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

const (
	// A member is avoided if it takes factor times as long as the quickest, and margin
	// more. Smaller differences come and go with the load.
	factor = 4
	margin = 250 * time.Microsecond
	// smoothing is roughly the number of samples over which a latency is averaged.
	smoothing = 8
	// An avoided member gets one request after trialSpacing times its latency, so these
	// trials take about 3% of a client's time.
	trialSpacing = 32
	maxSpacing   = 30 * time.Second
)

// Ranking holds the latency of each member. The zero value has measured none.
type Ranking struct {
	members [wire.MaxMembers + 1]estimate
}

type estimate struct {
	latency  time.Duration // 0 until it is measured
	trialDue time.Time
}

// Note takes in how long a member took to give the answer that has come now.
func (r *Ranking) Note(id int, took time.Duration, now time.Time) {
	e := &r.members[id]
	if e.latency == 0 {
		e.latency = took
	}
	e.latency += (took - e.latency) / smoothing
	spacing := trialSpacing * max(took, e.latency)
	e.trialDue = now.Add(min(spacing, maxSpacing))
}

// Forget makes a member unmeasured again.
func (r *Ranking) Forget(id int) { r.members[id] = estimate{} }

// Of returns a member's latency, or 0 if it has not been measured.
func (r *Ranking) Of(id int) time.Duration { return r.members[id].latency }

// Avoided returns those of some members that are far slower than the quickest of them.
// That is never all of them, and never one that has not been measured.
func (r *Ranking) Avoided(among wire.Set) (avoided wire.Set) {
	var quickest time.Duration
	for id := range among.All() {
		latency := r.Of(id)
		if latency != 0 && (quickest == 0 || latency < quickest) {
			quickest = latency
		}
	}
	for id := range among.All() {
		if r.Of(id) > factor*quickest+margin {
			avoided |= wire.One(id)
		}
	}
	return avoided
}

// TakeTrial returns an avoided member that is due to be measured again, or 0. The caller
// sends it one request.
func (r *Ranking) TakeTrial(avoided wire.Set, now time.Time) int {
	for id := range avoided.All() {
		e := &r.members[id]
		if !now.Before(e.trialDue) {
			e.trialDue = now.Add(maxSpacing) // in case that request is never answered
			return id
		}
	}
	return 0
}
