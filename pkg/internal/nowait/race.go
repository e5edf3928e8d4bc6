//go:build race

package nowait

import (
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// These tell the race detector what package syscall would: which memory the
// kernel touches, and that a read follows the write that fed it.

var socketOrder int64

func raceSending(iov []unix.Iovec) {
	for _, v := range iov {
		runtime.RaceReadRange(unsafe.Pointer(v.Base), int(v.Len))
	}
	runtime.RaceReleaseMerge(unsafe.Pointer(&socketOrder))
}

func raceReceived(iov []unix.Iovec, n int) {
	Arrived()
	for _, v := range iov {
		if part := min(n, int(v.Len)); part > 0 {
			runtime.RaceWriteRange(unsafe.Pointer(v.Base), part)
			n -= part
		}
	}
}

// Arrived follows a read, by other means, of what [WriteVector] may have sent.
func Arrived() { runtime.RaceAcquire(unsafe.Pointer(&socketOrder)) }
