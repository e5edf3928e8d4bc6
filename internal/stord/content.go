package stord

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/rmr-nbd/rmr/pkg/rmr/disk"
	"github.com/rmr-nbd/rmr/pkg/rmr/node"
)

// foreignError says that a disk belongs to other software.
type foreignError struct{ signature string }

func (e foreignError) Error() string { return "other software's data (" + e.signature + ")" }

// Inspect describes the store at path. It takes no lock and never writes.
func Inspect(path string) (node.Info, error) {
	info, err := inspect(path)
	if err != nil {
		return info, errors.New(describe(path, info, err))
	}
	return info, nil
}

func inspect(path string) (node.Info, error) {
	d, err := disk.Open(path, disk.Options{ReadOnly: true})
	if err != nil {
		return node.Info{}, err
	}
	defer d.Close()
	return examine(d)
}

// examine returns the disk's store, node.ErrNoStore, a foreignError, or why it cannot tell.
func examine(d *disk.Disk) (node.Info, error) {
	info, err := node.Inspect(d)
	signature, unreadable := d.Signature()
	switch {
	case unreadable != nil && errors.Is(err, node.ErrNoStore):
		return info, unreadable
	case signature == "":
		return info, err
	}
	// mkfs can spare a store's second superblock, and a pool's data can look like
	// a signature. The first superblock decides: other software overwrites it.
	_, firstErr := node.Inspect(firstCopyOnly{d})
	firstIsGone := errors.Is(firstErr, node.ErrNoStore)
	onlySecondIsGood := firstErr != nil && err == nil
	if firstIsGone || onlySecondIsGood {
		return node.Info{}, foreignError{signature}
	}
	return info, err
}

// firstCopyOnly hides what lies between a store's first block and its data.
type firstCopyOnly struct{ *disk.Disk }

func (d firstCopyOnly) ReadAt(p []byte, off int64) error {
	const firstBlock, dataOffset = 4096, 1 << 20
	if firstBlock <= off && off < dataOffset {
		clear(p)
		return nil
	}
	return d.Disk.ReadAt(p, off)
}

// describe puts the outcome of examine into a clause.
func describe(path string, info node.Info, err error) string {
	switch {
	case err == nil && info.State == "label":
		return fmt.Sprintf("%s is set aside for pool %s", path, info.Pool)
	case err == nil:
		return fmt.Sprintf("%s holds a store of pool %s", path, info.Pool)
	case errors.Is(err, fs.ErrNotExist):
		return path + " does not exist"
	case errors.Is(err, fs.ErrPermission):
		return denied(self(), path).Error()
	case errors.Is(err, node.ErrNoStore):
		return path + " holds no store"
	case errors.As(err, new(foreignError)):
		return fmt.Sprintf("%s holds %v, not a store", path, err)
	}
	return fmt.Sprintf("%s cannot be used: %v", path, err)
}

// hasData reports whether any of the first limit bytes is not zero.
func hasData(d *disk.Disk, limit int64) (bool, error) {
	buf := make([]byte, 1<<20)
	for off := int64(0); off < limit; {
		n, hole, err := d.Extent(off, limit-off)
		if err != nil {
			return false, err
		}
		if !hole {
			n = min(n, int64(len(buf)))
			if err := d.ReadAt(buf[:n], off); err != nil {
				return false, err
			}
			if slices.Max(buf[:n]) != 0 {
				return true, nil
			}
		}
		off += n
	}
	return false, nil
}
