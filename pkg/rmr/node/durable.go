package node

// Data becomes durable by a flush, and metadata by a commit. One of each runs at a
// time. If either fails, the cache may show what the disk does not hold, and a second
// flush would not say so. The member is then failed until heal has dropped the cache.

import (
	"errors"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/invariant"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/knockout"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/store"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/sums"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

type durability struct {
	mon       *monitor
	meta      *metadata
	data      *checkedData
	unsure    *unsure
	admission *admission
	table     *table
	traffic   *traffic
	disk      Disk

	written    uint64 // changes that have reached the cache
	flushed    uint64 // how many of them are durable
	flushing   bool
	committing bool

	truncated bool // and not yet repaired
	repairs   uint64
}

// noteWritten follows a change of the data, which the next flush must cover.
func (d *durability) noteWritten() { d.written++ }

// flush makes all finished changes durable. Concurrent callers share a sync, but
// only one that began after their changes had finished.
func (d *durability) flush() error {
	wanted := d.written
	for d.flushed < wanted && d.admission.failure == nil {
		if d.flushing {
			d.mon.Until(func() bool { return !d.flushing })
		} else {
			d.sync()
		}
	}
	return d.admission.failure
}

// saveSums writes the changed checksums of some blocks, which the next flush makes durable.
// After errNoSpace the member goes on, and they are still to be saved.
func (d *durability) saveSums(wanted func(sums.Span) bool) error {
	if d.data.table.Load() == nil || d.admission.failure != nil {
		return d.admission.failure
	}
	err := d.mon.unlocked(func() error { return d.data.save(wanted) })
	d.noteWritten()
	return err
}

func (d *durability) saveSumsAndFlush(wanted func(sums.Span) bool) error {
	if err := d.saveSums(wanted); err != nil {
		return err
	}
	return d.flush()
}

func (d *durability) sync() {
	d.flushing = true
	defer func() {
		d.flushing = false
		d.mon.Broadcast()
	}()
	covered := d.written
	if err := d.mon.unlocked(d.disk.Sync); err != nil {
		_ = d.fail("flush", err) // flush returns it
		return
	}
	d.flushed = covered
}

// fail follows an error after which the disk may not hold what the cache shows.
// It counts as a restart, and is recorded, if the disk allows, before it is answered.
func (d *durability) fail(doing string, cause error) error {
	first := d.admission.failure == nil
	err := d.markFailed(doing, cause)
	if first {
		_ = d.saveState() // if this fails too, the gateway remembers
	}
	return err
}

// failUnlessRefusal takes the error of a change to the data. A refusal, such as for space,
// has been dealt with, and is the answer as it is.
func (d *durability) failUnlessRefusal(err error) error {
	if err == nil || wire.IsRefusal(err) {
		return err
	}
	return d.fail("write", err)
}

func (d *durability) markFailed(doing string, cause error) error {
	if isTruncated(d.disk) {
		d.distrustData()
	}
	d.traffic.Errors++
	d.table.distrust()
	d.meta.state.Failed = true
	d.admission.fail(doing, cause)
	return d.admission.failure
}

// quiesce unjoins the member, waits for the work that had reached the disk, and heals
// a failure. Without the wait, an old write could land on data that a resync has fetched.
func (d *durability) quiesce() error {
	d.admission.unjoin(unjoined)
	if !knockout.Off(knockout.OlderWorkFinishes) {
		d.mon.Until(d.admission.drained)
	}
	d.guardFile()
	if d.admission.failure == nil {
		return nil
	}
	return d.heal()
}

// heal does for a failed member what a restart would.
func (d *durability) heal() error {
	invariant.Check(d.admission.drained(), "nothing runs while the cache is dropped")
	if d.truncated || isTruncated(d.disk) {
		if err := d.repair(); err != nil {
			return err
		}
	}
	// Once the cache is dropped nothing shows the loss but this record.
	if err := d.saveState(); err != nil {
		return err
	}
	if err := d.mon.unlocked(d.dropCache); err != nil {
		return d.markFailed("drop the cache", err)
	}
	d.data.forget(d.meta.store)
	d.unsure.noteCrash(d.meta)
	d.meta.store.Invalidate()
	if err := d.saveMaps(allMaps); err != nil {
		return err
	}
	d.flushed = d.written
	d.truncated = false
	d.repairs++
	d.admission.healed()
	return nil
}

func (d *durability) dropCache() error {
	_ = d.disk.Sync() // it may repeat the error that is on record
	if knockout.Off(knockout.FailureDropsTheCache) {
		return nil
	}
	return d.disk.DropCache()
}

// awaitCommits returns when a commit may be prepared. A halted member writes no more.
func (d *durability) awaitCommits() error {
	d.mon.Until(func() bool { return !d.committing })
	if d.admission.is(halted) {
		return d.admission.failure
	}
	return nil
}

// write writes a commit that was prepared after awaitCommits, with no wait in between.
func (d *durability) write(c *store.Commit) error {
	invariant.Check(!d.committing, "one commit is written at a time")
	d.committing = true
	defer func() {
		d.committing = false
		d.mon.Broadcast()
	}()
	if err := d.mon.unlocked(c.Write); err != nil {
		return err
	}
	if d.admission.is(halted) {
		return d.admission.failure
	}
	return nil
}

// tryCommit writes metadata. It calls prepare when the earlier commits are done, so
// that an older snapshot never overwrites a newer one.
//
// If the disk refuses for space, it returns errNoSpace and the member goes on: nothing
// has been lost, and the next commit makes up for this one. That suits only a caller
// that has changed nothing in memory on which others rely before it is durable.
func (d *durability) tryCommit(prepare func() *store.Commit) error {
	if err := d.awaitCommits(); err != nil {
		return err
	}
	c := prepare()
	if c == nil {
		return nil
	}
	count := d.meta.count
	invariant.Check(count >= d.meta.saved.Count, "a store's count never falls")
	err := d.write(c)
	if refusedForSpace(err) {
		return errNoSpace
	}
	if err != nil {
		return d.markFailed("write metadata", err)
	}
	d.meta.saved.Count = count
	return nil
}

// failIfNoSpace fails the member if a commit that it cannot do without has been refused.
func (d *durability) failIfNoSpace(err error) error {
	if errors.Is(err, errNoSpace) {
		return d.markFailed("write metadata", err)
	}
	return err
}

func (d *durability) saveMaps(mask uint8) error { return d.failIfNoSpace(d.trySaveMaps(mask)) }

func (d *durability) saveState() error { return d.failIfNoSpace(d.trySaveState()) }

func (d *durability) trySaveMaps(mask uint8) error {
	return d.tryCommit(func() *store.Commit { return d.meta.store.PrepareMaps(mask, d.meta.count) })
}

func (d *durability) trySaveState() error {
	var view wire.ViewID
	err := d.tryCommit(func() *store.Commit {
		view = d.meta.view().ID
		invariant.Check(!view.Less(d.meta.saved.View), "a store never goes back to an older view")
		d.meta.unsavedMarks = false
		return d.meta.store.PrepareState(d.meta.encodeState(), d.meta.count)
	})
	if err != nil {
		d.meta.unsavedMarks = true
		return err
	}
	d.meta.saved.View = view
	return nil
}
