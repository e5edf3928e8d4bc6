package disk

import (
	"cmp"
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
		err = d.writeCached(p, off, mayWait)
		d.leave()
	}
	return d.failAt("write", off, int64(len(p)), err)
}

// TryReadAt does the read if it needs no wait for a device, and reports whether
// it did: always on tmpfs, for cached data with buffered I/O, and otherwise never.
func (d *Disk) TryReadAt(p []byte, off int64) bool {
	if err := d.begin(off, int64(len(p)), false); err != nil {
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
	noteUnsupported(err, &d.noTryRead)
	if err != nil || n < len(p) {
		return false
	}
	return d.checkRead(p, off) == nil
}

// TryWriteAt does [Disk.Reserve] and [Disk.WriteAt] if they need no wait for a
// device, and reports whether it did. That is so on tmpfs, and can be for a buffered
// overwrite where the file system takes RWF_NOWAIT; ext4 does not. If it reports
// false it may have written a part of p, but only once the whole range was reserved.
func (d *Disk) TryWriteAt(p []byte, off int64) bool {
	if err := d.begin(off, int64(len(p)), true); err != nil {
		return false
	}
	defer d.leave()
	if d.inMemory() {
		return d.writeInMemory(p, off) == nil
	}
	if d.direct || d.noTryWrite.Load() || !d.isReserved(off, int64(len(p))) {
		return false
	}
	n, err := unix.Pwritev2(d.fd, [][]byte{p}, off, unix.RWF_NOWAIT)
	noteUnsupported(err, &d.noTryWrite)
	return err == nil && n == len(p)
}

func noteUnsupported(err error, never *atomic.Bool) {
	if unsupported(err) || errors.Is(err, unix.EINVAL) {
		never.Store(true)
	}
}

func (d *Disk) writeInMemory(p []byte, off int64) error {
	// A write within one page gets its space or changes nothing.
	onePage := off&(d.block-1)+int64(len(p)) <= d.block
	if !onePage {
		if err := d.reserve(off, int64(len(p))); err != nil {
			return err
		}
	}
	return d.write(d.fd, p, off)
}

func (d *Disk) read(p []byte, off int64) error {
	var err error
	if d.aligned(p, off) {
		err = d.readAtLeast(d.fd, p, off, len(p))
	} else {
		err = d.readBounced(p, off)
	}
	if err != nil {
		return cmp.Or(d.checkLength(), err)
	}
	return d.checkRead(p, off)
}

// writeCached is a write that need not be durable.
func (d *Disk) writeCached(p []byte, off int64, u urgency) error {
	if d.cow != nil {
		return d.writeCopy(p, off, u)
	}
	return d.write(d.fd, p, off)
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
	_, err := d.writeCounting(fd, p, off)
	return err
}

// writeCounting returns how much it has written, also with an error.
func (d *Disk) writeCounting(fd int, p []byte, off int64) (int, error) {
	if d.neverWaits() {
		return writeWith(nowait.WriteAt, fd, p, off)
	}
	defer d.seeks.noteChange(off, int64(len(p)))
	return writeWith(unix.Pwrite, fd, p, off)
}

func writeWith(pwrite func(int, []byte, int64) (int, error), fd int, p []byte, off int64) (done int, err error) {
	for done < len(p) {
		n, err := pwrite(fd, p[done:], off+int64(done))
		switch {
		case err == nil && n == 0:
			return done, io.ErrShortWrite
		case err == nil:
			done += n
		case !errors.Is(err, unix.EINTR):
			return done, err
		}
	}
	return done, nil
}
