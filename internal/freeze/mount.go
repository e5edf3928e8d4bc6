package freeze

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Mount is an open mount point.
type Mount struct {
	Path string

	dir  *os.File
	stat unix.Statx_t
}

// Open refuses any path but the root of a mount.
func Open(path string) (*Mount, error) {
	dir, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	m := &Mount{Path: path, dir: dir}
	if err := m.check(); err != nil {
		dir.Close()
		return nil, err
	}
	return m, nil
}

func (m *Mount) check() error {
	err := unix.Statx(int(m.dir.Fd()), "", unix.AT_EMPTY_PATH, unix.STATX_MNT_ID, &m.stat)
	switch {
	case err != nil:
		return fmt.Errorf("%s: %w", m.Path, err)
	case m.stat.Attributes_mask&unix.STATX_ATTR_MOUNT_ROOT == 0:
		return fmt.Errorf("cannot tell whether %s is a mount point; use Linux 5.8 or later", m.Path)
	case m.stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT == 0:
		return fmt.Errorf("%s is not a mount point; give the folder on which the file system is mounted", m.Path)
	}
	return nil
}

// Close lets the file system be unmounted.
func (m *Mount) Close() { m.dir.Close() }

// Disks returns the kernel's names, such as nbd0, of the whole disks on which the file system lies. It
// looks through partitions, the device mapper and md. A file system without a block device has none.
func (m *Mount) Disks() ([]string, error) {
	major, minor, err := m.blockDevice()
	if err != nil || major == 0 {
		return nil, err
	}
	return disksUnder(fmt.Sprintf("/sys/dev/block/%d:%d", major, minor))
}

// blockDevice asks the table of mounts if the file system has a number of its own, as btrfs has.
func (m *Mount) blockDevice() (major, minor uint32, err error) {
	if m.stat.Dev_major != 0 {
		return m.stat.Dev_major, m.stat.Dev_minor, nil
	}
	table, err := os.ReadFile("/proc/self/mountinfo")
	if err != nil {
		return 0, 0, err
	}
	source := mountSource(string(table), m.stat.Mnt_id)
	if !strings.HasPrefix(source, "/dev/") {
		return 0, 0, nil
	}
	var node unix.Stat_t
	if err := unix.Stat(source, &node); err != nil {
		return 0, 0, fmt.Errorf("%s: %w", source, err)
	}
	return unix.Major(node.Rdev), unix.Minor(node.Rdev), nil
}

// mountSource reads a table in the form of /proc/self/mountinfo.
func mountSource(table string, id uint64) string {
	for line := range strings.Lines(table) {
		mount, fileSystem, _ := strings.Cut(line, " - ")
		typeAndSource := strings.Fields(fileSystem)
		if strings.HasPrefix(mount, strconv.FormatUint(id, 10)+" ") && len(typeAndSource) > 1 {
			return typeAndSource[1]
		}
	}
	return ""
}

// disksUnder takes a block device's folder in sysfs.
func disksUnder(link string) ([]string, error) {
	dir, err := filepath.EvalSymlinks(link)
	if err != nil {
		return nil, err
	}
	if _, err := os.Stat(filepath.Join(dir, "partition")); err == nil {
		dir = filepath.Dir(dir)
	}
	lower, _ := os.ReadDir(filepath.Join(dir, "slaves"))
	if len(lower) == 0 {
		return []string{filepath.Base(dir)}, nil
	}
	var disks []string
	for _, entry := range lower {
		found, err := disksUnder(filepath.Join(dir, "slaves", entry.Name()))
		if err != nil {
			return nil, err
		}
		disks = append(disks, found...)
	}
	slices.Sort(disks)
	return slices.Compact(disks), nil
}
