package main

import (
	"errors"
	"fmt"
	"net"

	urfave "github.com/urfave/cli/v2"

	"github.com/rmr-nbd/rmr/internal/control"
	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/internal/gateway/device"
	"github.com/rmr-nbd/rmr/internal/nbdclient"
	"github.com/rmr-nbd/rmr/internal/rawdisk"
	"github.com/rmr-nbd/rmr/internal/size"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

// image is an open file, device or export that is read.
type image interface {
	rmr.CopySource
	Close()
}

func openImage(c *urfave.Context, name string) (image, error) {
	if nbdclient.IsURI(name) {
		return dialImage(c, name)
	}
	return rawdisk.OpenSource(name)
}

func copyIn(c *urfave.Context, name, pool string) error {
	source, err := openImage(c, name)
	if err != nil {
		return err
	}
	defer source.Close()
	return withGateway(c, pool, func(r gateway.Remote) error {
		var result rmr.CopyResult
		err := withUnusedDevice(c, r, func(unusedDevice string) (err error) {
			result, err = overwritePool(c, r, unusedDevice, name, source)
			return err
		})
		if err != nil {
			return err
		}
		say(c, "pool %s: %s is copied to it: %s", pool, name, describeCopy(result))
		return nil
	})
}

// withUnusedDevice keeps the pool's kernel device from being mounted while f runs, and then drops
// what the kernel has cached of it. f gets its path, which is empty if there is none on this host.
func withUnusedDevice(c *urfave.Context, r gateway.Remote, f func(path string) error) error {
	pool := r.Status.Pool
	if r.Status.Gateway.Device == "" || r.Socket.IsRelayed() {
		return f("")
	}
	d, err := device.Find(pool)
	if err != nil {
		return fmt.Errorf("pool %s: %w", pool, err)
	}
	if d == nil {
		return f("") // It has just been detached.
	}
	release, err := d.KeepUnused(c.Context)
	if err != nil {
		return fmt.Errorf("pool %s: %w; nothing was changed", pool, err)
	}
	err = f(d.Path())
	return errors.Join(err, release())
}

func openOverwrite(c *urfave.Context, r gateway.Remote, unusedDevice string) (net.Conn, error) {
	if r.Socket.IsRelayed() {
		return gateway.OverwriteUnattached.Open(c.Context, r.Socket, control.None{})
	}
	return gateway.Overwrite.Open(c.Context, r.Socket, gateway.OverwriteRequest{UnusedDevice: unusedDevice})
}

func overwritePool(c *urfave.Context, r gateway.Remote, unusedDevice, name string, source image) (rmr.CopyResult, error) {
	pool := r.Status.Pool
	sock, err := openOverwrite(c, r, unusedDevice)
	if err != nil {
		return rmr.CopyResult{}, explainOldGateway(r, "snapshots", err)
	}
	target, err := nbdclient.Connect(c.Context, sock, nbdclient.Options{Export: pool, Context: nbdclient.Allocation})
	if err != nil {
		return rmr.CopyResult{}, fmt.Errorf("pool %s: %w", pool, err)
	}
	defer target.Close()
	if source.Size() > target.Size() {
		needed := (source.Size() + largeBlock - 1) / largeBlock * largeBlock
		return rmr.CopyResult{}, fmt.Errorf("pool %s has %d bytes, and %s has %d; nothing was changed; first run: rmr-nbd grow %[1]s --size %[5]s%[6]s",
			pool, target.Size(), name, source.Size(), size.Exact(needed), reachFlags(c))
	}
	ask := func() error {
		return confirmOverwrite(c, target, source.Size(), fmt.Sprintf("this overwrites pool %s with %s", pool, name))
	}
	result, err := runCopy(c, ask, func(config rmr.CopyConfig) (rmr.CopyResult, error) {
		return rmr.Copy(c.Context, target, source, config)
	})
	if err != nil {
		return result, fmt.Errorf("copy %s: %w", name, err)
	}
	return result, nil
}
