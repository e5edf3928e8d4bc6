package rdma

import (
	"errors"
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/rmr-nbd/rmr/pkg/ibverbs"
)

// mapRDMA maps memory that can be unmapped a page at a time.
func mapRDMA(size int) ([]byte, error) {
	p, err := unix.MmapPtr(-1, 0, nil, uintptr(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return nil, fmt.Errorf("map %d bytes for RDMA: %w; lower the queue depth, or add memory", size, err)
	}
	mem := unsafe.Slice((*byte)(p), size)
	// Before Linux 5.12 a fork could leave the NIC with the child's copy of a page.
	if err := unix.Madvise(mem, unix.MADV_DONTFORK); err != nil && !errors.Is(err, unix.EINVAL) {
		unmapRDMA(mem)
		return nil, fmt.Errorf("map %d bytes for RDMA: %w", size, err)
	}
	return mem, nil
}

func unmapRDMA(mem []byte) {
	if len(mem) > 0 {
		_ = unix.MunmapPtr(unsafe.Pointer(&mem[0]), uintptr(len(mem))) // cannot fail on whole pages of ours
	}
}

func partOf(b ibverbs.Buffer, offset, size int) ibverbs.Buffer {
	return ibverbs.Buffer{Mem: b.Mem[offset : offset+size : offset+size], Key: b.Key}
}
