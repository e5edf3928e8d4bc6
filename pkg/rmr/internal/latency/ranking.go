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
	retryAfter   = time.Second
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
	took = max(took, time.Nanosecond) // since 0 stands for unmeasured
	e := &r.members[id]
	if e.latency == 0 {
		e.latency = took
	}
	e.latency += (took - e.latency) / smoothing
	spacing := trialSpacing * max(took, e.latency)
	e.trialDue = now.Add(min(spacing, maxSpacing))
}

// NoteFailure takes in a request that has failed now. That says nothing of the member's
// speed, but it is soon tried again.
func (r *Ranking) NoteFailure(id int, now time.Time) { r.members[id].trialDue = now.Add(retryAfter) }

// Forget makes a member unmeasured again.
func (r *Ranking) Forget(id int) { r.members[id] = estimate{} }

// Of returns a member's latency, or 0 if it has not been measured.
func (r *Ranking) Of(id int) time.Duration { return r.members[id].latency }

// Choose returns the members that may have the next request. These are the quick ones
// among those given, or else a single other one that is on trial, since it is due to be
// measured. The caller must send that one the request.
func (r *Ranking) Choose(among wire.Set, now time.Time) (chosen wire.Set, onTrial bool) {
	quick := r.quick(among)
	for id := range (among &^ quick).All() {
		e := &r.members[id]
		if !now.Before(e.trialDue) {
			e.trialDue = now.Add(maxSpacing) // in case that request is never answered
			return wire.One(id), true
		}
	}
	return quick, false
}

// quick returns the members that are known to be about as quick as the quickest, or all
// if none has been measured.
func (r *Ranking) quick(among wire.Set) (quick wire.Set) {
	var least time.Duration
	for id := range among.All() {
		latency := r.Of(id)
		if latency != 0 && (least == 0 || latency < least) {
			least = latency
		}
	}
	if least == 0 {
		return among
	}
	for id := range among.All() {
		latency := r.Of(id)
		if latency != 0 && latency <= factor*least+margin {
			quick |= wire.One(id)
		}
	}
	return quick
}
