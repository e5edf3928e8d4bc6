// Package device says which /dev/nbdX belongs to which pool or snapshot, and keeps
// the links in /dev/rmr. It knows nothing of serving one.
package device

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/rmr-nbd/rmr/pkg/nbd"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

// Auto asks for the pool's own device, or else the first that is free.
const Auto = "auto"

const prefix = "rmr:"

// Device is a kernel device that a gateway has attached. That gateway may be gone.
type Device struct {
	nbd.KernelDevice
	Pool   string
	PoolID rmr.ID
}

// Identifier is what /sys/block/nbdX/backend holds for a pool's device.
// Later versions and udev rules read it, so its form is fixed.
func Identifier(pool string, id rmr.ID) string { return prefix + pool + ":" + id.String() }

func identify(k nbd.KernelDevice) (Device, bool) {
	rest, ours := strings.CutPrefix(k.ID, prefix)
	if !ours {
		return Device{}, false
	}
	pool, id, _ := strings.Cut(rest, ":")
	if err := rmr.CheckName(pool); err != nil {
		return Device{}, false
	}
	d := Device{KernelDevice: k, Pool: pool}
	err := d.PoolID.UnmarshalText([]byte(id))
	return d, err == nil
}

// Find returns the pool's device, or nil.
func Find(pool string) (*Device, error) {
	all, err := nbd.FindDevices(prefix + pool + ":")
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil // Without sysfs nothing can have been attached.
	}
	for _, k := range all {
		if d, ok := identify(k); ok {
			return &d, nil
		}
	}
	return nil, err
}

// CheckDriver says why this process could attach no device.
func CheckDriver() error {
	if _, err := os.Stat("/sys/module/nbd"); err != nil {
		return nbd.ErrNoDriver
	}
	if !Capable(unix.CAP_SYS_ADMIN) {
		return errors.New("attaching a device needs CAP_SYS_ADMIN; run as root")
	}
	return nil
}

// Capable reports whether the process has a capability, such as [unix.CAP_IPC_LOCK].
func Capable(capability int) bool {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	return err == nil && sets[capability/32].Effective&(1<<(capability%32)) != 0
}

// CheckFree refuses a path that is attached to anything but the pool.
func CheckFree(path, pool string) error {
	if path == Auto {
		return nil
	}
	all, err := nbd.FindDevices("")
	for _, k := range all {
		if k.Path() != path {
			continue
		}
		if s, ok := identifySnapshot(k); ok {
			return fmt.Errorf("%w: %s is %s; choose another device, or run `%s`", nbd.ErrBusy, path, s.LinkPath(), s.DetachCommand())
		}
		d, ours := identify(k)
		if !ours {
			return fmt.Errorf("%w: another program has attached %s; choose another device, or use --device auto", nbd.ErrBusy, path)
		}
		if d.Pool != pool {
			return fmt.Errorf("%w: %s belongs to pool %s; choose another device, or run `rmr-nbd detach %[3]s`", nbd.ErrBusy, path, d.Pool)
		}
	}
	return err
}

// IsOurs reports whether a gateway has attached the device at path, for a pool or a snapshot.
func IsOurs(path string) bool {
	all, _ := nbd.FindDevices("")
	return slices.ContainsFunc(all, func(k nbd.KernelDevice) bool {
		return k.Path() == path && (strings.HasPrefix(k.ID, prefix) || strings.HasPrefix(k.ID, snapshotPrefix))
	})
}

func (d Device) link() link { return link{d.Pool, d.KernelDevice} }

// Link points [LinkPath] at the device.
func (d Device) Link() error { return d.link().create() }

// Unlink removes the link, unless it names another device by now.
func (d Device) Unlink() { d.link().remove() }

// Detach is [nbd.Detach], and removes the link as well.
func (d Device) Detach(ctx context.Context, force bool) error {
	if err := d.link().detach(ctx, force); err != nil {
		return err
	}
	forgetAttachment(d.Pool)
	return nil
}
