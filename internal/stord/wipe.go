package stord

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/rmr-nbd/rmr/pkg/rmr/disk"
	"github.com/rmr-nbd/rmr/pkg/rmr/node"
)

// Wipe destroys the store at path, once confirm agrees, takes it off the list,
// and says what it did. It refuses a store in use, and other software's data.
func (a Admin) Wipe(ctx context.Context, path string, confirm func(consequence string) error) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	d, err := openToChange(path, false)
	if errors.Is(err, disk.ErrInUse) {
		if info, found := inspect(path); found == nil {
			return "", fmt.Errorf("%s is in use as a store of pool %s; use %s first", path, info.Pool, a.dir.command("store", "remove", info.Pool))
		}
	}
	if err != nil {
		return "", err
	}
	defer d.Close()
	info, found := examine(d)
	if errors.As(found, new(foreignError)) {
		return "", fmt.Errorf("%s, and was left alone; check the path", describe(path, info, found))
	}
	outcome := "holds no store"
	own := isOwnFile(a.dir.place(path)) && !d.IsDevice()
	if own || !errors.Is(found, node.ErrNoStore) {
		if err := confirm(describe(path, info, found) + "; this destroys it"); err != nil {
			return "", err
		}
		outcome, err = destroy(ctx, d, path, own)
		if err != nil {
			return "", err
		}
	}
	if a.dir.hasList() {
		if _, err := forgetEdit.run(ctx, a.dir, storeRequest{Pool: info.Pool, Path: path}); err != nil {
			return "", fmt.Errorf("%s %s, but may still be listed: %w", path, outcome, err)
		}
	}
	return path + " " + outcome, nil
}

func destroy(ctx context.Context, d *disk.Disk, path string, own bool) (outcome string, err error) {
	err = node.Erase(d)
	switch {
	case own: // Erasing is for the sake of the file's other names, and may lack the space.
		return "is deleted", errors.Join(os.Remove(path), folder(filepath.Dir(path)).sync())
	case err != nil:
		return "", err
	case d.IsDevice():
		return "is no longer a store; the pool's data can be read from it until it is overwritten", nil
	}
	return describeZeroed(path), d.ZeroAll(ctx, nil)
}

// describeZeroed says that a file stays. In the folder of another daemon than the one that was named, it would be in the way.
func describeZeroed(path string) string {
	const outcome = "is wiped, and stays as a file of zeros"
	parent := folder(filepath.Dir(path))
	if !parent.hasList() || !isOwnFile(filepath.Base(path)) {
		return outcome + "; delete it if you have no use for it"
	}
	return outcome + ", which blocks a new store there; " + parent.command("store", "wipe", path) + " deletes it"
}
