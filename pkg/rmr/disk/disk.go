// Package disk is the storage under a store: a sparse file or a block device on
// Linux. [Disk] implements node.Disk. The package knows nothing of what is stored.
package disk

import (
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sys/unix"
)

// Disk is an open file or block device. Its methods are safe for concurrent use,
// and take any offset, length and memory alignment within [Disk.Size].
type Disk struct {
	// The methods check a request, keep the file open for it, and leave the work to a part.
	// Each part uses only those above it.
	file
	holes   holeFinder
	data    dataIO
	space   allocator
	zeroing zeroing
	durable durability
	queue   *queue       // nil unless it has direct I/O, on a device, ext4 or XFS
	cached  *cacheWriter // nil unless it is a buffered file on ext4 or XFS

	grow sync.Mutex
}

// newDisk connects the parts of a disk that is not open yet.
func newDisk(path string, readOnly bool) *Disk {
	d := &Disk{file: file{path: path, readOnly: readOnly, sector: minSector, memAlign: 1, block: 4096}}
	d.release = d.closeAll
	d.holes = holeFinder{file: &d.file}
	d.data = dataIO{file: &d.file, holes: &d.holes}
	d.space = allocator{file: &d.file, holes: &d.holes, data: &d.data}
	d.zeroing = zeroing{file: &d.file, holes: &d.holes, data: &d.data, space: &d.space}
	d.durable = durability{file: &d.file, data: &d.data}
	d.data.writes.init()
	d.durable.descriptors.init(d.reopen)
	return d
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

// Size returns the length of the file or device as it is now.
func (d *Disk) Size() (int64, error) {
	if err := d.enter(); err != nil {
		return 0, d.fail("measure", err)
	}
	defer d.leave()
	size, err := d.measure()
	return size, d.fail("measure", err)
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
	return d.durable.durably(func(fd int) error { return uninterrupted(func() error { return unix.Fsync(fd) }) })
}

// Close never waits for a stuck disk. Calls under way finish, and the last of
// them gives up the lock, so that no new owner meets a late write. Close does not sync.
func (d *Disk) Close() error {
	users := d.users.Or(closing)
	if users != 0 {
		return nil
	}
	return d.fail("close", d.release())
}

func (d *Disk) closeAll() error {
	d.durable.descriptors.close()
	d.progress.close()
	d.queue.close()
	d.cached.close()
	d.data.cow.close()
	if !d.device {
		// A child between fork and exec would keep the lock past the close.
		_ = unix.Flock(d.fd, unix.LOCK_UN)
	}
	return unix.Close(d.fd)
}

func (d *Disk) forgetBlocks() {
	d.space.reserved.reset()
	d.holes.filled.reset()
}
