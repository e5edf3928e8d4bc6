package nbd

import (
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
	text := func(name string) string {
		b, readErr := os.ReadFile(sysPath(index, name))
		if err == nil {
			err = readErr
		}
		return strings.TrimSuffix(string(b), "\n")
	}
	number := func(name string) int64 {
		n, parseErr := strconv.ParseInt(text(name), 10, 64)
		if err == nil {
			err = parseErr
		}
		return n
	}
	text("pid") // exists only while the device is set up
	d = KernelDevice{
		Index: index, Size: 512 * number("size"),
		BlockSize: int(number("queue/logical_block_size")), ReadOnly: number("ro") != 0,
	}
	if err == nil {
		if d.ID = text("backend"); errors.Is(err, fs.ErrNotExist) {
			err = nil
		}
	}
	switch {
	case err == nil:
		return d, true, nil
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, unix.ENODEV):
		return KernelDevice{}, false, nil
	}
	return KernelDevice{}, false, fmt.Errorf("inspect %s: %w", devicePath(index), err)
}

// current reports whether d's index still has d's identifier. If sysfs cannot
// be read it says yes, as giving up on a device is the greater harm.
func (d KernelDevice) current() bool {
	now, ok, err := inspect(d.Index)
	return err != nil || ok && now.ID == d.ID
}

// requestTimeout returns the time-out that a device's requests get now, or 0 if it cannot tell.
func requestTimeout(index int) time.Duration {
	text, _ := os.ReadFile(sysPath(index, "queue/io_timeout"))
	ms, _ := strconv.Atoi(strings.TrimSpace(string(text)))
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
