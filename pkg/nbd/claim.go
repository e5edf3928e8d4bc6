package nbd

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"os"

	"golang.org/x/sys/unix"
)

// A process that serves a kernel device listens on an abstract socket named
// after the identifier. That keeps a second process from taking some of the
// device's sockets, needs no file, and ends with the process.

func claimAddr(id string) *net.UnixAddr {
	return &net.UnixAddr{Net: "unix", Name: fmt.Sprintf("@nbd-device/%x", sha256.Sum256([]byte(id)))}
}

// claim returns the function that gives the identifier up again.
func claim(id string) (release func(), err error) {
	l, err := net.ListenUnix("unix", claimAddr(id))
	if errors.Is(err, unix.EADDRINUSE) {
		if pid, ok := claimant(id); ok {
			return nil, fmt.Errorf("%w: process %d serves %q; stop it first", ErrBusy, pid, id)
		}
		l, err = net.ListenUnix("unix", claimAddr(id)) // its holder may have just ended
	}
	if errors.Is(err, unix.EADDRINUSE) {
		// Anyone can take the name, and must not keep a disk from resuming.
		// The driver still refuses sockets for a device that has its own.
		return func() {}, nil
	}
	if err != nil {
		return nil, fmt.Errorf("claim %q: %w", id, err)
	}
	go func() {
		for {
			conn, err := l.Accept()
			if err != nil {
				return
			}
			conn.Close()
		}
	}()
	return func() { l.Close() }, nil
}

// claimant returns the process, root's or this user's, that has claimed id.
func claimant(id string) (pid int, ok bool) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return 0, false
	}
	defer unix.Close(fd)
	if err := unix.Connect(fd, &unix.SockaddrUnix{Name: claimAddr(id).Name}); err != nil {
		return 0, false
	}
	cred, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return 0, false
	}
	return int(cred.Pid), cred.Uid == 0 || int(cred.Uid) == os.Geteuid()
}

// Served reports whether a process in this network namespace has the device attached through this package.
func (d KernelDevice) Served() bool {
	_, ok := claimant(d.ID)
	return ok
}
