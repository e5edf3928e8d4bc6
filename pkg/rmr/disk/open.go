package disk

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// ErrInUse means that a disk is open elsewhere, or that a device is mounted or
// part of another device.
var ErrInUse = errors.New("in use")

// Options say how to open a disk.
type Options struct {
	Mode Mode
	// Create makes an empty file, private to its owner, if the path names nothing.
	Create bool
	// ReadOnly takes no lock, so it can look at a disk that is in use.
	ReadOnly bool
}

// Open opens a file or block device, for this Disk alone unless it is read-only.
// Its error is [ErrInUse] if another has it, and [fs.ErrNotExist] if there is none.
func Open(path string, o Options) (*Disk, error) {
	d := newDisk(path, o.ReadOnly)
	switch {
	case !o.Mode.valid():
		return nil, d.fail("open", fmt.Errorf("unknown I/O mode %d", int(o.Mode)))
	case o.Create && o.ReadOnly:
		return nil, d.fail("open", errors.New("a disk cannot be created read-only"))
	}
	var err error
	d.absPath, err = absolute(path)
	if err != nil {
		return nil, d.fail("open", err)
	}
	if err := d.open(o.Create); err != nil {
		return nil, d.fail("open", err)
	}
	d.direct = o.Mode == Direct || o.Mode == Auto && d.device
	if err := d.setUp(o.Create); err != nil {
		_ = d.release()
		return nil, d.fail("open", err)
	}
	if d.direct && (d.device || d.fs == ext4 || d.fs == xfs) {
		d.queue = &queue{data: &d.data}
	}
	return d, nil
}

// absolute does not clean the path, which would change its meaning where ".." follows a link.
func absolute(path string) (string, error) {
	if filepath.IsAbs(path) {
		return path, nil
	}
	dir, err := unix.Getwd()
	return dir + "/" + path, err
}

func (f *file) open(create bool) error {
	flags := unix.O_RDWR
	if f.readOnly {
		flags = unix.O_RDONLY
	}
	// Look first: opening a pipe or a tape is not harmless.
	var st unix.Stat_t
	err := unix.Stat(f.path, &st)
	f.device = err == nil && st.Mode&unix.S_IFMT == unix.S_IFBLK
	switch {
	case create && errors.Is(err, unix.ENOENT):
		flags |= unix.O_CREAT
	case err != nil:
		return err
	case f.device && !f.readOnly:
		flags |= unix.O_EXCL
	case !f.device && st.Mode&unix.S_IFMT != unix.S_IFREG:
		return errors.New("it is neither a regular file nor a block device")
	}
	f.fd, err = openPath(f.path, flags)
	if errors.Is(err, unix.EBUSY) {
		return fmt.Errorf("%w: the device is mounted, part of another device, or held by a program; see lsblk and fuser", ErrInUse)
	}
	return err
}

func openPath(path string, flags int) (fd int, err error) {
	err = uninterrupted(func() error {
		fd, err = unix.Open(path, flags|unix.O_CLOEXEC, 0o600)
		return err
	})
	return fd, err
}

func (d *Disk) setUp(create bool) error {
	var st unix.Stat_t
	if err := unix.Fstat(d.fd, &st); err != nil {
		return err
	}
	d.id = idOf(&st)
	setUp := d.setUpFile
	if d.device {
		setUp = d.setUpDevice
	}
	if err := setUp(&st); err != nil {
		return err
	}
	if d.direct {
		d.memAlign = max(d.memAlign, d.sector)
		if _, err := unix.FcntlInt(uintptr(d.fd), unix.F_SETFL, unix.O_DIRECT); err != nil {
			return fmt.Errorf("its file system has no direct I/O (%w); use buffered I/O", err)
		}
	}
	if _, err := d.measure(); err != nil {
		return err
	}
	if create && !d.device {
		// An earlier attempt may have made the file and got no further.
		if err := syncFolder(d.path); err != nil {
			return fmt.Errorf("sync its folder: %w", err)
		}
	}
	if d.readOnly {
		return nil
	}
	// With one in hand, a durable write never fails for want of a descriptor.
	fd, err := d.reopen()
	if err == nil {
		d.durable.descriptors.add(fd)
	}
	return err
}

func (d *Disk) setUpFile(st *unix.Stat_t) error {
	if !d.readOnly {
		err := unix.Flock(d.fd, unix.LOCK_EX|unix.LOCK_NB)
		if errors.Is(err, unix.EWOULDBLOCK) {
			return fmt.Errorf("%w: the file is locked; stop the program that has it open, which fuser names", ErrInUse)
		}
		if err != nil {
			return fmt.Errorf("lock: %w", err)
		}
	}
	var sfs unix.Statfs_t
	if err := unix.Fstatfs(d.fd, &sfs); err != nil {
		return err
	}
	d.fs = fileSystem(sfs.Type)
	for d.block > max(minSector, sfs.Bsize) {
		d.block /= 2
	}
	if d.direct {
		d.sector, d.memAlign = d.fs.directAlignment(d.fd)
	}
	devices := thisHost.devicesUnder(d.fd, d.fs, st.Dev)
	d.physical = physicalSector(devices)
	d.progress.watch(devices)
	if d.fs == zfs {
		d.holes.seeks = &seekRation{now: time.Now}
	}
	if d.readOnly {
		return nil
	}
	d.zeroing.probeFile(st.Size)
	if d.fs.copiesOnWrite(d.fd) {
		d.data.cow = newCopyOnWrite(d.fs, d.path)
	}
	if !d.direct && (d.fs == ext4 || d.fs == xfs) {
		d.cached = newCacheWriter(&d.data, &d.space)
	}
	return nil
}

func (d *Disk) setUpDevice(st *unix.Stat_t) error {
	sector, err := unix.IoctlGetUint32(d.fd, unix.BLKSSZGET)
	if err != nil {
		return fmt.Errorf("ask for the sector size: %w", err)
	}
	d.sector = int64(sector)
	if ro, err := unix.IoctlGetUint32(d.fd, unix.BLKROGET); err == nil && ro != 0 && !d.readOnly {
		return fmt.Errorf("the device is write-protected (%w); see blockdev --setrw", unix.EROFS)
	}
	if physical, err := unix.IoctlGetUint32(d.fd, unix.BLKPBSZGET); err == nil {
		d.physical = int(physical)
	}
	devices := thisHost.device(deviceNumber(st.Rdev))
	d.progress.watch(devices)
	d.zeroing.probeDevice(devices)
	return nil
}

func syncFolder(path string) error {
	path, err := filepath.EvalSymlinks(path)
	if err != nil {
		return err
	}
	folder, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer folder.Close()
	return folder.Sync()
}

// reopen returns a descriptor for durable writes. It is not a duplicate, which
// would share its record of write-back errors with the original.
func (f *file) reopen() (int, error) {
	flags := unix.O_RDWR | unix.O_DSYNC
	if f.direct {
		flags |= unix.O_DIRECT
	}
	fd, err := openPath(fmt.Sprintf("/proc/self/fd/%d", f.fd), flags)
	if errors.Is(err, fs.ErrNotExist) {
		fd, err = openPath(f.path, flags)
	}
	if err != nil {
		return 0, err
	}
	var st unix.Stat_t
	err = unix.Fstat(fd, &st)
	if err == nil && idOf(&st) != f.id {
		err = errors.New("the path has come to name another file")
	}
	if err != nil {
		_ = unix.Close(fd)
		return 0, err
	}
	return fd, nil
}
