package node

// A member enters a view in one of two ways.
//
// As the source of an assembly: grant, lead, giveMap for each of the others, install.
// Any other way: beginJoin, takeMap as often as needed, endJoin, install.
//
// The first step unjoins the member and answers with its new incarnation. The later
// steps bring that back as their token, so a restart, a failure or another gateway in
// between ends the join. The steps take turns (see control), but giveMap, which
// changes nothing.

import (
	"bytes"

	"github.com/rmr-nbd/rmr/pkg/bitmap"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/knockout"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/link"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

type joiner struct {
	mon       *monitor
	meta      *metadata
	data      *checkedData
	admission *admission
	table     *table
	holder    *holder
	durable   *durability
	intent    *intent
	growth    *growth
	unsure    *unsure

	attempt wire.ViewID // the epoch and number of the latest beginJoin
}

// grant promises an epoch. The promise is durable before it is answered, so that
// not even a restart lets an older gateway back in.
func (j *joiner) grant(epoch uint64, req *wire.Grant, from *rtrs.Peer) error {
	now := j.mon.rt.Now()
	if holder := j.holder.other(req.Gateway, now); holder != "" && !j.holder.yields(req) {
		return wire.Refuse(wire.Held, "%s", holder)
	}
	if epoch <= j.meta.state.Promised {
		return errStale
	}
	j.meta.state.Promised = epoch
	j.holder.renew(req.Gateway, from, now)
	j.holder.can = req.Can
	if err := j.durable.quiesce(); err != nil {
		return err
	}
	return j.durable.saveState()
}

// lead makes the member the source of an assembly, whose data becomes the pool's.
//
// The others must fetch wherever it may differ from them. That is its doubt, and
// also its own map: an orderly stop leaves its last writes there, and a pool that
// is recovered from a syncing member takes the chunks that it never fetched.
func (j *joiner) lead(view wire.ViewID, req *wire.Join) error {
	if err := j.admission.still(req.Token); err != nil {
		return err
	}
	if j.meta.self == 0 {
		return j.admission.refusal()
	}
	if view.Epoch != j.meta.state.Promised || !j.admission.mayJoin(view) {
		return j.admission.refusal()
	}
	if err := j.prepare(req.Size, req.Untrusted); err != nil {
		return err
	}
	others := wire.Everyone &^ wire.One(j.meta.self)
	for id := range others.All() {
		if !knockout.Off(knockout.SourceSharesDoubt) {
			j.addDoubt(j.meta.mapFor(id))
		}
		j.meta.mapFor(id).Or(j.meta.own())
	}
	if err := j.takeOverSums(others); err != nil {
		return err
	}
	return j.saveAndAwait(leading, view, req.Token)
}

// takeOverSums readies a source's checksums for the view, which empties its own map. Those
// that a fetch has changed are saved, and the stale chunks go into the intent map.
func (j *joiner) takeOverSums(others wire.Set) error {
	inFlight := j.meta.own().Clone()
	if inFlight.Count() > 0 {
		if err := j.durable.saveSumsAndFlush(j.meta.touching(inFlight)); err != nil {
			return err
		}
	}
	j.addDoubt(inFlight)
	j.unsure.lead(j.meta, inFlight)
	if j.unsure.stale.Count() == 0 {
		return nil
	}
	if !knockout.Off(knockout.SourceSharesDoubt) {
		for id := range others.All() {
			j.meta.mapFor(id).Or(j.unsure.stale) // an alternate may overrule their blocks
		}
	}
	j.meta.intent().Or(j.unsure.stale)
	j.intent.load()
	return j.durable.saveMaps(1 << intentMap)
}

// saveAndAwait makes the maps of a join durable, and has the member await its view.
func (j *joiner) saveAndAwait(next standing, view wire.ViewID, token uint64) error {
	if err := j.durable.saveMaps(dirtyMaps); err != nil {
		return err
	}
	if err := j.admission.still(token); err != nil {
		return err
	}
	j.admission.awaitView(next, view)
	return nil
}

// addDoubt adds the chunks in which this member may differ from others although
// no map says so.
func (j *joiner) addDoubt(to *bitmap.Bitmap) {
	if j.table.reliable || knockout.Off(knockout.RestartWidensDoubt) {
		j.table.addTo(to)
	} else {
		to.Or(j.meta.intent())
	}
}

// prepare makes the store as large as the pool, and all that it shows durable. The
// join forgets the doubt, so a later power cut must not take back an older write.
func (j *joiner) prepare(size int64, untrusted bool) error {
	if err := j.growth.grow(size); err != nil {
		return err
	}
	// What lies beyond the pool becomes part of it when it grows, and must be zeros.
	if tail := j.meta.shape.Size - size; tail > 0 && untrusted {
		if err := j.mon.unlocked(func() error { return j.data.wipe(size, tail) }); err != nil {
			return j.durable.failUnlessRefusal(err)
		}
		j.unsure.add(j.meta, j.meta.chunksOf(size-1, 1))
		j.durable.noteWritten()
	}
	if knockout.Off(knockout.JoinFlushes) {
		return nil
	}
	return j.durable.flush()
}

// beginJoin returns the token of a new join. Attempts are numbered, so that the late
// request of one that the gateway has given up cannot unjoin the member afterwards.
func (j *joiner) beginJoin(epoch uint64, req *wire.Join, from *rtrs.Peer) (token uint64, err error) {
	attempt := wire.ViewID{Epoch: epoch, Seq: req.Token}
	if !j.attempt.Less(attempt) || req.Size <= 0 {
		return 0, errUnjoined
	}
	j.attempt = attempt
	j.meta.state.Promised = epoch
	j.holder.renew(req.Gateway, from, j.mon.rt.Now())
	j.holder.can = req.Can
	if err := j.durable.quiesce(); err != nil {
		return 0, err
	}

	// The join raises the mark, which would hide an old image from the next attempt.
	// So the verdict is saved together with the higher count.
	mark := j.meta.mark()
	if req.Untrusted || mark.View.IsZero() || mark.Less(req.Least) {
		j.meta.state.Untrusted = true
	}
	j.meta.count++
	if err := j.durable.saveState(); err != nil {
		return 0, err
	}

	if err := j.prepare(req.Size, j.meta.state.Untrusted); err != nil {
		return 0, err
	}
	if !knockout.Off(knockout.JoinAddsDoubt) {
		j.addDoubt(j.meta.own())
	}
	if j.meta.state.Untrusted {
		j.meta.own().Set(0, wire.MaxChunks)
		j.unsure.add(j.meta, j.meta.chunksOf(0, req.Size))
	}
	j.unsure.leads = false
	j.admission.advance(joining)
	return j.admission.incarnation, nil
}

// checkJoining refuses a step that does not belong to the join under way.
func (j *joiner) checkJoining(token uint64) error {
	if !j.admission.is(joining) {
		return j.admission.refusal()
	}
	return j.admission.still(token)
}

// takeMap adds a page of a complete member's map to one here.
func (j *joiner) takeMap(page *wire.MapPage) error {
	if err := j.checkJoining(page.Token); err != nil {
		return err
	}
	if err := j.meta.mapFor(page.Member).Merge(page.Bits); err != nil {
		return err
	}
	if !page.Commit {
		return nil
	}
	return j.durable.saveMaps(dirtyMaps)
}

// endJoin makes the maps durable before any member installs the view. The others
// then forget their maps for this one, so an image from before must show a lower mark.
func (j *joiner) endJoin(view wire.ViewID, req *wire.Join) error {
	if err := j.checkJoining(req.Token); err != nil {
		return err
	}
	if !j.admission.mayJoin(view) {
		return j.admission.refusal()
	}
	if req.Size <= 0 || req.Size > j.meta.shape.Size {
		return j.admission.refusal()
	}
	pool := j.meta.chunksOf(0, req.Size)
	j.meta.own().Clear(pool.to, wire.MaxChunks)
	j.meta.count++
	return j.saveAndAwait(ready, view, req.Token)
}

// giveMap returns a page of the map that this member holds for another.
func (j *joiner) giveMap(view wire.ViewID, req *wire.MapPage) (wire.Message, error) {
	if err := j.mayGiveMap(view, req.Token); err != nil {
		return nil, err
	}
	dirty := j.meta.mapFor(req.Member)
	buf := link.NewBuffer()
	defer buf.Free()
	n, next := dirty.Encode(buf[:wire.MaxPiece], req.From, req.Stamp)
	if next == dirty.Len() {
		next = 0
	}
	return &wire.MapPage{Member: req.Member, From: next, Stamp: dirty.Stamp(), Bits: bytes.Clone(buf[:n])}, nil
}

// mayGiveMap admits the source of an assembly and a complete member. The maps of any
// other may lack writes.
func (j *joiner) mayGiveMap(view wire.ViewID, token uint64) error {
	if j.admission.is(leading) && token == j.admission.incarnation {
		return nil
	}
	if err := j.admission.admit(view); err != nil {
		return err
	}
	if !j.meta.complete() {
		return errIncomplete
	}
	return nil
}
