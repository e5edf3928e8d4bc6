package rdma

import (
	"cmp"
	"net"
	"sync"

	"github.com/rmr-nbd/rmr/pkg/ibverbs"
	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/transport"
)

// conn is a transport.Conn over one queue pair. doc.go has the design.
type conn struct {
	stack *Stack
	link  *ibverbs.Conn

	// Set before Start, and constant until Release.
	hello    ibverbs.Buffer // all that is registered for a peer not yet authenticated
	geo      transport.Geometry
	layout   layout
	reserved int64
	local    ibverbs.Buffer
	exposed  ibverbs.Buffer
	buffers  []transport.Buffer // a server's, each with one reference of ours until Release
	peer     memoryKeys

	// mu covers the link's Send and Poll. Nobody but Release uses the link once cause is set.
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

// fail is Abort with mu held. It returns the first cause.
func (c *conn) fail(cause error) error {
	if c.cause == nil {
		c.cause = cmp.Or(cause, net.ErrClosed)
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
	// A server's slots go one by one, each when its handler has finished with it.
	unmapRDMA(c.exposed.Mem[len(c.buffers)*c.layout.step:])
	for i := range c.buffers {
		c.buffers[i].Drop()
	}
}
