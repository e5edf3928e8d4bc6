package disk

// A file's disk is one or more block devices. Their counters show whether a long
// flush moves data, and their limits say what a sector is. This file finds them.

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// blockDevice is a device's folder in sysfs.
type blockDevice string

// limit returns a number from the device's queue, and whether sysfs has it.
func (b blockDevice) limit(name string) (int64, bool) {
	// A partition has no queue of its own. Joining would clean the ".." away.
	for _, queue := range []string{"/queue/", "/../queue/"} {
		text, err := os.ReadFile(string(b) + queue + name)
		if err != nil {
			continue
		}
		n, err := strconv.ParseInt(string(bytes.TrimSpace(text)), 10, 64)
		return n, err == nil
	}
	return 0, false
}

// physicalSector returns the largest among the devices, or 0.
func physicalSector(devices []blockDevice) int {
	var largest int64
	for _, b := range devices {
		size, _ := b.limit("physical_block_size")
		largest = max(largest, size)
	}
	return int(largest)
}

// host is the folder that holds /sys, /proc and /run. Tests supply their own.
type host string

const thisHost host = ""

func deviceNumber(dev uint64) string { return fmt.Sprintf("%d:%d", unix.Major(dev), unix.Minor(dev)) }

// device returns the block device of that number, if there is one.
func (h host) device(number string) []blockDevice {
	folder := string(h) + "/sys/dev/block/" + number
	if _, err := os.Stat(folder); err != nil {
		return nil
	}
	return []blockDevice{blockDevice(folder)}
}

// devicesUnder returns the devices that hold an open file or folder, as far as
// they can be found. btrfs and ZFS give their files a number that names no device.
func (h host) devicesUnder(fd int, fs fileSystem, dev uint64) []blockDevice {
	switch fs {
	case btrfs:
		return h.btrfsDevices(fd)
	case zfs:
		return h.zfsDevices(dev)
	}
	return h.device(deviceNumber(dev))
}

func (h host) btrfsDevices(fd int) []blockDevice {
	// BTRFS_IOC_FS_INFO and struct btrfs_ioctl_fs_info_args, from linux/btrfs.h.
	const fsInfo = 0x8400941f
	var info struct {
		_  [16]byte
		id [16]byte
		_  [992]byte
	}
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), fsInfo, uintptr(unsafe.Pointer(&info)))
	if errno != 0 {
		return nil
	}
	id := info.id[:]
	folders, _ := filepath.Glob(fmt.Sprintf("%s/sys/fs/btrfs/%x-%x-%x-%x-%x/devices/*", h, id[:4], id[4:6], id[6:8], id[8:10], id[10:]))
	var devices []blockDevice
	for _, folder := range folders {
		devices = append(devices, blockDevice(folder))
	}
	return devices
}

// zfsDevices asks udev, which labels each device of a zpool with the zpool's name.
// ZFS itself tells only those who may open /dev/zfs.
func (h host) zfsDevices(dev uint64) []blockDevice {
	zpool, _, _ := strings.Cut(h.mountSource(dev), "/")
	records, _ := filepath.Glob(string(h) + "/run/udev/data/b*")
	var devices []blockDevice
	for _, record := range records {
		text, _ := os.ReadFile(record)
		lines := strings.Split(string(text), "\n")
		if slices.Contains(lines, "E:ID_FS_TYPE=zfs_member") && slices.Contains(lines, "E:ID_FS_LABEL="+zpool) {
			devices = append(devices, h.device(strings.TrimPrefix(filepath.Base(record), "b"))...)
		}
	}
	return devices
}

// mountSource returns what is mounted under a device number, or "".
func (h host) mountSource(dev uint64) string {
	text, _ := os.ReadFile(string(h) + "/proc/self/mountinfo")
	for line := range strings.Lines(string(text)) {
		before, after, _ := strings.Cut(line, " - ")
		mount, source := strings.Fields(before), strings.Fields(after)
		if len(mount) > 2 && len(source) > 1 && mount[2] == deviceNumber(dev) {
			return source[1]
		}
	}
	return ""
}
