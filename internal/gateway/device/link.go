package device

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/rmr-nbd/rmr/pkg/nbd"
)

const linkDir = "/dev/rmr"

// LinkPath is the stable name of a pool's device.
func LinkPath(pool string) string { return filepath.Join(linkDir, pool) }

// link is a device's name in linkDir.
type link struct {
	name   string
	device nbd.KernelDevice
}

func (l link) path() string { return LinkPath(l.name) }

func (l link) target() string { return "../" + filepath.Base(l.device.Path()) }

func (l link) create() error {
	if err := l.replace(); err != nil {
		return fmt.Errorf("cannot link %s to %s: %w", l.path(), l.device.Path(), err)
	}
	return nil
}

// replace renames, so that the link of a resumed device is never missing.
func (l link) replace() error {
	if err := os.MkdirAll(linkDir, 0o755); err != nil {
		return err
	}
	early := filepath.Join(linkDir, "."+l.name)
	_ = os.Remove(early)
	if err := os.Symlink(l.target(), early); err != nil {
		return err
	}
	return os.Rename(early, l.path())
}

func (l link) remove() {
	if target, _ := os.Readlink(l.path()); target == l.target() {
		_ = os.Remove(l.path())
	}
}

func (l link) detach(ctx context.Context, force bool) error {
	if err := nbd.Detach(ctx, l.device, force); err != nil {
		return err
	}
	l.remove()
	return nil
}
