package disk

import (
	"errors"
	"io"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/rmr-nbd/rmr/pkg/internal/nowait"
)

// ReadAt fills p, or fails.
func (d *Disk) ReadAt(p []byte, off int64) error {
	err := d.begin(off, int64(len(p)), false)
	if err == nil {
		err = d.read(p, off)
		d.leave()
	}
	return d.failAt("read", off, int64(len(p)), err)
}

// WriteAt writes all of p, or fails. The data is durable after [Disk.Sync].
func (d *Disk) WriteAt(p []byte, off int64) error {
	err := d.begin(off, int64(len(p)), true)
	if err == nil {
		err = d.write(d.fd, p, off)
		d.leave()
	}
	return d.failAt("write", off, int64(len(p)), err)
}

// TryReadAt does the read if it needs no wait for a device, and reports whether
// it did: always on tmpfs, for cached data with buffered I/O, and otherwise never.
func (d *Disk) TryReadAt(p []byte, off int64) bool {
	if d.begin(off, int64(len(p)), false) != nil {
		return false
	}
	defer d.leave()
	// tmpfs refuses RWF_NOWAIT, and direct I/O takes it but still waits for the device.
	if d.inMemory() {
		return d.read(p, off) == nil
	}
	if d.direct || d.noTryRead.Load() {
		return false
	}
	n, err := unix.Preadv2(d.fd, [][]byte{p}, off, unix.RWF_NOWAIT)
	return tried(n == len(p), err, &d.noTryRead)
}

// TryWriteAt does [Disk.Reserve] and [Disk.WriteAt] if they need no wait for a
// device, and reports whether it did. That is so on tmpfs, and can be for a buffered
// overwrite where the file system takes RWF_NOWAIT; ext4 does not. If it reports
// false it may have written a part of p, but only once the whole range was reserved.
func (d *Disk) TryWriteAt(p []byte, off int64) bool {
	if d.begin(off, int64(len(p)), true) != nil {
		return false
	}
	defer d.leave()
	if d.inMemory() {
		// A write within one page gets its space or changes nothing.
		onePage := off&(d.block-1)+int64(len(p)) <= d.block
		return (onePage || d.reserve(off, int64(len(p))) == nil) && d.write(d.fd, p, off) == nil
	}
	if d.direct || d.noTryWrite.Load() || !d.isReserved(off, int64(len(p))) {
		return false
	}
	n, err := unix.Pwritev2(d.fd, [][]byte{p}, off, unix.RWF_NOWAIT)
	return tried(n == len(p), err, &d.noTryWrite)
}

func tried(whole bool, err error, never *atomic.Bool) bool {
	if err != nil && (unsupported(err) || errors.Is(err, unix.EINVAL)) {
		never.Store(true)
	}
	return whole && err == nil
}

func (d *Disk) read(p []byte, off int64) error {
	if !d.aligned(p, off) {
		return d.readBounced(p, off)
	}
	return d.readAtLeast(d.fd, p, off, len(p))
}

func (d *Disk) write(fd int, p []byte, off int64) error {
	if !d.direct {
		return d.writeAll(fd, p, off)
	}
	held := d.lockWrite(off, int64(len(p)))
	defer d.writes.unlock(held)
	if !d.aligned(p, off) {
		return d.writeBounced(fd, p, off)
	}
	return d.writeAll(fd, p, off)
}

// neverWaits leaves out a file in memory while a slow call may hold its lock.
func (d *Disk) neverWaits() bool { return d.inMemory() && d.progress.busy.Load() == 0 }

// readAtLeast zeroes what lies beyond the end of the file, past the first need bytes.
func (d *Disk) readAtLeast(fd int, p []byte, off int64, need int) error {
	pread := unix.Pread
	if d.neverWaits() {
		pread = nowait.ReadAt
	}
	done := 0
	for done < need {
		n, err := pread(fd, p[done:], off+int64(done))
		switch {
		case err == nil && n == 0:
			return io.ErrUnexpectedEOF
		case err == nil:
			done += n
		case !errors.Is(err, unix.EINTR):
			return err
		}
	}
	clear(p[done:])
	return nil
}

func (d *Disk) writeAll(fd int, p []byte, off int64) error {
	pwrite := unix.Pwrite
	if d.neverWaits() {
		pwrite = nowait.WriteAt
	}
	for len(p) > 0 {
		n, err := pwrite(fd, p, off)
		switch {
		case err == nil && n == 0:
			return io.ErrShortWrite
		case err == nil:
			p, off = p[n:], off+int64(n)
		case !errors.Is(err, unix.EINTR):
			return err
		}
	}
	return nil
}
