package nbd

import (
	"errors"
	"fmt"
	"net"
	"os"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/rmr-nbd/rmr/pkg/internal/nowait"
)

// socket is a socket pair between us and the driver. We keep the driver's end
// open too, to watch it and to set its options.
type socket struct {
	ours, theirs int
	conn         net.Conn // a duplicate of ours, under Go's poller
	reader       *reader  // of conn

	parked  atomic.Bool
	parking parking
	starved atomic.Bool  // the reader waits for bytes
	total   atomic.Int64 // bytes read
	peeked  atomic.Int64 // those of them that were left in the socket
}

func newSocket() (*socket, error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("make a socket pair: %w", err)
	}
	s := &socket{ours: fds[0], theirs: fds[1]}
	if err := s.open(); err != nil {
		s.close()
		return nil, fmt.Errorf("set up a socket pair: %w", err)
	}
	for _, fd := range fds {
		if err := unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, socketBuffer); err != nil {
			_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUF, socketBuffer) // only speed depends on it
		}
	}
	return s, nil
}

func (s *socket) open() error {
	if err := unix.SetsockoptInt(s.ours, unix.SOL_SOCKET, unix.SO_PEEK_OFF, 0); err != nil {
		return err
	}
	if err := unix.SetNonblock(s.ours, true); err != nil {
		return err
	}
	fd, err := unix.FcntlInt(uintptr(s.ours), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), "nbd")
	defer file.Close()
	s.conn, err = net.FileConn(file)
	if err != nil {
		return err
	}
	raw, err := s.conn.(syscall.Conn).SyscallConn()
	s.reader = newReader(raw, s.recv)
	return err
}

func (s *socket) close() {
	if s.conn != nil {
		s.conn.Close()
	}
	unix.Close(s.ours)
	unix.Close(s.theirs)
}

// accepted reports whether the driver took the socket. It reports success even
// for those that it drops, but sets a send time-out on those that it keeps.
func (s *socket) accepted() bool {
	tv, err := unix.GetsockoptTimeval(s.theirs, unix.SOL_SOCKET, unix.SO_SNDTIMEO)
	return err == nil && tv.Nano() != 0
}

// caughtUp reports whether the reader has dealt with all that was sent.
func (s *socket) caughtUp() bool {
	return s.starved.Load() && int64(queued(s.ours, unix.SIOCINQ)) == s.peeked.Load()
}

// queued returns the bytes in a socket's queue, or 0 if it cannot tell.
func queued(fd int, which uint) int {
	n, err := unix.IoctlGetUint32(fd, which)
	if err != nil {
		return 0
	}
	return int(n)
}

func (s *socket) recv(fd uintptr, p []byte) (n int, err error) {
	s.starved.Store(false)
	if s.parked.Load() {
		n, err = s.peek(int(fd), p)
	} else {
		n, err = nowait.Read(fd, p)
	}
	if err != nil {
		s.starved.Store(errors.Is(err, unix.EAGAIN))
		return 0, err
	}
	s.total.Add(int64(n))
	return n, nil
}
