package disk

import (
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// From linux/aio_abi.h.
const (
	aioRead     = 0
	aioWrite    = 1
	aioSignalFD = 1
)

// aioRequest is struct iocb.
type aioRequest struct {
	id          uint64
	_           uint64
	op          uint16
	_           int16
	fd          uint32
	buf, length uint64
	offset      int64
	_           uint64
	flags       uint32
	signalFD    uint32
}

// aioResult is struct io_event.
type aioResult struct {
	id     uint64
	_      uint64
	result int64
	_      int64
}

func (r aioResult) outcome() (int, error) {
	if r.result < 0 {
		return 0, unix.Errno(-r.result)
	}
	return int(r.result), nil
}

// aio is a context for Linux's asynchronous I/O, which hosts allow more often
// than io_uring. It signals results to Go's poller.
type aio struct {
	context  uintptr
	signalFD int
	signal   *os.File
	raw      syscall.RawConn

	pointers []*aioRequest // the submitter's
	results  []aioResult   // the reaper's
	collect  func(uintptr) bool
}

func newAIO(depth int) (a *aio, err error) {
	a = &aio{results: make([]aioResult, depth)}
	a.collect = a.getResults
	a.signalFD, err = unix.Eventfd(0, unix.EFD_NONBLOCK|unix.EFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	a.signal = os.NewFile(uintptr(a.signalFD), "aio")
	a.raw, err = a.signal.SyscallConn()
	if err != nil {
		a.signal.Close()
		return nil, err
	}
	_, _, errno := unix.Syscall(unix.SYS_IO_SETUP, uintptr(depth), uintptr(unsafe.Pointer(&a.context)), 0)
	if errno != 0 {
		a.signal.Close()
		return nil, errno
	}
	return a, nil
}

// request describes a transfer. The caller keeps p, which must not be on a stack,
// until the result has come.
func (a *aio) request(id uint64, op uint16, fd int, p []byte, off int64) aioRequest {
	return aioRequest{
		id: id, op: op, fd: uint32(fd), buf: uint64(uintptr(unsafe.Pointer(&p[0]))), length: uint64(len(p)), offset: off,
		flags: aioSignalFD, signalFD: uint32(a.signalFD),
	}
}

// submit returns how many requests the kernel has taken, or why it refuses the first.
func (a *aio) submit(requests []aioRequest) (int, error) {
	a.pointers = a.pointers[:0]
	for i := range requests {
		a.pointers = append(a.pointers, &requests[i])
	}
	n, _, errno := unix.Syscall(unix.SYS_IO_SUBMIT, a.context, uintptr(len(requests)), uintptr(unsafe.Pointer(&a.pointers[0])))
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}

// await returns some results, which are valid until the next call, or nil after interrupt.
func (a *aio) await() []aioResult {
	if err := a.raw.Read(a.collect); err != nil {
		return nil
	}
	return a.results
}

// getResults leaves the signal's count alone, since the poller hears of every rise.
func (a *aio) getResults(uintptr) bool {
	var noWait unix.Timespec
	room := a.results[:cap(a.results)]
	n, _, errno := unix.RawSyscall6(unix.SYS_IO_GETEVENTS, a.context, 0, uintptr(len(room)),
		uintptr(unsafe.Pointer(&room[0])), uintptr(unsafe.Pointer(&noWait)), 0)
	if errno != 0 { // only a signal can cause that
		n = 0
	}
	a.results = room[:n]
	return n > 0 || errno == unix.EINTR
}

func (a *aio) interrupt() { a.signal.Close() }

func (a *aio) destroy() { _, _, _ = unix.Syscall(unix.SYS_IO_DESTROY, a.context, 0, 0) }
