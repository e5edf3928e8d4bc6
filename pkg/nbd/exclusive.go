package nbd

import (
	"context"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// KeepUnused keeps a kernel device from being mounted, so that its data can be changed
// behind the kernel's back. It flushes the device, and release drops what the kernel has
// cached of it. It fails with [ErrBusy] if the device is mounted or open.
func (d KernelDevice) KeepUnused(ctx context.Context) (release func() error, err error) {
	var file *os.File
	err = retryBusy(ctx, func() (err error) {
		if err := checkOpeners(d); err != nil {
			return err
		}
		// When a writer closes a device, udev reads it anew.
		file, err = os.OpenFile(d.Path(), os.O_RDWR|unix.O_EXCL, 0)
		if errors.Is(err, unix.EBUSY) {
			return fmt.Errorf("%w: it is mounted or held by another device; unmount it first", ErrBusy)
		}
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", d.Path(), err)
	}
	if err := file.Sync(); err != nil {
		file.Close()
		return nil, err
	}
	return func() error {
		defer file.Close()
		if err := unix.IoctlSetInt(int(file.Fd()), unix.BLKFLSBUF, 0); err != nil {
			return fmt.Errorf("drop the cache of %s: %w", d.Path(), err)
		}
		return nil
	}, nil
}
