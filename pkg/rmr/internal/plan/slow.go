package plan

// A write is as slow as the slowest member, so one slow member drags the whole pool down.
// Yet setting it aside costs a copy, and these rules would rather miss a slow member
// than blame a sound one.
//
// They compare how long the members are busy with the same writes, and not their
// latencies. Under a deep queue, a disk that is only a little slower than the others
// collects the whole backlog. Its latency is then many times theirs, although the pool
// would gain next to nothing without it. The others are idle only if they really wait.

import (
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/knockout"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

const (
	// longWait is the floor: a member that answers sooner is not slow, however quick the others are.
	longWait = 10 * time.Millisecond
	// slowFactor is how many times as long as each of the others a slow member takes.
	slowFactor = 3

	// RoundLength is the least length of a round.
	RoundLength = time.Second
	// A member is slow if it has lagged in slowRounds of the last keptRounds. It keeps up
	// again if it has lagged in no more than excusedRounds of them.
	keptRounds    = 10
	slowRounds    = 4
	excusedRounds = 1

	// slowReads is how many long reads in a row make a member slow, for readsCountFor.
	slowReads     = 8
	readsCountFor = time.Minute

	// minCopiesLeft holds whatever W is. A last copy can be lost, and cannot mend a bad
	// block, which is too high a price for speed.
	minCopiesLeft = 2

	// These bound how long a member stays aside at the least; see TimeAside.
	firstTimeAside   = keptRounds * RoundLength
	longestTimeAside = 15 * time.Minute
	forgivenAfter    = time.Hour
)

// IsLong reports whether one wait for a member can count against it.
func IsLong(wait time.Duration) bool {
	return wait >= longWait || knockout.Off(knockout.SlowHasFloor)
}

// Effort is how long a member has taken over the requests that all members were sent.
type Effort struct {
	Busy time.Duration // for which it owed an answer
	Long time.Duration // the sum of the long waits for it, of which one is timed at a time
}

// Round is a stretch of time in which the members were measured. It does not end during
// a stall, so one stall spoils at most two rounds, however long it is.
type Round struct {
	Length  time.Duration
	Members [wire.MaxMembers + 1]Effort
}

// BusiestBut returns for how long the busiest of the other members was busy.
func (r *Round) BusiestBut(id int) (busy time.Duration) {
	for other := range (wire.Everyone &^ wire.One(id)).All() {
		busy = max(busy, r.Members[other].Busy)
	}
	return busy
}

// lags reports whether a member had long waits, and was far busier than each of the others.
func (r *Round) lags(id int) bool {
	own := r.Members[id]
	farBusier := own.Busy >= slowFactor*r.BusiestBut(id) || knockout.Off(knockout.SlowIsRelative)
	return own.Long > 0 && farBusier
}

// History holds the latest rounds. The zero value has none.
type History struct {
	rounds [keptRounds]Round
	added  int
}

// Add takes in a round, in the place of the oldest.
func (h *History) Add(r Round) {
	h.rounds[h.added%keptRounds] = r
	h.added++
}

func (h *History) full() bool { return h.added >= keptRounds }

// Total returns the sum of the rounds.
func (h *History) Total() (total Round) {
	for _, r := range h.rounds {
		total.Length += r.Length
		for id, effort := range r.Members {
			total.Members[id].Busy += effort.Busy
			total.Members[id].Long += effort.Long
		}
	}
	return total
}

// laggingRounds counts the rounds in which a member has lagged. They count only if it
// also lags in their sum, which it does not if the members take turns at being slow.
func (h *History) laggingRounds(id int) (n int) {
	total := h.Total()
	if !total.lags(id) {
		return 0
	}
	for _, r := range h.rounds {
		if r.lags(id) {
			n++
		}
	}
	return n
}

// KeepsUp reports whether the rounds are enough to show that a member is not slow.
func (h *History) KeepsUp(id int) bool { return h.full() && h.laggingRounds(id) <= excusedRounds }

// WriteVerdict is what the writes say of the members.
type WriteVerdict struct {
	// Slow is the member that is slow, or 0. Two cannot be, since each is compared with all the others.
	Slow int
	// Drags says that writes wait for it for most of the time. Only that is worth a copy.
	Drags bool
}

// JudgeWrites gives the verdict that follows the last one. All the rounds are from view v.
// Nobody is judged during a resync, which loads both the syncing member and its peers.
func JudgeWrites(v *wire.View, h *History, last WriteVerdict) WriteVerdict {
	resync := v.Active != v.Complete && !knockout.Off(knockout.ResyncIsExcused)
	if resync || v.Active.Len() < 2 || !h.full() {
		return WriteVerdict{}
	}
	total := h.Total()
	for id := range v.Active.All() {
		lagging := h.laggingRounds(id)
		lasting := lagging >= slowRounds || lagging > 0 && knockout.Off(knockout.SlowMustLast)
		if lasting {
			mostOfTheTime := 2*total.Members[id].Long >= total.Length || knockout.Off(knockout.AsideNeedsDrag)
			return WriteVerdict{Slow: id, Drags: mostOfTheTime}
		}
	}
	if last.Slow != 0 && !h.KeepsUp(last.Slow) {
		return WriteVerdict{Slow: last.Slow}
	}
	return WriteVerdict{}
}

// ReadSpeed is what the reads have shown of one member.
type ReadSpeed struct {
	Latency    time.Duration // 0 if it has not been measured
	LongInARow int           // of its latest timed reads
	Age        time.Duration // of the last of them
}

// ReadSpeeds is indexed by id. It is zero for the members that serve no reads.
type ReadSpeeds [wire.MaxMembers + 1]ReadSpeed

// SlowestBut returns the highest latency of the other members.
func (s *ReadSpeeds) SlowestBut(id int) (latency time.Duration) {
	for other := range (wire.Everyone &^ wire.One(id)).All() {
		latency = max(latency, s[other].Latency)
	}
	return latency
}

// JudgeReads returns the member that reads slowly, or 0. That is no cause to set it aside,
// since reads can go elsewhere.
func JudgeReads(s *ReadSpeeds) int {
	for id := range wire.Everyone.All() {
		own := s[id]
		others := s.SlowestBut(id)
		lasting := own.LongInARow >= slowReads && own.Age < readsCountFor
		if lasting && others > 0 && own.Latency >= slowFactor*others {
			return id
		}
	}
	return 0
}

// CanSpare reports whether the pool can do without a slow member. ailing holds the members
// whose copies cannot be relied on. All the others must be sound, so that the pool still
// survives the loss of any one of them: with more missing, it might not assemble.
func CanSpare(v *wire.View, id int, ailing wire.Set) bool {
	others := v.Data() &^ wire.One(id)
	sound := others & v.Complete &^ ailing
	if sound != others && !knockout.Off(knockout.AsideNeedsAllOthers) {
		return false
	}
	if sound.Len() < minCopiesLeft && !knockout.Off(knockout.AsideLeavesTwo) {
		return false
	}
	return sound.Len() >= v.W
}

// TimeAside returns how long a member stays aside at the least, given that time for its
// last period aside, or 0, and how long ago that ended. A slow disk shows only once it takes writes
// again, so a member that is soon slow again stays away four times as long.
func TimeAside(last, since time.Duration) time.Duration {
	if last == 0 || since >= forgivenAfter || knockout.Off(knockout.RelapseWaitsLonger) {
		return firstTimeAside
	}
	return min(4*last, longestTimeAside)
}
