package disk

// Linux reports a write-back error once on each open file, whichever write it
// befell. So Sync has one descriptor to itself, and each durable write under way
// has another: if two shared one, either could take the other's error.

import (
	"sync"

	"golang.org/x/sys/unix"
)

const maxDurable = 64

// WriteDurable returns once p, but not necessarily anything else, would survive
// a power cut. It hides no error: one that it does not return, [Disk.Sync] does.
func (d *Disk) WriteDurable(p []byte, off int64) error { return d.writeDurable(p, off, mayWait) }

// WriteMetadata is [Disk.WriteDurable] for the few small writes that must work on
// a full file system. If that is copy-on-write, they get space that has been kept back.
func (d *Disk) WriteMetadata(p []byte, off int64) error { return d.writeDurable(p, off, mustLand) }

func (d *Disk) writeDurable(p []byte, off int64, u urgency) error {
	err := d.begin(off, int64(len(p)), true)
	if err == nil {
		err = d.durably(func(fd int) error { return d.writeThrough(fd, p, off, u) })
		d.leave()
	}
	return d.failAt("durably write", off, int64(len(p)), err)
}

// writeThrough takes a descriptor for durable writes.
func (d *Disk) writeThrough(fd int, p []byte, off int64, u urgency) error {
	// The write might extend a truncated file, and cover up what has been lost.
	if err := d.checkLength(); err != nil {
		return err
	}
	if d.cow == nil {
		return d.write(fd, p, off)
	}
	// These file systems flush the whole file for a durable write. As a call of its
	// own the flush shows progress, and cannot be mistaken for a refused write.
	if err := d.writeCopy(p, off, u); err != nil {
		return err
	}
	return d.flush(fd)
}

// durably lends change a descriptor for durable writes.
//
// With the page cache, an error may be an old one that concerns other data, so
// change is called again, and must do all its work again: a second flush alone
// proves nothing. But the error may as well be a device's that has lost its cache,
// which the kernel tells nobody else. So it is kept for Sync. Direct I/O has no
// old errors, and is never tried again.
func (d *Disk) durably(change func(fd int) error) error {
	fd := d.durable.get(d)
	defer d.durable.put(fd)
	first := change(fd)
	if first == nil {
		return nil
	}
	mayBeOld := !d.direct && !isRefusal(first)
	if !mayBeOld {
		return first
	}
	if err := change(fd); err != nil {
		return first
	}
	d.unreported.Store(new(first))
	return nil
}

// Sync makes every finished write and zeroing durable. Callers run one at a time.
// After an error, writes since the last good Sync may be gone, even if the next succeeds.
func (d *Disk) Sync() error {
	if err := d.begin(0, 0, false); err != nil {
		return d.fail("flush", err)
	}
	defer d.leave()
	err := d.flush(d.fd)
	earlier := d.unreported.Swap(nil)
	if err == nil && earlier != nil {
		err = *earlier
	}
	if err == nil {
		err = d.checkLength()
	}
	return d.fail("flush", err)
}

func (d *Disk) flush(fd int) error {
	d.progress.start()
	defer d.progress.finish()
	return uninterrupted(func() error { return unix.Fdatasync(fd) })
}

// DropCache forgets cached data after a Sync, so that reads show what the medium
// holds. It also forgets the errors that the Sync has reported.
func (d *Disk) DropCache() error {
	if err := d.begin(0, 0, false); err != nil {
		return d.fail("drop the cache of", err)
	}
	defer d.leave()
	defer d.forgetBlocks()
	d.durable.renew(d)
	return d.fail("drop the cache of", unix.Fadvise(d.fd, 0, 0, unix.FADV_DONTNEED))
}

// descriptors lends out descriptors for durable writes, and opens them on demand.
type descriptors struct {
	mu    sync.Mutex
	freed sync.Cond
	idle  []int
	count int
}

func (s *descriptors) init() { s.freed.L = &s.mu }

func (s *descriptors) add(fd int) {
	s.idle = append(s.idle, fd)
	s.count++
}

func (s *descriptors) get(d *Disk) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.idle) == 0 && s.count < maxDurable {
		if fd, err := d.reopen(); err == nil {
			s.add(fd)
		}
	}
	for len(s.idle) == 0 {
		s.freed.Wait()
	}
	fd := s.idle[len(s.idle)-1]
	s.idle = s.idle[:len(s.idle)-1]
	return fd
}

func (s *descriptors) put(fd int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.idle = append(s.idle, fd)
	s.freed.Signal()
}

// renew replaces the idle descriptors, each of which would repeat an old error once.
func (s *descriptors) renew(d *Disk) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, old := range s.idle {
		if fd, err := d.reopen(); err == nil {
			_ = unix.Close(old)
			s.idle[i] = fd
		}
	}
}

func (s *descriptors) close() {
	for _, fd := range s.idle {
		_ = unix.Close(fd) // all that it wrote is durable or has been reported
	}
}
