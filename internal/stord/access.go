package stord

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"runtime"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/rmr-nbd/rmr/internal/control"
)

// account is a user as the kernel checks it.
type account struct {
	UID    int   `json:"uid"`
	GID    int   `json:"gid"`
	Groups []int `json:"groups"`
}

func self() account {
	groups, _ := os.Getgroups()
	return account{os.Geteuid(), os.Getegid(), groups}
}

func (a account) String() string {
	if u, err := user.LookupId(strconv.Itoa(a.UID)); err == nil {
		return u.Username
	}
	return strconv.Itoa(a.UID)
}

// user returns who the daemon runs as. For root's command without a daemon,
// that is the folder's owner, with the groups that it has and that it last ran with.
func (c *catalog) user() (account, error) {
	if c.node != nil || os.Geteuid() != 0 {
		return self(), nil
	}
	a, err := c.dir.owner()
	if last := c.dir.lastNotice().User; last.UID == a.UID {
		a.Groups = append(last.Groups, last.GID)
	}
	if u, err := user.LookupId(strconv.Itoa(a.UID)); err == nil {
		groups, _ := u.GroupIds()
		for _, group := range groups {
			if gid, err := strconv.Atoi(group); err == nil {
				a.Groups = append(a.Groups, gid)
			}
		}
	}
	return a, err
}

type deniedError struct {
	user account
	path string
}

func denied(user account, path string) error { return deniedError{user, path} }

func (deniedError) Unwrap() error { return fs.ErrPermission }

func (e deniedError) Error() string {
	return fmt.Sprintf("user %s may not read and write %s; let that user into the folders above it and run 'chown %[1]s %[2]s', "+
		`and for a device keep it so with a udev rule that sets OWNER="%[1]s"`, e.user, e.path)
}

// reach checks that the daemon can open a disk.
func (c *catalog) reach(_ context.Context, r storeRequest) (control.None, error) {
	a, err := c.user()
	if err != nil {
		return control.None{}, err
	}
	err = a.try(r.Path)
	switch {
	case errors.Is(err, fs.ErrPermission) && c.node == nil:
		err = fmt.Errorf("%w; if its systemd unit grants the right, start the daemon first", denied(a, r.Path))
	case errors.Is(err, fs.ErrPermission):
		err = fmt.Errorf("%w; under systemd the unit's DeviceAllow= must permit it too", denied(a, r.Path))
	case err != nil:
		err = fmt.Errorf("the daemon cannot open %s: %w; under systemd, add it to the unit's ReadWritePaths=", r.Path, err)
	}
	return control.None{}, err
}

// try opens a path as a. Only root can try for another.
func (a account) try(path string) error {
	result := make(chan error)
	go func() {
		if a.UID != os.Geteuid() {
			runtime.LockOSThread() // Never unlocked: the thread ends with its borrowed identity.
			if err := errors.Join(unix.Setgroups(a.Groups), unix.Setfsgid(a.GID), unix.Setfsuid(a.UID)); err != nil {
				result <- err
				return
			}
		}
		fd, err := unix.Open(path, unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
		if err == nil {
			err = unix.Close(fd)
		}
		result <- err
	}()
	return <-result
}
