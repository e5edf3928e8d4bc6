package nbd

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const sysBlock = "/sys/block"

// KernelDevice is a /dev/nbdX that is set up, whether or not a process serves it.
type KernelDevice struct {
	Index int
	// ID is the identifier that it was attached with. Other programs may give none.
	ID        string
	Size      int64
	BlockSize int
	ReadOnly  bool
}

// Path returns the device's node, such as /dev/nbd0.
func (d KernelDevice) Path() string { return devicePath(d.Index) }

func devicePath(index int) string { return "/dev/nbd" + strconv.Itoa(index) }

// ParseDevicePath returns the index in a path such as /dev/nbd0.
func ParseDevicePath(path string) (int, error) {
	index, err := strconv.ParseUint(strings.TrimPrefix(path, "/dev/nbd"), 10, 20)
	if err != nil || devicePath(int(index)) != path {
		return 0, fmt.Errorf("%q is not an NBD device; give a path such as /dev/nbd0", path)
	}
	return int(index), nil
}

// FindDevices returns the devices whose identifier starts with prefix, by
// index. It needs no rights and no server, and does no I/O on the devices.
func FindDevices(prefix string) ([]KernelDevice, error) {
	indexes, err := deviceIndexes()
	if err != nil {
		return nil, err
	}
	var found []KernelDevice
	for _, index := range indexes {
		if !mayHavePrefix(index, prefix) {
			continue
		}
		d, ok, err := inspect(index)
		if err != nil {
			return nil, err
		}
		if ok && strings.HasPrefix(d.ID, prefix) {
			found = append(found, d)
		}
	}
	return found, nil
}

// mayHavePrefix takes one read, where inspect takes five. A host can have hundreds of devices.
func mayHavePrefix(index int, prefix string) bool {
	id, err := sysText(index, "backend")
	if err != nil && !notSetUp(err) {
		return true
	}
	return strings.HasPrefix(id, prefix)
}

// deviceIndexes lists the devices that exist, whether or not they are set up, in order.
func deviceIndexes() ([]int, error) {
	entries, err := os.ReadDir(sysBlock)
	if err != nil {
		return nil, fmt.Errorf("list block devices: %w; is sysfs mounted?", err)
	}
	var indexes []int
	for _, entry := range entries {
		if index, err := ParseDevicePath("/dev/" + entry.Name()); err == nil {
			indexes = append(indexes, index)
		}
	}
	slices.Sort(indexes)
	return indexes, nil
}

func sysPath(index int, name string) string {
	return fmt.Sprintf("%s/nbd%d/%s", sysBlock, index, name)
}

// inspect describes a device, and reports whether it is set up.
func inspect(index int) (d KernelDevice, ok bool, err error) {
	d, err = readDevice(index)
	switch {
	case notSetUp(err):
		return KernelDevice{}, false, nil
	case err != nil:
		return KernelDevice{}, false, fmt.Errorf("inspect %s: %w", devicePath(index), err)
	}
	return d, true, nil
}

// notSetUp reports whether an error from sysfs means that the device is free or gone.
func notSetUp(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENODEV) }

func readDevice(index int) (KernelDevice, error) {
	id, idErr := readID(index)
	if idErr != nil {
		return KernelDevice{}, idErr
	}
	sectors, sizeErr := sysNumber(index, "size")
	blockSize, blockSizeErr := sysNumber(index, "queue/logical_block_size")
	readOnly, readOnlyErr := sysNumber(index, "ro")
	if err := cmp.Or(sizeErr, blockSizeErr, readOnlyErr); err != nil {
		return KernelDevice{}, err
	}
	return KernelDevice{Index: index, ID: id, Size: 512 * sectors, BlockSize: int(blockSize), ReadOnly: readOnly != 0}, nil
}

// readID returns the identifier of a device that is set up, which may have none.
func readID(index int) (string, error) {
	// This file exists only while the device is set up.
	if _, err := sysText(index, "pid"); err != nil {
		return "", err
	}
	id, err := sysText(index, "backend")
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return id, err
}

func sysText(index int, name string) (string, error) {
	text, err := os.ReadFile(sysPath(index, name))
	return strings.TrimSuffix(string(text), "\n"), err
}

func sysNumber(index int, name string) (int64, error) {
	text, err := sysText(index, name)
	if err != nil {
		return 0, err
	}
	return strconv.ParseInt(text, 10, 64)
}

// Attached reports whether d's index still has d's identifier. If sysfs cannot
// be read it says yes, as giving up on a device is the greater harm.
//
// It reads nothing under queue/. On some kernels that would wait for a change of
// scheduler, which waits for requests, which wait for the supervisor's new sockets.
func (d KernelDevice) Attached() bool {
	id, err := readID(d.Index)
	switch {
	case notSetUp(err):
		return false
	case err != nil:
		return true
	}
	return id == d.ID
}

// requestTimeout returns the time-out that a device's requests get now, or 0 if it cannot tell.
func requestTimeout(index int) time.Duration {
	ms, _ := sysNumber(index, "queue/io_timeout")
	return time.Duration(ms) * time.Millisecond
}

// socketCount returns how many sockets a device of ours was set up with.
func socketCount(index int) (int, error) {
	queues, err := os.ReadDir(sysPath(index, "mq"))
	if err != nil {
		return 0, fmt.Errorf("count the queues of %s: %w", devicePath(index), err)
	}
	return len(queues), nil
}
