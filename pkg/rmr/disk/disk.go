// Package disk is the storage under a store: a sparse file or a block device on
// Linux. [Disk] implements node.Disk. The package knows nothing of what is stored.
package disk

import (
	"errors"
	"fmt"
	"io/fs"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// Disk is an open file or block device. Its methods are safe for concurrent use,
// and take any offset, length and memory alignment within [Disk.Size].
type Disk struct {
	path     string
	absPath  string
	id       fileID
	fd       int // holds the lock; only Sync may consume its write-back errors
	readOnly bool
	device   bool
	direct   bool
	fs       fileSystem
	sector   int64
	physical int // the sector of the device, or 0
	memAlign int64
	block    int64 // the unit of allocation, or a divisor of it

	size  atomic.Int64 // the greatest that has been seen
	users atomic.Int64 // calls under way, plus closing once Close has been called
	grow  sync.Mutex

	truncated  atomic.Bool
	unreported atomic.Pointer[error] // a durable write has got past it

	// What the kernel has said that it cannot do.
	noTryRead, noTryWrite, noReserve, noPunch, noZeroRange atomic.Bool
	// zeroRangeIsFast says that FALLOC_FL_ZERO_RANGE is known to write no data.
	zeroRangeIsFast bool

	reserved blockSet // known to be allocated
	filled   blockSet // known not to be holes
	writes   rangeLock
	durable  descriptors
	progress progress
	queue    *queue       // nil unless it has direct I/O, on a device, ext4 or XFS
	cached   *cacheWriter // nil unless it is a buffered file on ext4 or XFS
	cow      *copyOnWrite // nil unless overwriting needs space
	seeks    *seekRation  // nil unless it is on ZFS
}

// IsDevice reports whether the disk is a block device.
func (d *Disk) IsDevice() bool { return d.device }

// Mode returns [Direct] or [Buffered], whichever is in use.
func (d *Disk) Mode() Mode {
	if d.direct {
		return Direct
	}
	return Buffered
}

// SectorSize is the smallest write that needs no read-modify-write here: a
// device's logical sector, the unit of direct I/O on a file, or else 512.
func (d *Disk) SectorSize() int { return int(d.sector) }

func (d *Disk) inMemory() bool { return d.fs.inMemory() }

// Size returns the length of the file or device as it is now.
func (d *Disk) Size() (int64, error) {
	if err := d.enter(); err != nil {
		return 0, d.fail("measure", err)
	}
	defer d.leave()
	size, err := d.measure()
	return size, d.fail("measure", err)
}

func (d *Disk) length() (int64, error) { return unix.Seek(d.fd, 0, unix.SEEK_END) }

// measure returns the length, and takes note if others have added to it.
func (d *Disk) measure() (int64, error) {
	size := d.size.Load()
	length, err := d.length()
	if err != nil {
		return 0, err
	}
	for length > size {
		swapped := d.size.CompareAndSwap(size, length)
		if swapped {
			break
		}
		size = d.size.Load()
	}
	return length, nil
}

// Grow durably makes a file at least size bytes long, and checks that a device
// is. Its error is syscall.EFBIG if the file system allows no such file, and
// syscall.ENOSPC if the device is too small.
func (d *Disk) Grow(size int64) error {
	if err := d.begin(0, 0, true); err != nil {
		return d.fail("grow", err)
	}
	defer d.leave()
	d.grow.Lock()
	defer d.grow.Unlock()
	return d.fail("grow", d.extend(size))
}

func (d *Disk) extend(size int64) error {
	// Extending a truncated file would hide the loss.
	if err := d.checkLength(); err != nil {
		return err
	}
	have, err := d.measure()
	switch {
	case err != nil:
		return err
	case have >= size:
		return nil
	case d.device:
		return fmt.Errorf("%w: the device has %d bytes and %d are needed; enlarge it or use a larger one", unix.ENOSPC, have, size)
	}
	d.progress.start()
	defer d.progress.finish()
	err = uninterrupted(func() error { return unix.Ftruncate(d.fd, size) })
	if errors.Is(err, unix.EFBIG) {
		limit := "the file system or ulimit -f allows no file that long"
		if d.fs == ext4 && size > 16<<40-4096 {
			limit = "ext4 caps a file at 16 TiB"
		}
		return fmt.Errorf("%w: %d bytes are needed and %s; use XFS, a block device or a smaller size", err, size, limit)
	}
	if err != nil {
		return err
	}
	d.size.Store(size)
	return d.durably(func(fd int) error { return uninterrupted(func() error { return unix.Fsync(fd) }) })
}

const closing = 1 << 62

// Close never waits for a stuck disk. Calls under way finish, and the last of
// them gives up the lock, so that no new owner meets a late write. Close does not sync.
func (d *Disk) Close() error {
	users := d.users.Or(closing)
	if users != 0 {
		return nil
	}
	return d.fail("close", d.release())
}

// enter keeps the descriptors from being closed, and their numbers reused, until leave.
func (d *Disk) enter() error {
	for {
		n := d.users.Load()
		if n&closing != 0 {
			return fs.ErrClosed
		}
		entered := d.users.CompareAndSwap(n, n+1)
		if entered {
			return nil
		}
	}
}

func (d *Disk) leave() {
	users := d.users.Add(-1)
	if users == closing {
		_ = d.release() // Close has returned: nobody is left to tell
	}
}

func (d *Disk) release() error {
	d.durable.close()
	d.progress.close()
	d.queue.close()
	d.cached.close()
	d.cow.close()
	if !d.device {
		// A child between fork and exec would keep the lock past the close.
		_ = unix.Flock(d.fd, unix.LOCK_UN)
	}
	return unix.Close(d.fd)
}

var errReadOnly = fmt.Errorf("it was opened read-only: %w", unix.EROFS)

// begin checks a request and enters. Unless it fails, the caller must leave.
func (d *Disk) begin(off, n int64, changes bool) error {
	if changes && d.readOnly {
		return errReadOnly
	}
	if d.truncated.Load() {
		return errTruncated
	}
	if err := d.enter(); err != nil {
		return err
	}
	if within(off, n, d.size.Load()) {
		return nil
	}
	size, err := d.measure()
	if err == nil && !within(off, n, size) {
		err = fmt.Errorf("%w: the disk has %d bytes", unix.EINVAL, size)
	}
	if err != nil {
		d.leave()
	}
	return err
}

func within(off, n, size int64) bool { return off >= 0 && n >= 0 && n <= size && off <= size-n }

func (d *Disk) fail(op string, err error) error {
	if err == nil {
		return nil
	}
	if errors.Is(err, unix.EDQUOT) {
		err = fmt.Errorf("%w: %w", unix.ENOSPC, err)
	}
	return &fs.PathError{Op: op, Path: d.path, Err: err}
}

func (d *Disk) failAt(op string, off, n int64, err error) error {
	if err == nil {
		return nil
	}
	return d.fail(fmt.Sprintf("%s %d bytes at %d of", op, n, off), err)
}

func uninterrupted(call func() error) error {
	for {
		if err := call(); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

func unsupported(err error) bool { return errors.Is(err, errors.ErrUnsupported) }

func roundDown(n, unit int64) int64 { return n &^ (unit - 1) }
func roundUp(n, unit int64) int64   { return roundDown(n+unit-1, unit) }
