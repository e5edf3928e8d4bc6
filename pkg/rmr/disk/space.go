package disk

// A file gets its space when it is first written. Allocating block by block
// leaves one extent for each block of a file that is filled at random, and
// allocating whole chunks makes a sparse file up to 32 times as large as its data.
// So a small write takes its whole chunk only where the file is filling up.

import (
	"errors"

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
		err = d.reserve(off, n)
		d.leave()
	}
	return d.failAt("allocate", off, n, err)
}

// blocks returns the blocks that a range touches.
func (d *Disk) blocks(off, n int64) (from, to int64) {
	if n == 0 {
		return 0, 0
	}
	return off / d.block, (off + n + d.block - 1) / d.block
}

func (d *Disk) isReserved(off, n int64) bool {
	from, to := d.blocks(off, n)
	missing, _ := d.reserved.firstMissing(from, to)
	return missing == to || d.device
}

func (d *Disk) reserve(off, n int64) error {
	switch {
	case d.device || d.noReserve.Load() || d.isReserved(off, n):
		return nil
	case d.cow != nil:
		return d.cow.admit(d.fd, n)
	case d.deservesChunk(off, n):
		start := roundDown(off, reserveChunk)
		end := min(roundUp(off+n, reserveChunk), d.size.Load())
		err := d.allocate(start, end-start)
		if !outOfSpace(err) {
			return err
		}
	}
	return d.allocate(off, n)
}

func (d *Disk) deservesChunk(off, n int64) bool {
	if n > smallWrite || d.inMemory() {
		return false
	}
	from, to := d.blocks(roundDown(off, denseStretch), denseStretch)
	return d.reserved.count(from, to)*d.block >= denseBytes
}

func (d *Disk) allocate(off, n int64) error {
	from, to := d.blocks(off, n)
	for from < to {
		missing, version := d.reserved.firstMissing(from, to)
		if missing == to {
			break
		}
		stop := min(to, missing+reserveStep/d.block)
		start := max(off, missing*d.block)
		end := min(off+n, stop*d.block)
		err := d.fallocate(0, start, end-start)
		if unsupported(err) {
			d.noReserve.Store(true)
			return nil
		}
		// A full XFS refuses even to allocate what is allocated.
		if outOfSpace(err) && d.isFilled(start, end-start) {
			err = nil
		}
		if err != nil {
			return err
		}
		d.reserved.add(missing, stop, version)
		from = stop
	}
	return nil
}

func outOfSpace(err error) bool { return errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) }

func (d *Disk) isFilled(off, n int64) bool {
	length, hole, err := d.extent(off, n)
	return err == nil && !hole && length == n
}

func (d *Disk) fallocate(mode uint32, off, n int64) error {
	return uninterrupted(func() error { return unix.Fallocate(d.fd, mode|unix.FALLOC_FL_KEEP_SIZE, off, n) })
}

func (d *Disk) forgetBlocks() {
	d.reserved.reset()
	d.filled.reset()
}
