package node

// A truncated store is a failed one whose data is not to be believed either. It has
// no vote and every chunk is dirty, like an old image, until it has joined again.
//
// A restart must come to the same verdict, wherever it falls. Until the verdict is
// saved, the disk shows the truncation itself (see store.Lost): the disk refuses
// durable writes once it is short, and the file is kept longer than the store, so
// that a write which slips through cannot give it its length back.

import (
	"errors"
	"syscall"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/knockout"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/store"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

const truncatedProblem = "the store has been truncated or overwritten, and must be resynced in full; " +
	"if no other member has a complete copy, 'rmr-nbd recover' serves what is left"

var errTruncated = errors.New(truncatedProblem)

// checkLength fails the member if its file is short.
func (d *durability) checkLength() {
	if !d.truncated && isTruncated(d.disk) {
		_ = d.markFailed("go on", errTruncated)
	}
}

func (d *durability) distrustData() {
	d.truncated = true
	d.meta.truncated = true
	if knockout.Off(knockout.TruncatedHasNoVote) {
		return
	}
	d.meta.state.Untrusted = true
	d.meta.own().Set(0, wire.MaxChunks)
}

// repair saves the verdict on a truncated store, and only then gives the disk its
// length back. The caller goes on to write the maps.
func (d *durability) repair() error {
	d.distrustData()
	if err := d.mon.unlocked(d.reopenSuperblocks); err != nil {
		return d.markFailed("repair the store", err)
	}
	if err := d.saveState(); err != nil {
		return err
	}
	if err := d.mon.unlocked(d.meta.store.MakeRoom); err != nil {
		return d.markFailed("repair the store", err)
	}
	return nil
}

// reopenSuperblocks is called without the lock.
func (d *durability) reopenSuperblocks() error {
	if place, ok := d.disk.(placedDisk); ok {
		if err := place.AcceptTruncation(); err != nil {
			return err
		}
	}
	return d.disk.Grow(store.DataOffset)
}

// guardFile comes before a member serves. Release 1 has left no guard at a file's end.
func (d *durability) guardFile() {
	if !isFile(d.disk) || d.truncated {
		return
	}
	err := d.mon.unlocked(func() error { return storeDisk{d.disk}.Grow(d.meta.store.End()) })
	if err != nil && !errors.Is(err, syscall.ENOSPC) {
		_ = d.markFailed("extend the file", err)
	}
}

// recordRest ends an orderly stop. A file that is short after it was not truncated
// under a member, and may be half a copy.
func (d *durability) recordRest() error {
	err := d.tryCommit(func() *store.Commit { return d.meta.store.PrepareRest(d.meta.count) })
	if errors.Is(err, errNoSpace) {
		return nil
	}
	return err
}
