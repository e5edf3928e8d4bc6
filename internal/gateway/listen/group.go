package listen

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// Group is a group of users who may connect to a Unix socket. The zero value is nobody.
type Group struct {
	Name string // as it was given
	ID   int
}

// LookupGroup takes a group's name or number. The empty name gives the zero Group.
func LookupGroup(name string) (Group, error) {
	if name == "" {
		return Group{}, nil
	}
	number := name
	found, lookupErr := user.LookupGroup(name)
	if lookupErr == nil {
		number = found.Gid
	}
	id, err := strconv.ParseUint(number, 10, 31)
	if err != nil {
		return Group{}, fmt.Errorf("socket-group: this host has no group %.80q; give the name or number of one that `getent group` lists", name)
	}
	return Group{Name: name, ID: int(id)}, nil
}

// IsZero reports whether the group is nobody.
func (g Group) IsZero() bool { return g.Name == "" }

// Same reports whether both let the same users in.
func (g Group) Same(other Group) bool { return g.IsZero() == other.IsZero() && g.ID == other.ID }

// Check says why this process could not give a socket to the group.
func (g Group) Check() error {
	if g.IsZero() {
		return nil
	}
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if err := unix.Fchown(fd, -1, g.ID); err != nil {
		return fmt.Errorf("cannot give a socket to the group %q: %w; run as one of its members, or with CAP_CHOWN", g.Name, err)
	}
	return nil
}

// Admit lets the group, and nobody else but the owner, connect to the Unix socket at a.
func (g Group) Admit(a Addr) error {
	if a.Network != "unix" {
		return nil
	}
	if err := g.admit(a.Address); err != nil {
		return fmt.Errorf("cannot set who may connect to %s: %w", a, err)
	}
	return nil
}

// admit works on a descriptor, because whoever can write to the folder could put a link in the socket's place.
func (g Group) admit(path string) error {
	fd, err := unix.Open(path, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil {
		return err
	}
	if st.Mode&unix.S_IFMT != unix.S_IFSOCK || st.Nlink != 1 {
		return errors.New("something else has taken the socket's place; choose a folder that others cannot write to")
	}
	socket := "/proc/self/fd/" + strconv.Itoa(fd)
	if g.IsZero() {
		return os.Chmod(socket, 0o600)
	}
	if err := os.Chown(socket, -1, g.ID); err != nil {
		return err
	}
	return os.Chmod(socket, 0o660)
}

// Obstacle returns a folder above the Unix socket at a whose mode keeps the group out, or "".
func (g Group) Obstacle(a Addr) string {
	dir, err := filepath.EvalSymlinks(filepath.Dir(a.Address))
	if err != nil {
		return ""
	}
	for ; dir != "/"; dir = filepath.Dir(dir) {
		info, err := os.Stat(dir)
		if err == nil && !g.mayPass(info) {
			return dir
		}
	}
	return ""
}

func (g Group) mayPass(dir fs.FileInfo) bool {
	if int(dir.Sys().(*syscall.Stat_t).Gid) == g.ID {
		return dir.Mode()&0o010 != 0
	}
	return dir.Mode()&0o001 != 0
}
