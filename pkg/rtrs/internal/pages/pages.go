// Package pages maps memory outside the Go heap. It must not know what the
// memory is for.
package pages

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Size is the size of a page.
var Size = os.Getpagesize()

// RoundUp returns n bytes as whole pages, in bytes.
func RoundUp(n int) int { return (n + Size - 1) / Size * Size }

// Address returns where p starts.
func Address(p []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(p))) }

// Map returns n bytes of zeros, page-aligned.
func Map(n int) ([]byte, error) {
	return unix.Mmap(-1, 0, n, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
}

// Unmap gives back what Map returned.
func Unmap(p []byte) {
	if err := unix.Munmap(p); err != nil {
		// It fails only at the kernel's limit on mappings. The pages can still go.
		_ = unix.Madvise(p, unix.MADV_DONTNEED)
	}
}
