package disk

import (
	"errors"
	"fmt"
	"io/fs"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// file is the open file or device that the parts of a Disk share: what kind it is, how long it
// is, and who is using its descriptor.
type file struct {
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

	size      atomic.Int64 // the greatest that has been seen
	truncated atomic.Bool
	progress  progress

	users atomic.Int64 // calls under way, plus closing once Close has been called
	// release closes the descriptor and all the parts, once Close has been called and the last user has left.
	release func() error
}

const closing = 1 << 62

func (f *file) inMemory() bool { return f.fs.inMemory() }

func (f *file) length() (int64, error) { return unix.Seek(f.fd, 0, unix.SEEK_END) }

// measure returns the length, and takes note if others have added to it.
func (f *file) measure() (int64, error) {
	size := f.size.Load()
	length, err := f.length()
	if err != nil {
		return 0, err
	}
	for length > size {
		swapped := f.size.CompareAndSwap(size, length)
		if swapped {
			break
		}
		size = f.size.Load()
	}
	return length, nil
}

// enter keeps the descriptors from being closed, and their numbers reused, until leave.
func (f *file) enter() error {
	for {
		n := f.users.Load()
		if n&closing != 0 {
			return fs.ErrClosed
		}
		entered := f.users.CompareAndSwap(n, n+1)
		if entered {
			return nil
		}
	}
}

func (f *file) leave() {
	users := f.users.Add(-1)
	if users == closing {
		_ = f.release() // Close has returned: nobody is left to tell
	}
}

var errReadOnly = fmt.Errorf("it was opened read-only: %w", unix.EROFS)

// begin checks a request and enters. Unless it fails, the caller must leave.
func (f *file) begin(off, n int64, changes bool) error {
	if changes && f.readOnly {
		return errReadOnly
	}
	if f.truncated.Load() {
		return errTruncated
	}
	if err := f.enter(); err != nil {
		return err
	}
	if within(off, n, f.size.Load()) {
		return nil
	}
	size, err := f.measure()
	if err == nil && !within(off, n, size) {
		err = fmt.Errorf("%w: the disk has %d bytes", unix.EINVAL, size)
	}
	if err != nil {
		f.leave()
	}
	return err
}

func within(off, n, size int64) bool { return off >= 0 && n >= 0 && n <= size && off <= size-n }

func (f *file) fail(op string, err error) error {
	if err == nil {
		return nil
	}
	if errors.Is(err, unix.EDQUOT) {
		err = fmt.Errorf("%w: %w", unix.ENOSPC, err)
	}
	return &fs.PathError{Op: op, Path: f.path, Err: err}
}

func (f *file) failAt(op string, off, n int64, err error) error {
	if err == nil {
		return nil
	}
	return f.fail(fmt.Sprintf("%s %d bytes at %d of", op, n, off), err)
}

// blocks returns the blocks that a range touches.
func (f *file) blocks(off, n int64) (from, to int64) {
	if n == 0 {
		return 0, 0
	}
	return off / f.block, (off + n + f.block - 1) / f.block
}

func (f *file) fallocate(mode uint32, off, n int64) error {
	return uninterrupted(func() error { return unix.Fallocate(f.fd, mode|unix.FALLOC_FL_KEEP_SIZE, off, n) })
}

// seek returns none if there is nothing to find.
func (f *file) seek(off int64, whence int, none int64) (int64, error) {
	pos, err := unix.Seek(f.fd, off, whence)
	if errors.Is(err, unix.ENXIO) {
		return none, nil
	}
	return pos, err
}

func (f *file) flush(fd int) error {
	f.progress.start()
	defer f.progress.finish()
	return uninterrupted(func() error { return unix.Fdatasync(fd) })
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
