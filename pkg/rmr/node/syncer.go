package node

// A syncing member keeps two maps. pending, in memory, says which chunks are yet to
// be fetched. The own map, on disk, follows it at each checkpoint, once the fetched
// data is durable. Background workers fetch, and so do the writes that cannot go early
// (see early.go). Whoever claims a chunk first is the only one that fetches it.

import (
	"cmp"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/knockout"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

const (
	checkpointEvery = time.Second
	defaultDepth    = 8
	retryAfter      = 200 * time.Millisecond
	// busyFor is how long after a client's request resync keeps out of the way.
	busyFor = 100 * time.Millisecond
	// demandAttempts is how often a write tries to fetch. Being dropped holds clients up
	// less than trying for long.
	demandAttempts = 2
)

// syncer decides what a member fetches, and when. A fetcher does the fetching.
type syncer struct {
	mon       *monitor
	meta      *metadata
	data      *checkedData
	admission *admission
	table     *table
	traffic   *traffic
	durable   *durability
	peers     *peers
	unsure    *unsure

	latest       *resync
	fetchedBytes int64
	demanded     uint64 // fetches finished for the sake of a write
}

// current returns nil unless the member is syncing.
func (y *syncer) current() *resync {
	if !y.admission.is(syncing) {
		return nil
	}
	return y.latest
}

func (y *syncer) ended(s *resync) bool { return y.current() != s }

func (y *syncer) lacks(chunks span) bool {
	s := y.current()
	if s == nil || knockout.Off(knockout.WriteAwaitsChunk) {
		return false
	}
	return s.pending.Any(chunks.from, chunks.to)
}

func (y *syncer) bytesLeft() int64 {
	if s := y.current(); s != nil {
		return y.meta.bytesIn(s.pending)
	}
	return y.meta.bytesIn(y.meta.own())
}

func (y *syncer) problem() string {
	if s := y.current(); s != nil {
		return s.problem
	}
	return ""
}

// noteRecord wakes the fetches that wait for a write to be recorded.
func (y *syncer) noteRecord() {
	if s := y.current(); s != nil && s.awaitingRecords > 0 {
		y.mon.Broadcast()
	}
}

// noteCommitted lets the workers start. Until the view is committed, peers would refuse them.
func (y *syncer) noteCommitted() {
	if s := y.current(); s != nil && !s.committed {
		s.committed = true
		y.mon.Broadcast()
	}
}

func (y *syncer) noteNewSettings() {
	if s := y.current(); s != nil {
		s.due = time.Time{}
	}
}

// start ends a join: the member is syncing or, with nothing to fetch, synced.
func (y *syncer) start() {
	if y.meta.own().Count() == 0 {
		y.admission.advance(synced)
		return
	}
	s := &resync{pending: y.meta.own().Clone(), turn: y.meta.self}
	s.skimming.toFetch = y.meta.noChunks()
	y.latest = s
	y.admission.advance(syncing)
	y.mon.log.Info().Int64("dirty_bytes", y.bytesLeft()).Msg("resync started")
	y.mon.spawn(func() { y.run(s) })
}

func (y *syncer) run(s *resync) {
	for !y.ended(s) {
		y.keepWorkersBusy(s, y.mon.rt.Now().Add(checkpointEvery))
		y.checkpoint(s)
	}
	if y.latest == s {
		y.latest = nil // its map may be large
	}
}

// keepWorkersBusy starts workers as they are needed, until the deadline or the last chunk.
func (y *syncer) keepWorkersBusy(s *resync, deadline time.Time) {
	over := func() bool { return y.ended(s) || s.pending.Count() == 0 }
	shortOfWorkers := func() bool { return s.workers < y.depth(s) && s.next() >= 0 }
	for {
		left := deadline.Sub(y.mon.rt.Now())
		if left <= 0 {
			return
		}
		woken := y.mon.Within(left, func() bool { return over() || shortOfWorkers() })
		if !woken || over() {
			return
		}
		s.workers++
		y.mon.spawn(func() { y.work(s) })
	}
}

// depth is the number of workers that may run now.
func (y *syncer) depth(s *resync) int {
	settings := y.meta.view().Sync
	switch {
	case !s.committed:
		return 0
	case settings.Paused && !y.isUrgent():
		return 0
	case s.problem != "" || y.givesWay(s):
		return 1
	}
	return cmp.Or(settings.Depth, defaultDepth)
}

// isUrgent reports whether the pool has one complete copy only because of an assembly. The loss
// of that copy would stop the pool, although this member may have every byte.
func (y *syncer) isUrgent() bool {
	v := y.meta.view()
	return v.Current.Has(y.meta.self) && v.Complete.Len() == 1 && !knockout.Off(knockout.SecondCopyIsUrgent)
}

// givesWay reports whether the resync must leave time for clients now.
func (y *syncer) givesWay(s *resync) bool {
	return y.mon.rt.Now().Before(s.busyUntil) && !y.isUrgent()
}

func (y *syncer) skimOrFetch(s *resync, chunk int64) error {
	if s.suitsSkimming(chunk) {
		y.skim(s, chunk)
		return nil
	}
	if !s.hole.has(chunk) {
		y.charge(s, 1<<y.meta.shift)
	}
	return y.fetch(s, chunk, wire.MaxChunks)
}

// charge counts bytes against the rate limit, if there is one.
func (y *syncer) charge(s *resync, n int64) {
	if rate := y.meta.view().Sync.Rate; rate > 0 {
		s.charge(y.mon.rt.Now(), time.Duration(int64(time.Second)*n/rate))
	}
}

func (y *syncer) work(s *resync) {
	defer func() { s.workers-- }()
	ended := func() bool { return y.ended(s) }
	for !ended() && s.workers <= y.depth(s) {
		start := y.mon.rt.Now()
		settings := y.meta.view().Sync
		if wait := s.due.Sub(start); wait > 0 && settings.Rate > 0 {
			y.mon.Within(wait, func() bool { return ended() || y.meta.view().Sync != settings })
			continue
		}
		chunk := s.next()
		if chunk < 0 {
			return
		}
		s.cursor = chunk + 1
		if err := y.skimOrFetch(s, chunk); err != nil {
			y.mon.Within(retryAfter, ended)
			continue
		}
		// Clients get the disks for as long as the fetch has had them.
		if y.givesWay(s) {
			y.mon.Within(min(y.mon.rt.Now().Sub(start), busyFor), ended)
		}
	}
}

// demand returns when a recorded write may change the chunks: it has them, or has begun as an
// early write. Otherwise a later fetch could put the peer's older data over it.
func (y *syncer) demand(h *wire.Header, chunks span) error {
	incarnation := y.admission.incarnation
	unjoined := func() bool { return y.admission.incarnation != incarnation }
	failures := 0
	for {
		if unjoined() {
			return y.admission.refusal()
		}
		if !y.lacks(chunks) {
			return nil
		}
		if y.mayWriteEarly(h, chunks) {
			y.beginEarly(h, chunks)
			return nil
		}
		s := y.current()
		chunk := s.pending.NextSet(chunks.from)
		if s.claimed(chunk) {
			y.mon.Until(func() bool { return unjoined() || !s.claimed(chunk) })
			continue
		}
		err := y.fetch(s, chunk, chunks.to)
		if err == nil {
			y.demanded++
			continue
		}
		if wire.CodeOf(err) == wire.NoSpace {
			return err
		}
		failures++
		if failures == demandAttempts {
			return err
		}
		y.mon.Within(retryAfter, unjoined)
	}
}

// checkpoint makes the progress so far durable: first the data and its sums, and then the map, so
// that a power cut cannot leave a chunk that is clean and old.
func (y *syncer) checkpoint(s *resync) {
	fetched := s.fetched
	if y.ended(s) || len(fetched) == 0 {
		return
	}
	s.fetched = nil
	y.admission.enter()
	defer y.admission.leave()
	if err := y.saveSums(fetched); err != nil {
		s.fetched = append(fetched, s.fetched...)
		s.problem = err.Error()
		y.mon.Within(checkpointEvery, func() bool { return y.ended(s) })
		return
	}
	if !knockout.Off(knockout.CheckpointFlushes) {
		if err := y.durable.flush(); err != nil {
			return
		}
	}
	if y.ended(s) {
		return
	}
	for _, chunks := range fetched {
		y.meta.own().Clear(chunks.from, chunks.to)
	}
	if err := y.durable.saveMaps(1 << ownMap); err != nil {
		return
	}
	if y.ended(s) || y.meta.own().Count() > 0 {
		return
	}
	y.admission.advance(synced)
	y.mon.log.Info().Msg("resync finished")
	y.mon.Broadcast()
}

func (y *syncer) saveSums(fetched []span) error {
	if knockout.Off(knockout.CheckpointSavesSums) {
		return nil
	}
	chunks := y.meta.noChunks()
	for _, s := range fetched {
		chunks.Set(s.from, s.to)
	}
	return y.durable.saveSums(y.meta.touching(chunks))
}
