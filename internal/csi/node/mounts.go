package node

import (
	"context"
	"fmt"
	"os"
	"slices"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/rmr-nbd/rmr/internal/gateway/device"
)

// mountTable says what is mounted where. Unlike a look at the path, it also works once a device has failed.
type mountTable []*mountinfo.Info

func readMounts() (mountTable, error) {
	table, err := mountinfo.GetMounts(nil)
	if err != nil {
		return nil, fmt.Errorf("cannot list the mounts: %w", err)
	}
	return table, nil
}

// at returns the topmost mount at a path, or nil.
func (t mountTable) at(path string) *mountinfo.Info {
	for _, m := range slices.Backward(t) {
		if m.Mountpoint == path {
			return m
		}
	}
	return nil
}

func mountAt(path string) (*mountinfo.Info, error) {
	table, err := readMounts()
	return table.at(path), err
}

// isOn reports whether a mount, which may be nil, is that of a file system on the device.
func isOn(m *mountinfo.Info, d *device.Device) bool {
	var node unix.Stat_t
	if m == nil || d == nil {
		return false
	}
	err := unix.Stat(d.Path(), &node)
	return err == nil && node.Rdev == unix.Mkdev(uint32(m.Major), uint32(m.Minor))
}

// bind mounts a folder or a device's node at a second path, which takes no I/O. The mount is
// read-only before it appears: a later remount would not reach the host's copy of it.
func bind(source, target string, readOnly bool) error {
	tree, err := unix.OpenTree(unix.AT_FDCWD, source, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return &os.PathError{Op: "bind", Path: source, Err: err}
	}
	defer unix.Close(tree)
	if readOnly {
		if err := unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}); err != nil {
			return &os.PathError{Op: "bind read-only", Path: source, Err: err}
		}
	}
	if err := unix.MoveMount(tree, "", unix.AT_FDCWD, target, unix.MOVE_MOUNT_F_EMPTY_PATH); err != nil {
		return &os.PathError{Op: "bind to", Path: target, Err: err}
	}
	return nil
}

// These flags keep mount and umount from running helpers, and from looking at the path first.
var plainMountFlags = []string{"--internal-only", "--no-mtab", "--no-canonicalize"}

func (t *tools) mount(ctx context.Context, devicePath, path, fsType, options string) error {
	args := []string{"--types=" + fsType, "--options=" + options, "--source=" + devicePath, "--target=" + path}
	return t.run(ctx, "mount", slices.Concat(plainMountFlags, args)...)
}

// unmount does nothing if nothing is mounted at the path.
func (t *tools) unmount(ctx context.Context, path string) error {
	m, err := mountAt(path)
	if err != nil {
		return err
	}
	if m == nil {
		return nil
	}
	return t.run(ctx, "umount", slices.Concat(plainMountFlags, []string{"--", path})...)
}
