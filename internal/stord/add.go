package stord

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/rmr/disk"
	"github.com/rmr-nbd/rmr/pkg/rmr/node"
)

// deviceSample is how much of a device is read to tell whether it is blank.
const deviceSample = 4 << 20

// AddOptions say how far Add may go.
type AddOptions struct {
	// Force allows a disk that holds something else to be overwritten, once Confirm agrees.
	Force bool
	// AssumeZero skips the zeroing of a device, unless that holds a store or a known signature.
	AssumeZero bool
	Confirm    func(consequence string) error
	// ConfirmUnknown is asked about a device with data of no known kind. Nil agrees.
	ConfirmUnknown func(consequence string) error
	Warn           func(warning string)
	Progress       func(done, total int64)
}

// Added is the outcome of Add.
type Added struct {
	Path string
	// Adopted says that the disk held the pool's store or label, and was left as it was.
	Adopted bool
	// Attached says that a daemon runs, and has the disk now.
	Attached bool
}

// Add lists a block device or a file as the place of a pool's store. The slow
// part, zeroing, runs in this process, so that it outlives a restart of the daemon.
func (a Admin) Add(ctx context.Context, pool, path string, o AddOptions) (Added, error) {
	if err := rmr.CheckName(pool); err != nil {
		return Added{}, err
	}
	path, err := filepath.Abs(path)
	if err != nil {
		return Added{}, err
	}
	r := storeRequest{Pool: pool, Path: path}
	added := Added{Path: path, Adopted: true}
	admitted, err := admitEdit.run(ctx, a.dir, r)
	if err != nil {
		return added, err
	}
	if !admitted.Attached {
		added.Adopted, err = a.prepare(ctx, r, admitted.User, o)
		if err != nil {
			return added, err
		}
	}
	added.Attached, err = enlistEdit.run(ctx, a.dir, r)
	return added, err
}

// prepare leaves the pool's store or label on the disk, usable by the daemon.
func (a Admin) prepare(ctx context.Context, r storeRequest, daemon account, o AddOptions) (adopted bool, err error) {
	_, err = os.Lstat(r.Path)
	create := errors.Is(err, fs.ErrNotExist)
	if create && strings.HasPrefix(r.Path, "/dev/") && !strings.HasPrefix(r.Path, "/dev/shm/") {
		return false, fmt.Errorf("there is no device %s; see lsblk", r.Path)
	}
	d, err := openToChange(r.Path, create)
	if err != nil {
		return false, err
	}
	defer func() {
		if err != nil && create {
			_ = os.Remove(r.Path)
		}
		d.Close()
	}()
	info, found := examine(d)
	if found == nil && info.Pool == r.Pool {
		return true, a.handOver(ctx, r, daemon, d)
	}
	occupied, err := o.agree(d, r.Path, info, found)
	if err != nil {
		return false, err
	}
	if err := a.handOver(ctx, r, daemon, d); err != nil {
		return false, err
	}
	if occupied {
		// A store that is half zeroed must not pass for one.
		if err := node.Erase(d); err != nil {
			return false, err
		}
	}
	if occupied || d.IsDevice() && !o.AssumeZero {
		if err := d.ZeroAll(ctx, o.Progress); err != nil {
			return false, err
		}
	}
	return false, node.Label(d, r.Pool)
}

// agree returns no error if what the disk holds may be lost, and whether that is known to be something.
func (o AddOptions) agree(d *disk.Disk, path string, info node.Info, found error) (occupied bool, err error) {
	holds := describe(path, info, found)
	if errors.Is(found, node.ErrNoStore) {
		size, err := d.Size()
		if err != nil {
			return false, err
		}
		if d.IsDevice() {
			size = min(size, deviceSample)
		}
		used, err := hasData(d, size)
		if err != nil {
			return false, err
		}
		if !used {
			return false, nil
		}
		holds = path + " holds data of an unknown kind"
		if d.IsDevice() {
			return false, o.agreeToUnknown(holds)
		}
	}
	if !o.Force {
		return true, fmt.Errorf("%s; check the path, or give --force to destroy that", holds)
	}
	return true, o.Confirm(holds + "; this destroys all of it")
}

func (o AddOptions) agreeToUnknown(holds string) error {
	if o.AssumeZero && o.Warn != nil {
		o.Warn(holds + ", so with --assume-zero the pool's members may differ where nothing has been written, and checksums count each such block as bad")
	}
	if o.ConfirmUnknown == nil {
		return nil
	}
	return o.ConfirmUnknown(holds + ", which will be lost")
}

// handOver gives a file to the daemon's user, and checks that the daemon can open the disk.
// A device is left alone: udev would undo a change of its owner.
func (a Admin) handOver(ctx context.Context, r storeRequest, daemon account, d *disk.Disk) error {
	var before syscall.Stat_t
	give := !d.IsDevice() && os.Geteuid() == 0 && daemon.UID != 0
	if give {
		if err := errors.Join(syscall.Stat(r.Path, &before), os.Chown(r.Path, daemon.UID, daemon.GID)); err != nil {
			return err
		}
	}
	_, err := reachEdit.run(ctx, a.dir, r)
	if err != nil && give {
		err = errors.Join(err, os.Chown(r.Path, int(before.Uid), int(before.Gid)))
	}
	return err
}

func openToChange(path string, create bool) (*disk.Disk, error) {
	d, err := disk.Open(path, disk.Options{Create: create})
	if errors.Is(err, fs.ErrPermission) {
		return nil, denied(self(), path)
	}
	return d, err
}
