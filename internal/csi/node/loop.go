package node

// A device can be written through a read-only mount of its node. So a writable
// raw block volume that is published read-only gets a read-only loop device.

import (
	"context"
	"strings"
)

// findLoop returns the read-only loop device over a device, or "". The kubelet's own is writable.
func (t *tools) findLoop(ctx context.Context, devicePath string) (string, error) {
	table, err := t.output(ctx, "losetup", "--list", "--raw", "--noheadings", "--output=NAME,RO", "--associated", devicePath)
	if err != nil {
		return "", err
	}
	for line := range strings.Lines(table) {
		loop, isReadOnly := strings.CutSuffix(strings.TrimSpace(line), " 1")
		if isReadOnly {
			return loop, nil
		}
	}
	return "", nil
}

// attachLoop returns the read-only loop device, which it makes if there is none.
func (t *tools) attachLoop(ctx context.Context, devicePath string) (string, error) {
	loop, err := t.findLoop(ctx, devicePath)
	if err != nil {
		return "", err
	}
	if loop != "" {
		return loop, nil
	}
	loop, err = t.output(ctx, "losetup", "--find", "--show", "--read-only", "--direct-io=on", devicePath)
	return strings.TrimSpace(loop), err
}

func (t *tools) growLoop(ctx context.Context, devicePath string) error {
	return t.changeLoop(ctx, devicePath, "--set-capacity")
}

func (t *tools) detachLoop(ctx context.Context, devicePath string) error {
	return t.changeLoop(ctx, devicePath, "--detach")
}

func (t *tools) changeLoop(ctx context.Context, devicePath, action string) error {
	loop, err := t.findLoop(ctx, devicePath)
	if err != nil {
		return err
	}
	if loop == "" {
		return nil
	}
	return t.run(ctx, "losetup", action, loop)
}
