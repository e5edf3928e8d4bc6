package disk

// Linux reports a write-back error once on each open file, whichever write it
// befell. So Sync has one descriptor to itself, and each durable write under way
// has another: if two shared one, either could take the other's error.

import (
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// WriteDurable returns once p, but not necessarily anything else, would survive
// a power cut. It hides no error: one that it does not return, [Disk.Sync] does.
func (d *Disk) WriteDurable(p []byte, off int64) error { return d.writeDurable(p, off, mayWait) }

// WriteMetadata is [Disk.WriteDurable] for the few small writes that must work on
// a full file system. If that is copy-on-write, they get space that has been kept back.
func (d *Disk) WriteMetadata(p []byte, off int64) error { return d.writeDurable(p, off, mustLand) }

func (d *Disk) writeDurable(p []byte, off int64, u urgency) error {
	err := d.begin(off, int64(len(p)), true)
	if err == nil {
		err = d.durable.write(p, off, u)
		d.leave()
	}
	return d.failAt("durably write", off, int64(len(p)), err)
}

// Sync makes every finished write and zeroing durable. Callers run one at a time.
// After an error, writes since the last good Sync may be gone, even if the next succeeds.
func (d *Disk) Sync() error {
	if err := d.begin(0, 0, false); err != nil {
		return d.fail("flush", err)
	}
	defer d.leave()
	return d.fail("flush", d.durable.sync())
}

// DropCache forgets cached data after a Sync, so that reads show what the medium
// holds. It also forgets the errors that the Sync has reported.
func (d *Disk) DropCache() error {
	if err := d.begin(0, 0, false); err != nil {
		return d.fail("drop the cache of", err)
	}
	defer d.leave()
	defer d.forgetBlocks()
	d.durable.descriptors.renew()
	return d.fail("drop the cache of", unix.Fadvise(d.fd, 0, 0, unix.FADV_DONTNEED))
}

// durability makes changes durable, and sees to it that no write-back error goes unreported.
type durability struct {
	*file
	data *dataIO

	descriptors descriptors
	unreported  atomic.Pointer[error] // a durable write has got past it
}

func (y *durability) sync() error {
	err := y.flush(y.fd)
	earlier := y.unreported.Swap(nil)
	if err != nil {
		return err
	}
	if earlier != nil {
		return *earlier
	}
	return y.checkLength()
}

func (y *durability) write(p []byte, off int64, u urgency) error {
	return y.durably(func(fd int) error { return y.writeThrough(fd, p, off, u) })
}

// writeThrough takes a descriptor for durable writes.
func (y *durability) writeThrough(fd int, p []byte, off int64, u urgency) error {
	// The write might extend a truncated file, and cover up what has been lost.
	if err := y.checkLength(); err != nil {
		return err
	}
	if y.data.cow == nil {
		return y.data.write(fd, p, off)
	}
	// These file systems flush the whole file for a durable write. As a call of its
	// own the flush shows progress, and cannot be mistaken for a refused write.
	if err := y.data.writeCopy(p, off, u); err != nil {
		return err
	}
	return y.flush(fd)
}

// durably lends change a descriptor for durable writes.
//
// With the page cache, an error may be an old one that concerns other data, so
// change is called again, and must do all its work again: a second flush alone
// proves nothing. But the error may as well be a device's that has lost its cache,
// which the kernel tells nobody else. So it is kept for Sync. Direct I/O has no
// old errors, and is never tried again.
func (y *durability) durably(change func(fd int) error) error {
	fd := y.descriptors.get()
	defer y.descriptors.put(fd)
	first := change(fd)
	if first == nil {
		return nil
	}
	mayBeOld := !y.direct && !isRefusal(first)
	if !mayBeOld {
		return first
	}
	if err := change(fd); err != nil {
		return first
	}
	y.unreported.Store(new(first))
	return nil
}
