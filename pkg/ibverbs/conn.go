package ibverbs

// #include "shim.h"
import "C"

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
)

// Conn is a reliable connection: one queue pair with one completion queue.
//
// One goroutine sets it up. From then on Send, Receive, Poll and Wait may run
// beside each other, but each on one goroutine at a time. Close must follow
// every other call except Interrupt and Info.
type Conn struct {
	cm      *cmChannel
	id      *C.struct_rv_rdma_cm_id
	adapter *adapter // set once the id has a device
	info    Info
	tos     uint8
	ours    terms
	theirs  terms

	memory
	queues

	connected bool
	watcher   sync.WaitGroup
	ended     atomic.Pointer[error] // the first reason for which the connection was given up
}

// Info describes the connection.
func (c *Conn) Info() Info { return c.info }

// attach takes up the device and notes the addresses, once the id has them.
func (c *Conn) attach() (err error) {
	c.adapter, err = useAdapter(c.id)
	if err != nil {
		return err
	}
	c.info = Info{
		Local:  fromSockaddr(&c.id.src),
		Remote: fromSockaddr(&c.id.dst),
		Device: c.adapter.name,
		Port:   int(c.id.port_num),
	}
	if c.id.verbs.device.transport_type != C.RV_IBV_TRANSPORT_IB {
		return fmt.Errorf("device %s is neither InfiniBand nor RoCE, and iWARP has no writes with immediate data; use tcp://", c.info.Device)
	}
	var port C.struct_rv_ibv_port_attr
	if err := check("ibv_query_port", C.rv_ibv_query_port(c.id.verbs, c.id.port_num, &port)); err != nil {
		return err
	}
	c.ours.mtu = C.RV_IBV_MTU_4096
	c.lowerMTU(port.active_mtu)
	return nil
}

func (c *Conn) lowerMTU(mtu C.int) {
	if mtu >= C.RV_IBV_MTU_256 {
		c.ours.mtu = min(c.ours.mtu, mtu)
	}
	c.info.MTU = 256 << (c.ours.mtu - C.RV_IBV_MTU_256)
}

// Open creates the queues. Memory can be registered and receives posted after it.
func (c *Conn) Open(o Options) error {
	if c.id == nil || c.domain != nil || o.Sends < 1 || o.Receives < 1 {
		return errors.New("open an RDMA connection once, with room for at least one send and one receive")
	}
	if err := c.memory.open(c.adapter, o.Group); err != nil {
		return err
	}
	if err := c.queues.open(c.adapter, c.domain.pd, o); err != nil {
		return err
	}
	c.ours.relaxed = o.RelaxedOrdering
	c.adapter.events.subscribe(c)
	return c.advance(C.RV_IBV_QPS_INIT)
}

// watch ends Wait when the connection manager ends the connection.
func (c *Conn) watch() {
	c.connected = true
	c.watcher.Go(func() {
		for {
			ev, err := c.cm.next()
			if err != nil {
				c.end(err)
				return
			}
			if ev.kind != C.RV_RDMA_CM_EVENT_ESTABLISHED {
				c.end(ev.err())
				return
			}
		}
	})
}

// end makes Connect and Wait return err, unless an earlier reason stands.
// Any goroutine may call it after Open.
func (c *Conn) end(err error) {
	c.ended.CompareAndSwap(nil, &err)
	c.cm.interrupt()
	c.Interrupt()
}

// cause returns the reason behind a wait that has failed with err.
func (c *Conn) cause(err error) error {
	if ended := c.ended.Load(); ended != nil {
		return *ended
	}
	return err
}

// Close disconnects and frees everything, without waiting for the peer. When it
// returns, the device touches none of the connection's memory any more, and
// sends that had not completed may be lost. It may be called again.
func (c *Conn) Close() error {
	if c.id == nil {
		return nil
	}
	if c.adapter != nil {
		c.adapter.events.unsubscribe(c)
	}
	c.cm.interrupt()
	c.watcher.Wait()
	c.halt()
	if c.connected {
		C.rv_rdma_disconnect(c.id) // fails if the peer was first
	}
	// A bound window holds on to both its queue pair and its region.
	err := c.closeWindow()
	err = errors.Join(err, c.queues.close())
	err = errors.Join(err, c.memory.close())
	if c.adapter != nil {
		c.adapter.release()
	}
	// Last, since the id keeps the device open.
	C.rv_rdma_destroy_id(c.id)
	c.id = nil
	c.cm.close()
	return err
}
