package node

import (
	"errors"
	"syscall"

	"github.com/rmr-nbd/rmr/pkg/sched"
)

// Disk is the storage under one store: a file, a block device or a stand-in.
// All methods are safe for concurrent use and take any offset, length and
// memory alignment. Reads and writes are whole or fail.
//
// A disk may also have these methods:
//
//	// Zeroing reports whether Zero is fast with punch, and without. It never
//	// waits. A disk that lacks the method counts as fast.
//	Zeroing() (punch, inPlace bool)
//	// Geometry returns the device's sector sizes.
//	Geometry() (logical, physical int)
//	// Room returns the bytes left on the file system, or that the disk cannot grow.
//	Room() (free int64, fixed bool, err error)
//	// Allocated returns the bytes that the disk takes up.
//	Allocated() (int64, error)
//	// WriteMetadata is WriteDurable for what must be written on a full disk too.
//	WriteMetadata(p []byte, off int64) error
//
// A write that finds no space although it was reserved is a failure of the disk,
// unless its error has a method Unchanged that returns true.
//
// A disk that has all of the following is watched while it is attached:
//
//	IsDevice() bool
//	// Misplaced says why a restart would not find the file.
//	Misplaced() error
//	// Truncated never waits. Once it would say true, no read returns what was cut
//	// off, and durable writes fail, until AcceptTruncation.
//	Truncated() bool
//	AcceptTruncation() error
type Disk interface {
	ReadAt(p []byte, off int64) error
	// WriteAt may leave the data in a volatile cache until Sync.
	WriteAt(p []byte, off int64) error
	// WriteDurable returns once p, but not necessarily anything else, would
	// survive a power cut.
	WriteDurable(p []byte, off int64) error
	// TryReadAt does the read if that needs no wait for a device, and reports
	// whether it did. It leaves errors for ReadAt to find.
	TryReadAt(p []byte, off int64) bool
	// TryWriteAt is the same for Reserve followed by WriteAt.
	TryWriteAt(p []byte, off int64) bool
	// StartReadAt begins a ReadAt when b is flushed, and reports whether it will.
	// It never waits, and may always decline. Another goroutine gives done the result.
	StartReadAt(p []byte, off int64, done func(error, *sched.Batch), b *sched.Batch) bool
	// StartWriteAt is the same for WriteAt. It declines a range that is not reserved.
	StartWriteAt(p []byte, off int64, done func(error, *sched.Batch), b *sched.Batch) bool
	// Reserve allocates a range without changing what it reads as. It returns
	// an error that is syscall.ENOSPC if there is no room.
	Reserve(off, n int64) error
	// Zero makes a range read as zeros. With punch it gives the space back
	// where it can; without, reserved space stays reserved.
	Zero(off, n int64, punch bool) error
	// Sync makes every finished write and zeroing durable. Callers run one at a
	// time. After an error, writes since the last good Sync may be gone.
	Sync() error
	// DropCache forgets cached data after a Sync, so that reads show what the
	// medium holds, and forgets errors that have been reported.
	DropCache() error
	// Extent reports whether the byte at off lies in a hole, and for how many
	// bytes that stays so (at least 1, at most limit). A hole reads as zeros.
	// A disk that cannot tell has no holes.
	Extent(off, limit int64) (n int64, hole bool, err error)
	// Size is the number of bytes that can be addressed.
	Size() (int64, error)
	// Grow makes Size at least size, or says why it cannot.
	Grow(size int64) error
	// SectorSize is the smallest write that cannot harm its neighbours.
	SectorSize() int
	// Progress returns a number that changes while a slow Sync or Zero moves
	// data, and stands still while the disk is stuck. It never waits for the disk.
	Progress() uint64
	Close() error
}

// The optional methods of a Disk and of Storage.
type (
	zeroingDisk interface {
		Zeroing() (punch, inPlace bool)
	}
	geometryDisk interface {
		Geometry() (logical, physical int)
	}
	roomDisk interface {
		Room() (free int64, fixed bool, err error)
	}
	allocatedDisk interface {
		Allocated() (int64, error)
	}
	metadataDisk interface {
		WriteMetadata(p []byte, off int64) error
	}
	placedDisk interface {
		IsDevice() bool
		Misplaced() error
		Truncated() bool
		AcceptTruncation() error
	}
	roomStorage interface {
		Room(pool string) (Room, error)
	}
)

// fastZeroing reports which kinds of zeroing need not write the zeros.
func fastZeroing(d Disk) (punch, inPlace bool) {
	if z, ok := d.(zeroingDisk); ok {
		return z.Zeroing()
	}
	return true, true
}

func isFile(d Disk) bool {
	place, ok := d.(placedDisk)
	return ok && !place.IsDevice()
}

func isTruncated(d Disk) bool {
	place, ok := d.(placedDisk)
	return ok && place.Truncated()
}

// refusedForSpace reports whether a write has found no space, and changed nothing.
func refusedForSpace(err error) bool {
	refusal, ok := errors.AsType[interface {
		error
		Unchanged() bool
	}](err)
	return ok && refusal.Unchanged() && errors.Is(err, syscall.ENOSPC)
}

// endGuard is how much longer than its store a file is kept. Nothing writes there.
const endGuard = 4096

// storeDisk is a disk as the store's own code gets it, which writes only metadata.
type storeDisk struct{ Disk }

func (d storeDisk) WriteDurable(p []byte, off int64) error {
	if m, ok := d.Disk.(metadataDisk); ok {
		return m.WriteMetadata(p, off)
	}
	return d.Disk.WriteDurable(p, off)
}

// Grow does without the guard where the file system allows no longer file.
func (d storeDisk) Grow(size int64) error {
	if !isFile(d.Disk) {
		return d.Disk.Grow(size)
	}
	err := d.Disk.Grow(size + endGuard)
	if errors.Is(err, syscall.EFBIG) {
		return d.Disk.Grow(size)
	}
	return err
}
