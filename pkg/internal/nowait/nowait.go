// Package nowait makes system calls that never wait for a peer or a device,
// behind the back of Go's scheduler. Telling it would wake its monitor thread,
// which costs more than a small call does, and would hand the processor to
// another thread in the middle of a large one.
package nowait

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// Append adds p to a vector, unless it is empty.
func Append(iov []unix.Iovec, p []byte) []unix.Iovec {
	if len(p) == 0 {
		return iov
	}
	v := unix.Iovec{Base: &p[0]}
	v.SetLen(len(p))
	return append(iov, v)
}

// Read reads from a non-blocking socket.
func Read(fd uintptr, p []byte) (int, error) {
	n, err := call(unix.SYS_RECVFROM, fd, unsafe.Pointer(unsafe.SliceData(p)), uintptr(len(p)), 0)
	var iov [1]unix.Iovec
	raceReceived(Append(iov[:0], p), n)
	return n, err
}

// ReadVector reads from a non-blocking socket into a vector that is not empty.
func ReadVector(fd uintptr, iov []unix.Iovec) (int, error) {
	n, err := transfer(unix.SYS_RECVMSG, fd, iov, 0)
	raceReceived(iov, n)
	return n, err
}

// WriteVector writes a vector that is not empty to a non-blocking socket.
func WriteVector(fd uintptr, iov []unix.Iovec) (int, error) {
	raceSending(iov)
	return transfer(unix.SYS_SENDMSG, fd, iov, unix.MSG_NOSIGNAL)
}

// splitsOffsets says that a file offset takes two arguments, in a way that varies by architecture.
const splitsOffsets = unsafe.Sizeof(uintptr(0)) < 8

// ReadAt is pread for a file in memory.
func ReadAt(fd int, p []byte, off int64) (int, error) {
	if splitsOffsets {
		return unix.Pread(fd, p, off)
	}
	return call(unix.SYS_PREAD64, uintptr(fd), unsafe.Pointer(unsafe.SliceData(p)), uintptr(len(p)), uintptr(off))
}

// WriteAt is pwrite for a file in memory.
func WriteAt(fd int, p []byte, off int64) (int, error) {
	if splitsOffsets {
		return unix.Pwrite(fd, p, off)
	}
	return call(unix.SYS_PWRITE64, uintptr(fd), unsafe.Pointer(unsafe.SliceData(p)), uintptr(len(p)), uintptr(off))
}

// transfer is readv or writev, without the detour through the file layer.
func transfer(trap, fd uintptr, iov []unix.Iovec, flags uintptr) (int, error) {
	msg := unix.Msghdr{Iov: &iov[0]}
	msg.SetIovlen(len(iov))
	return call(trap, fd, unsafe.Pointer(&msg), flags, 0)
}

func call(trap, fd uintptr, p unsafe.Pointer, third, fourth uintptr) (int, error) {
	for {
		n, _, errno := unix.RawSyscall6(trap, fd, uintptr(p), third, fourth, 0, 0)
		switch errno {
		case 0:
			return int(n), nil
		case unix.EINTR:
			continue
		default:
			return 0, errno
		}
	}
}
