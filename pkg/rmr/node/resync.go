package node

import (
	"slices"
	"time"

	"github.com/rmr-nbd/rmr/pkg/bitmap"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/invariant"
)

// maxClaim bounds the chunks that one fetch keeps writes from.
const maxClaim = 8192

// resync is the bookkeeping of one period of syncing, from a join until the own map is
// empty or the member is unjoined. It does no I/O.
type resync struct {
	pending *bitmap.Bitmap // chunks that are yet to be fetched
	claims  []span         // that are being fetched
	fetched []span         // since the last checkpoint
	early   earlyWrites
	cursor  int64
	hole    span // where a peer has reported one
	turn    int  // spreads fetches over the peers
	streak  streak

	skimming skimming

	committed       bool // a poll has shown that the peers hold the view too
	workers         int
	awaitingRecords int       // fetches that wait for a write to reach the table
	due             time.Time // when the rate limit allows the next fetch
	busyUntil       time.Time // clients count as active until then
	problem         string
}

func (s *resync) claimOn(chunk int64) int {
	return slices.IndexFunc(s.claims, func(c span) bool { return c.has(chunk) })
}

func (s *resync) claimed(chunk int64) bool { return s.claimOn(chunk) >= 0 }

// next returns a pending chunk that nobody is fetching, or -1.
func (s *resync) next() int64 {
	if chunk := s.nextFrom(s.cursor); chunk >= 0 {
		return chunk
	}
	return s.nextFrom(0)
}

func (s *resync) nextFrom(start int64) int64 {
	for chunk := s.pending.NextSet(start); chunk < s.pending.Len(); {
		i := s.claimOn(chunk)
		if i < 0 {
			return chunk
		}
		chunk = s.pending.NextSet(s.claims[i].to)
	}
	return -1
}

// endOfHole returns the end of the known hole that a chunk lies in, or else that of the chunk.
func (s *resync) endOfHole(chunk int64) int64 {
	if s.hole.has(chunk) {
		return s.hole.to
	}
	return chunk + 1
}

// claim takes a pending chunk, and with it the pending ones that follow it before
// limit. A second fetch of a chunk could land on a write that followed the first.
func (s *resync) claim(chunk, limit int64) span {
	invariant.Check(s.pending.Get(chunk) && !s.claimed(chunk), "a chunk is fetched only while it is pending, and by one fetch at a time")
	claim := span{chunk, chunk + 1}
	if limit > claim.to {
		claim.to = min(limit, chunk+maxClaim, s.pending.NextClear(chunk))
		for _, other := range s.claims {
			if other.from > chunk {
				claim.to = min(claim.to, other.from)
			}
		}
	}
	claim = s.early.shorten(claim)
	s.claims = append(s.claims, claim)
	return claim
}

func (s *resync) release(claim span) {
	s.claims = slices.DeleteFunc(s.claims, func(c span) bool { return c == claim })
}

func (s *resync) finish(done span) {
	s.pending.Clear(done.from, done.to)
	s.problem = ""
	if last := len(s.fetched) - 1; last >= 0 && s.fetched[last].to == done.from {
		s.fetched[last].to = done.to
	} else {
		s.fetched = append(s.fetched, done)
	}
}

// charge counts a fetch that starts now against the rate limit.
func (s *resync) charge(now time.Time, cost time.Duration) {
	// A little credit makes up for timers that fire late.
	if floor := now.Add(-20 * time.Millisecond); s.due.Before(floor) {
		s.due = floor
	}
	s.due = s.due.Add(cost)
}

// streak spares the read and the hashes of most pieces once many in a row have
// differed in every block. When that ends, it has moved about 1/64 too much.
type streak struct {
	length  int
	skipped int // since the last comparison
}

// nextPiece reports whether the next piece is fetched whole, without a comparison.
func (s *streak) nextPiece() (whole bool) {
	if s.skipped >= min(s.length/64, 31) {
		s.skipped = 0
		return false
	}
	s.skipped++
	return true
}

func (s *streak) note(allMoved bool) {
	if allMoved {
		s.length++
	} else {
		s.length = 0
	}
}
