package ibverbs

// #include "shim.h"
import "C"

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// asyncEvents reads a device's asynchronous events, and ends the connections that
// they concern. Nothing else tells of a port that has lost its link.
type asyncEvents struct {
	adapter *adapter
	waiter  *waiter
	reader  sync.WaitGroup

	mu    sync.Mutex
	conns map[*Conn]struct{}
}

// asyncEvent is an event, with what it concerns: a port or a queue, by its kind.
type asyncEvent struct {
	kind  C.int
	port  int
	queue uintptr
}

// start first discards the events that have piled up since stop: a port that went
// down and came back meanwhile must not end a new connection.
func (e *asyncEvents) start() (err error) {
	e.waiter, err = newWaiter(int(e.adapter.verbs.async_fd))
	if err != nil {
		return err
	}
	if err := e.drain(); err != nil {
		e.waiter.close()
		return err
	}
	e.reader.Go(e.read)
	return nil
}

func (e *asyncEvents) stop() {
	e.waiter.interrupt()
	e.reader.Wait()
	e.waiter.close()
}

// read runs until stop, or until the kernel takes the device away.
func (e *asyncEvents) read() {
	var readErr error
	waitErr := e.waiter.until(func(uintptr) bool {
		readErr = e.drain()
		return readErr != nil
	})
	if !errors.Is(waitErr, ErrInterrupted) {
		e.endAll(fmt.Errorf("RDMA device %s no longer answers: %w; see the kernel's log", e.adapter.name, cmp.Or(readErr, waitErr)))
	}
}

// drain handles all events that are waiting.
func (e *asyncEvents) drain() error {
	for {
		var raw C.struct_rv_ibv_async_event
		rc, errno := C.rv_ibv_get_async_event(e.adapter.verbs, &raw)
		if rc != 0 && errors.Is(errno, unix.EAGAIN) {
			return nil
		}
		if rc != 0 {
			return failed("ibv_get_async_event", errno)
		}
		// The element is a union of a port's number and a queue's address.
		port := *(*C.int)(unsafe.Pointer(&raw.element))
		e.dispatch(asyncEvent{kind: raw.event_type, port: int(port), queue: uintptr(raw.element)})
		// Only now: destroying a queue waits for this, so no newer one can have its address yet.
		C.rv_ibv_ack_async_event(&raw)
	}
}

func (e *asyncEvents) dispatch(ev asyncEvent) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for c := range e.conns {
		if err := ev.meaningFor(c); err != nil {
			c.end(err)
		}
	}
}

// meaningFor returns why ev ends c, or nil if it does not.
func (ev asyncEvent) meaningFor(c *Conn) error {
	device := c.info.Device
	isOurPair := ev.queue == uintptr(unsafe.Pointer(c.qp))
	switch {
	case ev.kind == C.RV_IBV_EVENT_DEVICE_FATAL:
		return fmt.Errorf("RDMA device %s has failed or is being reset; see the kernel's log", device)
	case ev.kind == C.RV_IBV_EVENT_PORT_ERR && ev.port == c.info.Port:
		return errPortDown(device, ev.port)
	case ev.kind == C.RV_IBV_EVENT_CQ_ERR && ev.queue == uintptr(unsafe.Pointer(c.cq)):
		return fmt.Errorf("the completion queue on RDMA device %s has failed; see the kernel's log", device)
	case ev.kind == C.RV_IBV_EVENT_QP_FATAL && isOurPair:
		return fmt.Errorf("the queue pair on RDMA device %s has failed; see the kernel's log", device)
	case ev.kind == C.RV_IBV_EVENT_QP_REQ_ERR && isOurPair:
		return fmt.Errorf("RDMA device %s refused an invalid request by the peer", device)
	case ev.kind == C.RV_IBV_EVENT_QP_ACCESS_ERR && isOurPair:
		return fmt.Errorf("RDMA device %s refused an invalid access by the peer", device)
	}
	return nil
}

func (e *asyncEvents) endAll(err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for c := range e.conns {
		c.end(err)
	}
}

// subscribe lets events end c, whose queues must stay until unsubscribe.
func (e *asyncEvents) subscribe(c *Conn) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.conns == nil {
		e.conns = map[*Conn]struct{}{}
	}
	e.conns[c] = struct{}{}
}

func (e *asyncEvents) unsubscribe(c *Conn) {
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.conns, c)
}
