package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const suffix = ".ctl"

// ErrNotRunning means that nothing listens on a socket.
var ErrNotRunning = errors.New("the daemon is not running")

// Socket is one daemon's control socket. Its file is NAME.STAMP.ctl, so
// daemons of the same name do not collide.
type Socket struct {
	Name string `json:"name"`
	Path string `json:"path"`

	relay *relayClient // instead of a path; see [Relayed]
}

// Live reports whether a daemon listens on the socket, be it out of this user's reach.
func (s Socket) Live() bool {
	conn, err := dial(context.Background(), s.Path)
	if err == nil {
		conn.Close()
	}
	return !errors.Is(err, ErrNotRunning)
}

// Find returns the live sockets in [RunDir] whose names start with prefix, by
// name and then newest first. It removes those that dead daemons left behind.
func Find(prefix string) ([]Socket, error) {
	dir := RunDir()
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("looking for daemons: %w; run this as the daemon's user, or set RMR_RUN_DIR", err)
	}
	var live []Socket
	for _, e := range entries {
		stem, ok := strings.CutSuffix(e.Name(), suffix)
		s := Socket{Name: strings.TrimSuffix(stem, filepath.Ext(stem)), Path: filepath.Join(dir, e.Name())}
		if !ok || e.Type()&fs.ModeSocket == 0 || !strings.HasPrefix(s.Name, prefix) {
			continue
		}
		if s.Live() {
			live = append(live, s)
		} else {
			_ = os.Remove(s.Path) // No name is used twice, so it is dead for good.
		}
	}
	slices.SortFunc(live, func(a, b Socket) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(b.Path, a.Path)) })
	return live, nil
}

// Lookup returns the newest live socket of that name, or [ErrNotRunning].
func Lookup(name string) (Socket, error) {
	all, err := Find(name)
	if err != nil {
		return Socket{}, err
	}
	if len(all) == 0 || all[0].Name != name {
		return Socket{}, ErrNotRunning
	}
	return all[0], nil
}

// listen gives the socket its name only once it is private and listening, so
// that Find never takes it for a dead one.
func listen(dir, name string) (*net.UnixListener, Socket, error) {
	stamp := fmt.Sprintf("%016x-%x", time.Now().UnixNano(), os.Getpid())
	s := Socket{Name: name, Path: filepath.Join(dir, name+"."+stamp+suffix)}
	short, release, err := shortPath(dir)
	if err != nil {
		return nil, s, err
	}
	defer release()
	early := short + "/." + stamp
	l, err := net.ListenUnix("unix", &net.UnixAddr{Name: early})
	if err != nil {
		return nil, s, err
	}
	if err := os.Chmod(early, 0o600); err != nil {
		l.Close()
		return nil, s, err
	}
	if err := os.Rename(early, s.Path); err != nil {
		l.Close()
		return nil, s, err
	}
	l.SetUnlinkOnClose(false)
	return l, s, nil
}

func dial(ctx context.Context, path string) (net.Conn, error) {
	conn, err := dialLongPath(ctx, path)
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ECONNREFUSED):
		return nil, ErrNotRunning
	case errors.Is(err, fs.ErrPermission):
		return nil, fmt.Errorf("control socket %s: %w; run this as the daemon's user or as root", path, fs.ErrPermission)
	case err != nil:
		return nil, fmt.Errorf("control socket %s: %w", path, err)
	}
	return conn, nil
}

func dialLongPath(ctx context.Context, path string) (net.Conn, error) {
	short, release, err := shortPath(path)
	if err != nil {
		return nil, err
	}
	defer release()
	return new(net.Dialer).DialContext(ctx, "unix", short)
}

// shortPath gets round the 107 bytes that a socket's address can hold.
func shortPath(path string) (short string, release func(), err error) {
	fd, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return "", nil, err
	}
	return fmt.Sprintf("/proc/self/fd/%d", fd), func() { _ = unix.Close(fd) }, nil
}

// trusted reports whether the peer is this user or root.
func trusted(conn *net.UnixConn) bool {
	raw, err := conn.SyscallConn()
	if err != nil {
		return false
	}
	ok := false
	err = raw.Control(func(fd uintptr) {
		peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
		ok = err == nil && (peer.Uid == 0 || int(peer.Uid) == os.Geteuid())
	})
	return ok && err == nil
}
