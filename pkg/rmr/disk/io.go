package disk

import (
	"errors"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// ReadAt fills p, or fails.
func (d *Disk) ReadAt(p []byte, off int64) error {
	err := d.begin(off, int64(len(p)), false)
	if err == nil {
		err = d.data.read(p, off)
		d.leave()
	}
	return d.failAt("read", off, int64(len(p)), err)
}

// WriteAt writes all of p, or fails. The data is durable after [Disk.Sync].
func (d *Disk) WriteAt(p []byte, off int64) error {
	err := d.begin(off, int64(len(p)), true)
	if err == nil {
		err = d.data.writeCached(p, off, mayWait)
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
		return d.data.read(p, off) == nil
	}
	if d.direct || d.data.noTryRead.Load() {
		return false
	}
	n, err := unix.Preadv2(d.fd, [][]byte{p}, off, unix.RWF_NOWAIT)
	noteUnsupported(err, &d.data.noTryRead)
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
	if d.direct || d.data.noTryWrite.Load() || !d.space.isReserved(off, int64(len(p))) {
		return false
	}
	n, err := unix.Pwritev2(d.fd, [][]byte{p}, off, unix.RWF_NOWAIT)
	noteUnsupported(err, &d.data.noTryWrite)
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
		if err := d.space.reserve(off, int64(len(p))); err != nil {
			return err
		}
	}
	return d.data.write(d.fd, p, off)
}
