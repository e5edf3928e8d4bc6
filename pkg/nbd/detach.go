package nbd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// openPatience outlasts the brief opens of udev.
	openPatience = time.Second
	// forcePatience is how long a forced detach waits for its flush.
	forcePatience = 5 * time.Second
)

// Detach flushes and removes a kernel device, from any process. It refuses with
// [ErrBusy] while the device is mounted or open, and fails if the flush does or
// ctx ends first. With force it goes on regardless, and the device's users get
// I/O errors. A device that no process serves is removed without a flush.
func Detach(ctx context.Context, d KernelDevice, force bool) error {
	if err := detach(ctx, d, force); err != nil {
		return fmt.Errorf("detach %s: %w", d.Path(), err)
	}
	return nil
}

func detach(ctx context.Context, d KernelDevice, force bool) error {
	driver, err := openDriver()
	if err != nil {
		return err
	}
	defer driver.close()
	if !d.Attached() {
		return fmt.Errorf("it is not attached with the identifier %q", d.ID)
	}
	disconnected := make(chan struct{})
	if force {
		ctx, cancel := context.WithTimeout(ctx, forcePatience)
		defer cancel()
		_ = hold(ctx, d, 0, disconnected) // the flush is a courtesy
	} else {
		err = retryBusy(ctx, func() error {
			if err := checkOpeners(d); err != nil {
				return fmt.Errorf("%w, or force the detach", err)
			}
			return hold(ctx, d, unix.O_EXCL, disconnected)
		})
	}
	if err == nil && d.Attached() {
		err = driver.disconnect(d.Index)
	}
	close(disconnected)
	if err != nil {
		return err
	}

	for deadline := time.Now().Add(openPatience); d.Attached(); time.Sleep(pollInterval) {
		if time.Now().After(deadline) {
			// It goes with its last user. Its server may have missed the news, if
			// the sockets were dead or full, and have given it new ones.
			return driver.disconnect(d.Index)
		}
	}
	return nil
}

// hold opens the device, flushes it if it is served, and keeps it open until
// release is closed. With O_EXCL, nobody can mount it meanwhile. Both calls can
// block until the device is disconnected, so they have their own goroutine.
func hold(ctx context.Context, d KernelDevice, flag int, release <-chan struct{}) error {
	served := d.Served()
	result := make(chan error, 1)
	go func() {
		file, err := os.OpenFile(d.Path(), os.O_RDONLY|flag, 0)
		if errors.Is(err, unix.EBUSY) {
			err = fmt.Errorf("%w: it is mounted or held by another device; unmount it first, or force the detach", ErrBusy)
		}
		if err != nil {
			result <- err
			return
		}
		defer file.Close()
		if served {
			if syncErr := file.Sync(); syncErr != nil {
				err = fmt.Errorf("%w; force the detach to give up what is not flushed", syncErr)
			}
		}
		result <- err
		<-release
	}()
	// Without a server, an open that is neither refused nor done is stuck on the
	// partition table. Ticks are counted so that a pause of ours does not look like that.
	tick := time.NewTicker(10 * pollInterval)
	defer tick.Stop()
	for ticks := 0; served || ticks < 20; ticks++ {
		select {
		case err := <-result:
			return err
		case <-tick.C:
		case <-ctx.Done():
			return fmt.Errorf("the flush did not finish: %w; wait until the device answers, or force the detach", ctx.Err())
		}
	}
	return nil
}

func retryBusy(ctx context.Context, try func() error) error {
	for deadline := time.Now().Add(openPatience); ; time.Sleep(10 * pollInterval) {
		err := try()
		if !errors.Is(err, ErrBusy) {
			return err
		}
		if ctx.Err() != nil || time.Now().After(deadline) {
			return err
		}
	}
}

// checkOpeners looks for processes that have the device or a partition of it
// open. Unlike a mount, they do not keep an exclusive open from succeeding.
func checkOpeners(d KernelDevice) error {
	links, err := filepath.Glob("/proc/[0-9]*/fd/*")
	if err != nil {
		return err
	}
	for _, link := range links {
		target, _ := os.Readlink(link) // empty if it was closed meanwhile
		if target == d.Path() || strings.HasPrefix(target, d.Path()+"p") {
			proc := filepath.Dir(filepath.Dir(link))
			name, _ := os.ReadFile(proc + "/comm")
			return fmt.Errorf("%w: process %s (%q) has it open; stop that first",
				ErrBusy, filepath.Base(proc), strings.TrimSpace(string(name)))
		}
	}
	return nil
}
