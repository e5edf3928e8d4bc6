package node

// The table and the maps for others change in memory with every write, and a crash
// loses them. The intent map stands in for both: a region's bit is durable before
// the first write to it, and is cleared only when the writes are acknowledged, the
// data is flushed and the maps and the checksums are saved.

import (
	"errors"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/knockout"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/store"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// settleEvery is how long a region must be idle before its intent is cleared.
const settleEvery = 5 * time.Second

type intent struct {
	mon       *monitor
	meta      *metadata
	admission *admission
	table     *table
	durable   *durability
	unsure    *unsure

	regions  *regions
	wrote    bool // since settling last raised the count
	settling bool
}

// load takes the regions from the map, at the start and when the map has grown.
func (in *intent) load() { in.regions = newRegions(in.meta.intent()) }

// touch reports whether the intent for the chunks is durable. If so, it stays so
// for a write that is recorded before the lock is released.
func (in *intent) touch(chunks span) bool {
	durable := in.regions.touch(chunks)
	return durable || knockout.Off(knockout.IntentBeforeWrite)
}

func (in *intent) noteWrite() { in.wrote = true }

// declare sets the intent for the chunks, in one commit with whatever else is
// waiting. The caller looks at the result with touch. After errNoSpace the bits stay
// set in memory, and count once a later commit has succeeded.
func (in *intent) declare(chunks span) error {
	in.admission.enter()
	defer in.admission.leave()
	rs := in.regions
	wanted := rs.set(chunks)
	in.mon.Until(func() bool { return !in.durable.committing || rs.finished >= wanted })
	if rs.finished >= wanted {
		return nil
	}
	if !in.admission.joined() {
		return nil // the caller is about to be refused
	}
	rs.begun++
	this := rs.begun
	err := in.durable.tryCommit(func() *store.Commit {
		in.meta.count++
		return in.meta.store.PrepareMaps(1<<intentMap, in.meta.count)
	})
	if errors.Is(err, errNoSpace) && knockout.Off(knockout.RefusedIntentRefuses) {
		err = nil
	}
	if err != nil {
		return err
	}
	rs.finished = this
	return nil
}

func (in *intent) settleLoop() {
	for {
		closed := in.mon.Within(settleEvery, func() bool { return in.mon.closed })
		if closed {
			return
		}
		_ = in.settle(false) // it has been logged, and the next poll is refused
	}
}

// settle clears the intent of regions whose writes are durable here, and
// acknowledged: at once, or only of those that have been idle for a round.
// What a full disk does not take is left for a later round.
func (in *intent) settle(atOnce bool) error {
	err := in.settleOnce(atOnce)
	if errors.Is(err, errNoSpace) {
		return nil
	}
	return err
}

// settleOnce chooses the regions before the flush, and a write that comes during it
// keeps its region. So no bit is cleared for data that the flush did not cover.
func (in *intent) settleOnce(atOnce bool) error {
	in.mon.Until(func() bool { return !in.settling })
	if !in.admission.joined() {
		return nil
	}
	in.admission.enter()
	in.settling = true
	defer func() {
		in.settling = false
		in.admission.leave()
		in.mon.Broadcast()
	}()
	rs := in.regions
	incarnation := in.admission.incarnation
	idle := rs.startRound(in.table, in.unsure, atOnce)
	if err := in.saveSums(rs, idle); err != nil {
		return err
	}
	if len(idle) > 0 {
		if err := in.saveWhatIntentCovers(); err != nil {
			return err
		}
	}
	if err := in.saveMarks(); err != nil {
		return err
	}
	if in.admission.incarnation != incarnation {
		return nil // the intent may now be all that shows its doubt
	}
	if in.regions != rs {
		return nil // the store has grown, and the regions are others
	}
	rs.clearUntouched(idle)
	return in.durable.trySaveMaps(1 << intentMap)
}

// saveSums saves the checksums of the idle regions. With none it still saves those that have
// changed without a write, but nothing then waits for them.
func (in *intent) saveSums(rs *regions, idle []int) error {
	if len(idle) == 0 {
		return in.mon.unlocked(func() error { return in.durable.data.save(noSpan) })
	}
	if knockout.Off(knockout.SettleSavesSums) {
		return nil
	}
	chunks := in.meta.noChunks()
	for _, i := range idle {
		region := rs.chunks(i)
		chunks.Set(region.from, region.to)
	}
	return in.durable.saveSums(in.meta.touching(chunks))
}

func (in *intent) saveWhatIntentCovers() error {
	err := in.admission.failure
	if !knockout.Off(knockout.SettleFlushes) {
		err = in.durable.flush()
	}
	if err != nil {
		return err
	}
	return in.durable.trySaveMaps(dirtyMaps)
}

// saveMarks saves the marks that polls have brought, and raises the member's own.
// The count rises under steady writes too, or an image would never look old.
func (in *intent) saveMarks() error {
	if !in.wrote && !in.meta.unsavedMarks {
		return nil
	}
	if in.wrote {
		in.meta.count++
	}
	in.wrote = false
	return in.durable.trySaveState()
}

// settleForGood clears the intent map of a member that has stopped. The table
// goes into all the maps first, since nobody knows which members have those writes.
// Only the chunks whose checksums are still stale keep their intent.
func (in *intent) settleForGood() error {
	if err := in.durable.saveSumsAndFlush(everySpan); err != nil {
		return err
	}
	if !knockout.Off(knockout.StopSavesTable) {
		in.table.addTo(in.meta.own())
		others := in.meta.view().Data() &^ wire.One(in.meta.self)
		for id := range others.All() {
			in.table.addTo(in.meta.mapFor(id))
		}
	}
	if err := in.durable.saveMaps(dirtyMaps); err != nil {
		return err
	}
	if in.meta.unsavedMarks {
		if err := in.durable.saveState(); err != nil {
			return err
		}
	}
	var from int64
	for stale := range in.unsure.staleRuns {
		in.meta.intent().Clear(from, stale.from)
		from = stale.to
	}
	in.meta.intent().Clear(from, wire.MaxChunks)
	return in.durable.saveMaps(1 << intentMap)
}
