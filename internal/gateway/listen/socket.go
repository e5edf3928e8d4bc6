package listen

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"
)

// ErrInUse means that another process listens on an address.
var ErrInUse = errors.New("another process listens there; stop it, or choose another address with --listen")

// Check says why Listen would fail now. It removes a dead process's socket.
func (a Addr) Check() error {
	if a.Network == "unix" {
		return a.wrap(vacate(a.Address, false))
	}
	l, err := a.Listen(false)
	if err != nil {
		return err
	}
	l.Close()
	return nil
}

// Listen opens the socket. A Unix socket is private to this user, and with
// displace it takes the place of one that is still alive.
func (a Addr) Listen(displace bool) (net.Listener, error) {
	if a.Network == "tcp" {
		l, err := net.Listen("tcp", a.Address)
		return l, a.wrap(err)
	}
	if err := vacate(a.Address, displace); err != nil {
		return nil, a.wrap(err)
	}
	l, err := listenUnix(a.Address)
	return l, a.wrap(err)
}

func (a Addr) wrap(err error) error {
	if err == nil {
		return nil
	}
	if errors.Is(err, syscall.EADDRINUSE) {
		err = ErrInUse
	}
	return fmt.Errorf("cannot listen on %s: %w", a, err)
}

// vacate makes room for a socket, and never removes anything but a socket.
func vacate(path string, displace bool) error {
	dir := filepath.Dir(path)
	if err := unix.Access(dir, unix.W_OK|unix.X_OK); err != nil {
		return fmt.Errorf("folder %s: %w; choose a folder that you can write to", dir, err)
	}
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case info.Mode()&fs.ModeSocket == 0:
		return errors.New("it exists and is not a socket; choose another path")
	}
	if !displace {
		conn, err := net.Dial("unix", path)
		if err == nil {
			conn.Close()
		}
		if !errors.Is(err, syscall.ECONNREFUSED) && !errors.Is(err, fs.ErrNotExist) {
			return ErrInUse
		}
	}
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// unixListener removes its file only if a successor has not replaced it.
type unixListener struct {
	*net.UnixListener
	file     FileID
	unlinked atomic.Bool
}

// FileID tells a socket's file from a later one at the same path.
type FileID struct {
	Device uint64 `json:"device"`
	Inode  uint64 `json:"inode"`
}

func fileID(path string) (FileID, error) {
	var st unix.Stat_t
	err := unix.Lstat(path, &st)
	return FileID{Device: st.Dev, Inode: st.Ino}, err
}

func listenUnix(path string) (net.Listener, error) {
	// The file takes its mode from the socket, so it is never open to others.
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) (err error) {
		controlErr := raw.Control(func(fd uintptr) { err = unix.Fchmod(int(fd), 0o600) })
		return errors.Join(controlErr, err)
	}}
	opened, err := config.Listen(context.Background(), "unix", path)
	if err != nil {
		return nil, err
	}
	ours, err := fileID(path)
	if err != nil {
		opened.Close()
		return nil, err
	}
	l := opened.(*net.UnixListener)
	l.SetUnlinkOnClose(false)
	return &unixListener{UnixListener: l, file: ours}, nil
}

func (l *unixListener) hasFile() bool {
	now, err := fileID(l.Addr().String())
	return err == nil && now == l.file
}

func (l *unixListener) Close() error {
	already := l.unlinked.Swap(true)
	if !already && l.hasFile() {
		_ = os.Remove(l.Addr().String())
	}
	return l.UnixListener.Close()
}
