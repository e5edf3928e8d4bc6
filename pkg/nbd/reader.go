package nbd

import (
	"errors"
	"io"
	"syscall"

	"golang.org/x/sys/unix"
)

// reader reads a socket under Go's poller, by a system call of its owner's choice.
type reader struct {
	raw  syscall.RawConn
	recv func(fd uintptr, p []byte) (int, error)

	// Kept here, to spare an allocation for each call.
	dst []byte
	n   int
	err error
	try func(fd uintptr) bool
}

func newReader(raw syscall.RawConn, recv func(fd uintptr, p []byte) (int, error)) *reader {
	r := &reader{raw: raw, recv: recv}
	r.try = func(fd uintptr) bool {
		r.n, r.err = r.recv(fd, r.dst)
		return !errors.Is(r.err, unix.EAGAIN)
	}
	return r
}

func (r *reader) Read(p []byte) (int, error) {
	r.dst = p
	err := r.raw.Read(r.try)
	r.dst = nil
	switch {
	case err != nil:
		return 0, err
	case r.err != nil:
		return 0, r.err
	case r.n == 0:
		return 0, io.EOF
	}
	return r.n, nil
}
