package snapshot

// A snapshot is gone as soon as the record of its deletion is durable. Its cells are freed only
// after that, in the background: first in the index, and then on the members' disks. The ledger
// says whether that has finished, so that the next gateway does it again after a crash.

import (
	"fmt"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/datapath"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/snapindex"
)

// trimDepth is the number of trims in flight.
const trimDepth = 16

// sweeper deletes snapshots, and frees their cells.
type sweeper struct {
	*state
	journal *journal

	busy bool // cells are yet to be freed or trimmed
	due  bool // there has been a deletion since the pass through the index began
}

// remove commits a deletion, and other records with it. It needs the turn.
func (s *sweeper) remove(id snapindex.ID, records snapindex.Records) error {
	records.Delete(id)
	if err := s.journal.commitToFree(records); err != nil {
		return err
	}
	s.changed()
	s.due = true
	s.start()
	return nil
}

func (s *sweeper) start() {
	if s.busy {
		return
	}
	s.busy = true
	s.tasks.Go(func() {
		err := s.tidy()
		s.busy = false
		s.tasks.Broadcast()
		if err == nil {
			err = s.inTurn(s.recordTidy)
		}
		if err != nil {
			s.log.Debug().Err(err).Msg("the space of deleted snapshots is given back later")
		}
	})
}

func (s *sweeper) tidy() error {
	for {
		s.sweep()
		err := s.trim()
		if !s.due {
			return err
		}
	}
}

func (s *sweeper) sweep() {
	for s.due {
		s.due = false
		for rest := s.allGrains(); rest.Len() > 0; {
			rest.From = s.index.Sweep(rest, s.layout.Grain, s.cells.release)
			s.yieldLock()
		}
	}
}

func (s *sweeper) trim() error {
	for {
		var trims []*datapath.Request
		for len(trims) < trimDepth {
			r := s.cells.nextToTrim()
			if r.Len() == 0 {
				break
			}
			trims = append(trims, trimRequest(s.bytesOf(r)))
		}
		if len(trims) == 0 {
			return nil
		}
		// A copy that takes these cells meanwhile is submitted after the trim, and so is applied after it.
		if err := s.do(trims...); err != nil {
			return err
		}
	}
}

func (s *sweeper) recordTidy() error {
	if s.busy || !s.index.Untidy {
		return nil
	}
	ledger := s.index.Ledger
	ledger.Untidy = false
	var records snapindex.Records
	records.SetLedger(ledger)
	return s.journal.commit(records)
}

func (s *sweeper) await() { s.tasks.Until(func() bool { return !s.busy || s.tasks.Stopped() }) }

// victim returns the snapshot that the pool's policy gives up for room, if any.
func (s *sweeper) victim() (oldest snapindex.Snapshot, ok bool) {
	for _, candidate := range s.index.Snapshots {
		if candidate.ID != s.index.Rollback {
			return candidate, !s.layout.FailWrites
		}
	}
	return snapindex.Snapshot{}, false
}

func (s *sweeper) mayMakeRoom() bool {
	_, ok := s.victim()
	return ok || s.busy
}

// makeRoom waits for the room that is being freed, or else drops a snapshot. It needs the turn.
func (s *sweeper) makeRoom(why string) error {
	if oldest, ok := s.victim(); ok && !s.busy {
		var records snapindex.Records
		records.SetLedger(s.afterDrop(fmt.Sprintf("snapshot %s was dropped, because %s", oldest.Name, why)))
		if err := s.remove(oldest.ID, records); err != nil {
			return err
		}
		s.log.Error().Str("snapshot", oldest.Name).Str("cause", why).Msg("dropped the oldest snapshot, so that writes can go on")
	}
	s.await()
	return nil
}

// afterDrop returns the ledger with one more loss in it.
func (s *state) afterDrop(what string) snapindex.Ledger {
	ledger := s.index.Ledger
	ledger.Dropped++
	ledger.LastDrop = what
	ledger.DroppedAt = s.Runtime.Now()
	return ledger
}
