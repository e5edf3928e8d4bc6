package node

import "github.com/rmr-nbd/rmr/pkg/sched"

// Disk is the storage under one store: a file, a block device or a stand-in.
// All methods are safe for concurrent use and take any offset, length and
// memory alignment. Reads and writes are whole or fail.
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
