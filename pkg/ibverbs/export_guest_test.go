//go:build guest

package ibverbs

import "unsafe"

// What the guest tests need to plant the faults that Soft-RoCE does not have.

// The numbers of rdma-core's ibv_event_type.
const (
	EventCQError     = 0
	EventQPFatal     = 1
	EventDeviceFatal = 8
	EventPortActive  = 9
	EventPortError   = 10
)

// Raise acts as if c's device had reported an event about c's queues or about a port.
func (c *Conn) Raise(kind, port int) {
	ev := asyncEvent{port: port, queue: uintptr(unsafe.Pointer(c.qp))}
	if kind == EventCQError {
		ev.queue = uintptr(unsafe.Pointer(c.cq))
	}
	*(*int32)(&ev.kind) = int32(kind)
	c.adapter.events.dispatch(ev)
}

// Ended returns the reason for which c was given up, or nil.
func (c *Conn) Ended() error { return c.cause(nil) }

// SpoilWindow gives c's window a key that the device does not know, so that its bind fails.
func (c *Conn) SpoilWindow() (restore func()) {
	c.window.rkey ^= 0x7fff00
	a := c.adapter
	return func() { a.windows.Store(true) }
}

func (c *Conn) HasWindow() bool { return c.window != nil }

func (c *Conn) Vector() (vector, of int) { return c.vector, int(c.adapter.verbs.num_comp_vectors) }

// DeviceAddress is the address by which librdmacm sorts c's device.
func (c *Conn) DeviceAddress() uintptr { return uintptr(unsafe.Pointer(c.adapter.verbs.device)) }
