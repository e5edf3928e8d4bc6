package disk

import "golang.org/x/sys/unix"

// fileSystem is a kind of file system, by the number that statfs gives it. A
// block device has 0.
type fileSystem uint32

const (
	bcachefs fileSystem = unix.BCACHEFS_SUPER_MAGIC
	btrfs    fileSystem = unix.BTRFS_SUPER_MAGIC
	ext4     fileSystem = unix.EXT4_SUPER_MAGIC // and ext2 and ext3
	f2fs     fileSystem = unix.F2FS_SUPER_MAGIC
	ramfs    fileSystem = unix.RAMFS_MAGIC
	tmpfs    fileSystem = unix.TMPFS_MAGIC
	xfs      fileSystem = unix.XFS_SUPER_MAGIC
	zfs      fileSystem = 0x2fc12fc1
)

// Flags of a file, from linux/fs.h.
const (
	flagExtents = 0x00080000
	flagNoCOW   = 0x00800000
)

func hasFlag(fd int, flag uint32) bool {
	flags, err := unix.IoctlGetUint32(fd, unix.FS_IOC_GETFLAGS)
	return err == nil && flags&flag != 0
}

func (fs fileSystem) inMemory() bool { return fs == tmpfs || fs == ramfs }

// copiesOnWrite reports whether overwriting a file needs new space.
func (fs fileSystem) copiesOnWrite(fd int) bool {
	switch fs {
	case zfs:
		return true
	case btrfs, bcachefs:
		return !hasFlag(fd, flagNoCOW)
	}
	return false
}

// zeroesInPlace reports whether a file is known to take FALLOC_FL_ZERO_RANGE.
// Trying it out would allocate.
func (fs fileSystem) zeroesInPlace(fd int) bool {
	switch fs {
	case xfs, btrfs, f2fs:
		return true
	case ext4:
		return hasFlag(fd, flagExtents)
	}
	return false
}

// directAlignment returns the units of direct I/O on a file: of offsets, and of memory.
func (fs fileSystem) directAlignment(fd int) (sector, memory int64) {
	if fs.inMemory() {
		return minSector, 1
	}
	var st unix.Statx_t
	err := unix.Statx(fd, "", unix.AT_EMPTY_PATH, unix.STATX_DIOALIGN, &st)
	if err != nil || st.Mask&unix.STATX_DIOALIGN == 0 {
		return 4096, 1 // suits every common disk, for kernels before 6.1 that do not tell
	}
	return max(minSector, int64(st.Dio_offset_align)), int64(st.Dio_mem_align)
}

// available returns the bytes that an ordinary user may still fill.
func available(st *unix.Statfs_t) int64 { return int64(st.Bavail) * int64(st.Frsize) } //nolint:unconvert // the types vary by architecture
