package rdma

import (
	"errors"
	"fmt"
	"net"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/rmr-nbd/rmr/pkg/ibverbs"
	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/transport"
)

// conn is a transport.Conn over one queue pair. doc.go has the design.
type conn struct {
	stack *Stack
	link  *ibverbs.Conn

	// Set before start, and constant until release.
	hello    ibverbs.Buffer // all that is registered for a peer not yet authenticated
	g        transport.Geometry
	layout   layout
	reserved int64
	local    ibverbs.Buffer
	exposed  ibverbs.Buffer
	buffers  []transport.Buffer // a server's, each with one reference of ours until release
	peer     memoryKeys

	// mu covers the link's Send and Poll. Nobody but release uses the link once cause is set.
	mu       sync.Mutex
	cause    error
	released bool
	sender
	receiver
}

func (c *conn) Info() transport.Info {
	i := c.link.Info()
	return transport.Info{Transport: transport.RDMA, Local: i.Local.String(), Remote: i.Remote.String(), Device: i.Device, Port: i.Port}
}

func (c *conn) Abort(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	_ = c.fail(cause)
}

// fail is abort with mu held. It returns the first cause.
func (c *conn) fail(cause error) error {
	if c.cause == nil {
		if c.cause = cause; cause == nil {
			c.cause = net.ErrClosed
		}
		c.link.Interrupt()
	}
	return c.cause
}

func (c *conn) Release() {
	c.Abort(net.ErrClosed)
	c.registering.Wait()
	if err := c.link.Close(); err != nil {
		// Unmapping is safe all the same: the kernel holds on to pages that are still pinned.
		c.stack.log.Warn().Err(err).Str("device", c.link.Info().Device).Msg("cannot free an RDMA connection")
	}
	c.stack.reserved.Add(-c.reserved)

	c.mu.Lock()
	c.released = true
	c.dropQueue()
	c.mu.Unlock()

	unmapRDMA(c.hello.Mem)
	unmapRDMA(c.local.Mem)
	if c.buffers == nil {
		unmapRDMA(c.exposed.Mem)
	}
	for i := range c.buffers {
		c.buffers[i].Drop()
	}
}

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
