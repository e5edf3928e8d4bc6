package store

import (
	"sync"
	"unsafe"
)

const (
	minBuffer = 8 * blockSize
	maxPooled = 2 << 20 // larger buffers are rare, and left to the collector
)

// Buffer is aligned memory, fit for direct I/O.
type Buffer struct{ B []byte }

var buffers = sync.Pool{New: func() any { return new(Buffer) }}

// GetBuffer returns a number of blocks with any content.
func GetBuffer(blocks int64) *Buffer {
	buf := buffers.Get().(*Buffer)
	n := int(blocks * blockSize)
	if cap(buf.B) < n {
		raw := make([]byte, max(n, minBuffer)+blockSize)
		buf.B = raw[-uintptr(unsafe.Pointer(&raw[0]))%blockSize:]
	}
	buf.B = buf.B[:n]
	return buf
}

func (buf *Buffer) block(i int64) []byte { return buf.B[i*blockSize:][:blockSize] }

// Free gives the buffer back.
func (buf *Buffer) Free() {
	if cap(buf.B) <= maxPooled {
		buffers.Put(buf)
	}
}
