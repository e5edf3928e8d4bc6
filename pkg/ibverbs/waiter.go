//go:build cgo

package ibverbs

import (
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// waiter puts a descriptor of rdma-core under Go's poller.
type waiter struct {
	file *os.File
	raw  syscall.RawConn
}

// newWaiter makes fd non-blocking and watches a copy, since the library closes fd itself.
func newWaiter(fd int) (*waiter, error) {
	if err := unix.SetNonblock(fd, true); err != nil {
		return nil, failed("make an RDMA channel non-blocking", err)
	}
	dup, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, failed("copy an RDMA channel's descriptor", err)
	}
	w := &waiter{file: os.NewFile(uintptr(dup), "rdma")}
	w.raw, err = w.file.SyscallConn()
	if err != nil {
		w.close()
		return nil, err
	}
	return w, nil
}

// until calls try, now and whenever the descriptor turns readable, until it returns true.
func (w *waiter) until(try func(uintptr) bool) error {
	err := w.raw.Read(try)
	if os.IsTimeout(err) {
		return ErrInterrupted
	}
	return err
}

// interrupt ends every wait, now and later. It is harmless after close.
func (w *waiter) interrupt() { _ = w.file.SetReadDeadline(time.Unix(1, 0)) }

func (w *waiter) close() { _ = w.file.Close() }
