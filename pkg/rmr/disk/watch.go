package disk

// An open descriptor hides what others do to a file. A deleted file goes on taking
// writes that no restart will find. A truncated file grows again with the next
// write beyond its end, and the part that was cut off then reads as zeros.
//
// The evidence of a truncation is the file's length, which stays short until the
// last byte is written. So a user that wants every truncation noticed keeps the
// file longer than anything that it writes.

import (
	"errors"
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

var errTruncated = errors.New("the file has been truncated")

// fileID is the same for every name of a file.
type fileID struct{ device, inode uint64 }

func idOf(st *unix.Stat_t) fileID { return fileID{st.Dev, st.Ino} }

// Misplaced says why opening the path again would not give this file: it has been
// deleted, moved, replaced or mounted over. It returns nil if the file is in its
// place, and for a device, whose names udev takes away and gives back at will.
func (d *Disk) Misplaced() error {
	if d.device {
		return nil
	}
	if err := d.enter(); err != nil {
		return d.fail("look for", err)
	}
	defer d.leave()
	var named unix.Stat_t
	err := uninterrupted(func() error { return unix.Stat(d.absPath, &named) })
	if err == nil && idOf(&named) == d.id {
		return nil
	}
	switch {
	case d.deleted():
		return fmt.Errorf("%s has been deleted or replaced; if you need its data, do not stop the store before you have copied /proc/%d/fd/%d",
			d.absPath, os.Getpid(), d.fd)
	case err == nil:
		return fmt.Errorf("%s has been replaced by another file, or mounted over; put the store's file back, or unmount what hides it", d.absPath)
	case errors.Is(err, unix.ENOENT):
		return fmt.Errorf("%s has been moved away, or its folder is mounted over; put it back, or unmount what hides it", d.absPath)
	}
	return fmt.Errorf("%s can no longer be reached: %w", d.absPath, err)
}

// Deleted reports whether the file has no name left, so that Close destroys its data.
func (d *Disk) Deleted() bool {
	if err := d.enter(); err != nil {
		return false
	}
	defer d.leave()
	return d.deleted()
}

func (f *file) deleted() bool {
	var st unix.Stat_t
	err := unix.Fstat(f.fd, &st)
	return err == nil && !f.device && st.Nlink == 0
}

// Truncated reports whether the file has been seen shorter than it was, now or by
// an earlier call. From then on all I/O fails until [Disk.AcceptTruncation]. It
// never waits for the disk.
func (d *Disk) Truncated() bool {
	if err := d.enter(); err != nil {
		return false
	}
	defer d.leave()
	return errors.Is(d.checkLength(), errTruncated)
}

// AcceptTruncation takes the file's present length for its size, and lets I/O go
// on. The caller answers for the zeros that appear when the file grows again.
func (d *Disk) AcceptTruncation() error {
	if err := d.enter(); err != nil {
		return d.fail("measure", err)
	}
	defer d.leave()
	size, err := d.length()
	if err != nil {
		return d.fail("measure", err)
	}
	d.forgetBlocks()
	d.size.Store(size)
	d.truncated.Store(false)
	return nil
}

// checkLength fails if the file is, or has been, shorter than its size.
func (f *file) checkLength() error {
	if f.device {
		return nil // the kernel refuses I/O beyond its end
	}
	// The size is read first, since Grow may raise both at any moment.
	size := f.size.Load()
	length, err := cachedLength(f.fd)
	if err != nil {
		length, err = f.length()
	}
	if err != nil {
		return err
	}
	if length < size {
		f.truncated.Store(true)
	}
	if f.truncated.Load() {
		return errTruncated
	}
	return nil
}

// checkRead follows a read. It guards against the race in which the file is
// truncated, a write extends it, and a read finds zeros before anything has looked
// at the length. Such zeros run to the end of the read or to the start of a later
// write, which is that of a sector. So most data needs no system call.
func (f *file) checkRead(p []byte, off int64) error {
	if len(p) == 0 {
		return nil
	}
	suspect := p[len(p)-1] == 0
	for end := minSector - int(off%minSector); end < len(p) && !suspect; end += minSector {
		suspect = p[end-1] == 0
	}
	if !suspect {
		return nil
	}
	return f.checkLength()
}

var emptyPath [1]byte

// cachedLength neither waits nor allocates. On NFS and FUSE, fstat and lseek ask the server.
func cachedLength(fd int) (int64, error) {
	var st unix.Statx_t
	_, _, errno := unix.RawSyscall6(unix.SYS_STATX, uintptr(fd), uintptr(unsafe.Pointer(&emptyPath)),
		unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, unix.STATX_SIZE, uintptr(unsafe.Pointer(&st)), 0)
	if errno != 0 {
		return 0, errno
	}
	return int64(st.Size), nil
}
