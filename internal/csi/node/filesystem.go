package node

import (
	"context"
	"errors"
	"os/exec"
	"strings"

	"github.com/rmr-nbd/rmr/internal/csi"
)

// signature is what blkid has recognised on a device. It is zero if that is nothing, which proves nothing.
type signature struct {
	kind string // a file system, or such as "gpt" or "crypto_LUKS"
	uuid string
}

func (t *tools) probe(ctx context.Context, devicePath string) (signature, error) {
	const nothingFound = 2
	text, err := t.output(ctx, "blkid", "--probe", "--output=export", devicePath)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() == nothingFound {
		return signature{}, nil
	}
	return parseSignature(text), err
}

func parseSignature(text string) (s signature) {
	for line := range strings.Lines(text) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		switch {
		case key == "TYPE", key == "PTTYPE" && s.kind == "":
			s.kind = value
		case key == "UUID":
			s.uuid = value
		}
	}
	return s
}

// mkfs makes a file system. It discards nothing, so that a volume keeps the space that is reserved for it.
// If the device is known to hold only zeros, ext4 is spared from writing them in the background.
func (t *tools) mkfs(ctx context.Context, devicePath string, s signature, isBlank bool) error {
	if s.kind == csi.XFS {
		return t.run(ctx, "mkfs.xfs", "-q", "-f", "-K", "-m", "uuid="+s.uuid, devicePath)
	}
	extended := "nodiscard"
	if isBlank {
		extended += ",assume_storage_prezeroed=1"
	}
	return t.run(ctx, "mkfs.ext4", "-q", "-F", "-b", "4096", "-m", "0", "-U", s.uuid, "-E", extended, devicePath)
}

// growFileSystem has a mounted file system fill its device. It does nothing to one that does.
func (t *tools) growFileSystem(ctx context.Context, devicePath, path, fsType string) error {
	if fsType == csi.XFS {
		return t.run(ctx, "xfs_growfs", "-d", path)
	}
	return t.run(ctx, "resize2fs", devicePath)
}
