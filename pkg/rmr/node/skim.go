package node

// After a crash whole regions are dirty, although few of their blocks were written and hardly
// any differ. To skim such a run of chunks is to ask a peer for its outline, punch what the peer
// has as holes, and compare the rest by hashes. That takes one question for up to maxClaim
// chunks, and reads only the blocks that hold data.
//
// Skimming moves no data. A chunk that differs, or that gives any trouble, stays pending for a
// fetch. The checksums are never compared in place of the data, since they may be stale.

import (
	"bytes"

	"github.com/rmr-nbd/rmr/pkg/bitmap"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/knockout"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// skimming is what a resync has learnt of where skimming pays.
type skimming struct {
	// promising is set when a peer reports a hole, and cleared when most of an outline differs.
	promising bool
	refused   bool           // a peer runs a release that has no outlines
	toFetch   *bitmap.Bitmap // chunks that skimming cannot finish
}

// suitsSkimming reports whether a pending chunk is best skimmed, with those that follow it.
func (s *resync) suitsSkimming(chunk int64) bool {
	k := &s.skimming
	if !k.promising || k.refused {
		return false
	}
	return s.pending.Get(chunk+1) && !k.toFetch.Any(chunk, chunk+2)
}

// skim finishes what it can of the pending chunks from an unclaimed one on. If that is nothing,
// the chunk no longer suits skimming.
func (y *syncer) skim(s *resync, chunk int64) {
	k := &s.skimming
	claim := s.claim(chunk, k.toFetch.NextSet(chunk))
	defer func() {
		s.release(claim)
		y.mon.Broadcast()
	}()
	if claim.to == chunk+1 {
		k.toFetch.Set(chunk, chunk+1)
		return
	}
	result, err := y.nextFetcher(s).skim(claim)
	if y.ended(s) {
		return
	}
	if wire.CodeOf(err) == wire.Unsupported {
		k.refused = true
	}
	if err != nil || result.covered.empty() {
		k.promising = false // the fetch will meet the cause, and report it
		k.toFetch.Set(chunk, chunk+1)
		return
	}
	y.finishSkimmed(s, result)
}

// nextFetcher gives the complete peers their turns.
func (y *syncer) nextFetcher(s *resync) fetcher {
	complete := y.meta.view().Complete
	s.turn++
	return y.newFetcher(s, complete.InTurn(s.turn), complete)
}

func (y *syncer) finishSkimmed(s *resync, result skimmed) {
	k := &s.skimming
	for _, chunks := range result.differing {
		k.toFetch.Set(chunks.from, chunks.to)
	}
	var finished int64
	for from := k.toFetch.NextClear(result.covered.from); from < result.covered.to; {
		done := span{from, min(k.toFetch.NextSet(from), result.covered.to)}
		s.finish(done)
		y.unsure.clear(done)
		finished += done.to - done.from
		from = k.toFetch.NextClear(done.to)
	}
	k.promising = 2*finished > result.covered.to-result.covered.from
	y.charge(s, result.compared)
}

// skimmed is what an outline has shown.
type skimmed struct {
	covered   span // the chunks that it has described whole
	differing []span
	compared  int64 // bytes
}

// skim makes the first chunks of a claim equal to the peer's, but for those that it finds differing.
func (f fetcher) skim(claim span) (result skimmed, err error) {
	meta := f.syncer.meta
	off := claim.from << meta.shift
	end := min(claim.to<<meta.shift, f.size)
	key := wire.NewID(f.syncer.mon.rt.Uint64)
	got, err := f.ask(wire.Header{Op: wire.OpOutline, Offset: off, Length: end - off}, key[:])
	if err != nil {
		return skimmed{}, err
	}
	defer got.free()
	result.covered = claim
	if got.Length < end-off {
		end = off + got.Length - got.Length%wire.HashBlock
		result.covered.to = end >> meta.shift
	}
	theirs, err := wire.ParseOutline(got.body, int(got.Data), wire.Range{Offset: off, Length: end - off})
	if err != nil {
		return skimmed{}, err
	}
	err = f.put(theirs.Entries, func() error {
		at := off
		for _, run := range theirs.Runs {
			if err := f.punchGap(at, run.Offset); err != nil {
				return err
			}
			if err := f.compareRun(key, run, &result); err != nil {
				return err
			}
			at = run.Offset + run.Length
		}
		return f.punchGap(at, end)
	})
	return result, err
}

func (f fetcher) punchGap(off, end int64) error {
	if off == end || knockout.Off(knockout.SkimPunchesHoles) {
		return nil
	}
	return f.punch(off, end-off)
}

// compareRun sums a run that is equal to the peer's, since its old sums may be stale. It is
// called without the lock.
func (f fetcher) compareRun(key wire.ID, theirs wire.OutlineRun, result *skimmed) error {
	own, err := describePiece(f.syncer.data, key, theirs.Offset, theirs.Length)
	if err != nil {
		return err
	}
	result.compared += theirs.Length
	equal := bytes.Equal(own.request[keyLen:], theirs.Hashes)
	if !equal && !knockout.Off(knockout.SkimComparesData) {
		result.differing = append(result.differing, f.syncer.meta.chunksOf(theirs.Offset, theirs.Length))
		return nil
	}
	if knockout.Off(knockout.SkimSumsData) {
		return nil
	}
	const allBlocks = ^blockMask(0)
	return f.syncer.data.confirm(theirs.Offset, theirs.Length, own, allBlocks, false)
}
