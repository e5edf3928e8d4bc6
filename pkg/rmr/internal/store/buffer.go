package store

import (
	"sync"
	"unsafe"
)

const (
	minBuffer = 8 * blockSize
	maxPooled = 2 << 20 // larger buffers are rare, and left to the collector
)

// buffer is aligned memory, fit for direct I/O.
type buffer struct{ b []byte }

var buffers = sync.Pool{New: func() any { return new(buffer) }}

// getBuffer returns a number of blocks with any content.
func getBuffer(blocks int64) *buffer {
	buf := buffers.Get().(*buffer)
	n := int(blocks * blockSize)
	if cap(buf.b) < n {
		raw := make([]byte, max(n, minBuffer)+blockSize)
		buf.b = raw[-uintptr(unsafe.Pointer(&raw[0]))%blockSize:]
	}
	buf.b = buf.b[:n]
	return buf
}

func (buf *buffer) block(i int64) []byte { return buf.b[i*blockSize:][:blockSize] }

func (buf *buffer) free() {
	if cap(buf.b) <= maxPooled {
		buffers.Put(buf)
	}
}
