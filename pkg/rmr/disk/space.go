package disk

// A file gets its space when it is first written. Allocating block by block
// leaves one extent for each block of a file that is filled at random, and
// allocating whole chunks makes a sparse file up to 32 times as large as its data.
// So a small write takes its whole chunk only where the file is filling up.

import (
	"errors"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

const (
	// A signal makes tmpfs undo a whole allocation, so one call must be short.
	reserveStep = 16 << 20

	reserveChunk = 128 << 10
	// smallWrite is the most that is widened. Larger writes make large extents by themselves.
	smallWrite = 32 << 10
	// A stretch of the file is filling up once denseBytes of it are allocated.
	denseStretch = 1 << 20
	denseBytes   = 16 << 10
)

// Reserve allocates a range without changing what it reads as. Its error is
// syscall.ENOSPC if there is no room. It makes no system call for a range that it
// remembers. On a device, or a file system that cannot allocate ahead, it does nothing.
//
// A copy-on-write file system cannot keep space for a write, so there Reserve
// checks that there is room with a margin. A write that finds none after all, and
// has changed nothing, fails with an error whose method Unchanged returns true.
func (d *Disk) Reserve(off, n int64) error {
	err := d.begin(off, n, true)
	if err == nil {
		err = d.space.reserve(off, n)
		d.leave()
	}
	return d.failAt("allocate", off, n, err)
}

// allocator gives a file its space ahead of the writes.
type allocator struct {
	*file
	holes *holeFinder
	data  *dataIO

	reserved  blockSet    // known to be allocated
	noReserve atomic.Bool // the kernel has said that it cannot allocate ahead
}

// noteFreed follows a call that may have taken space from a range.
func (a *allocator) noteFreed(off, n int64) { a.reserved.remove(a.blocks(off, n)) }

func (a *allocator) isReserved(off, n int64) bool {
	from, to := a.blocks(off, n)
	missing, _ := a.reserved.firstMissing(from, to)
	return missing == to || a.device
}

func (a *allocator) reserve(off, n int64) error {
	switch {
	case a.device || a.noReserve.Load() || a.isReserved(off, n):
		return nil
	case a.data.cow != nil:
		return a.data.cow.admit(a.fd, n)
	case a.deservesChunk(off, n):
		start := roundDown(off, reserveChunk)
		end := min(roundUp(off+n, reserveChunk), a.size.Load())
		err := a.allocate(start, end-start)
		if !outOfSpace(err) {
			return err
		}
	}
	return a.allocate(off, n)
}

func (a *allocator) deservesChunk(off, n int64) bool {
	if n > smallWrite || a.inMemory() {
		return false
	}
	from, to := a.blocks(roundDown(off, denseStretch), denseStretch)
	return a.reserved.count(from, to)*a.block >= denseBytes
}

func (a *allocator) allocate(off, n int64) error {
	from, to := a.blocks(off, n)
	for from < to {
		missing, version := a.reserved.firstMissing(from, to)
		if missing == to {
			break
		}
		stop := min(to, missing+reserveStep/a.block)
		start := max(off, missing*a.block)
		end := min(off+n, stop*a.block)
		err := a.fallocate(0, start, end-start)
		if unsupported(err) {
			a.noReserve.Store(true)
			return nil
		}
		// A full XFS refuses even to allocate what is allocated.
		if outOfSpace(err) && a.holes.isFilled(start, end-start) {
			err = nil
		}
		if err != nil {
			return err
		}
		a.reserved.add(missing, stop, version)
		from = stop
	}
	return nil
}

func outOfSpace(err error) bool { return errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) }
