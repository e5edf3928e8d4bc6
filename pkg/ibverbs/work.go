package ibverbs

// #cgo noescape rv_post_send
// #cgo nocallback rv_post_send
// #cgo noescape rv_post_recv
// #cgo nocallback rv_post_recv
// #cgo noescape rv_poll
// #cgo nocallback rv_poll
// #include "shim.h"
import "C"

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

var opcodes = [...]C.int{
	OpSend:     C.RV_IBV_WR_SEND,
	OpWrite:    C.RV_IBV_WR_RDMA_WRITE,
	OpWriteImm: C.RV_IBV_WR_RDMA_WRITE_WITH_IMM,
}

// Send posts work, with one doorbell for up to 64 requests. After an error some
// may have been posted, and the connection is good only for Close.
func (c *Conn) Send(work []Work) error {
	if c.qp == nil {
		return errNotOpen
	}
	// A call to C that names an element of an array copies the array to the heap.
	s := c.scratch
	first := &s.sends[0]
	for len(work) > 0 {
		n := min(len(work), batch)
		for i := range n {
			c.build(&s.sends[i], &s.parts[i], &work[i])
			if i > 0 {
				s.sends[i-1].next = &s.sends[i]
			}
		}
		if err := check("ibv_post_send", C.rv_post_send(c.qp, first)); err != nil {
			return c.failedPost(err)
		}
		work = work[n:]
	}
	return nil
}

func (q *queues) build(wr *C.struct_rv_ibv_send_wr, parts *[2]C.struct_rv_ibv_sge, w *Work) {
	wr.wr_id = C.uint64_t(w.ID)
	wr.opcode = opcodes[w.Op]
	wr.imm_data = C.uint32_t(swap32(w.Imm))
	wr.remote_addr = C.uint64_t(w.To.Addr)
	wr.rkey = C.uint32_t(w.To.Key)
	wr.next = nil
	wr.sg_list = &parts[0]
	wr.num_sge = 0
	wr.send_flags = 0
	size := 0
	for _, part := range w.Parts {
		if len(part.Mem) > 0 { // some NICs take a length of 0 for 2 GiB
			parts[wr.num_sge] = entry(part)
			wr.num_sge++
			size += len(part.Mem)
		}
	}
	if w.Signal {
		wr.send_flags |= C.RV_IBV_SEND_SIGNALED
	}
	if w.Inline && size > 0 && size <= q.inline {
		wr.send_flags |= C.RV_IBV_SEND_INLINE
	}
}

func entry(b Buffer) C.struct_rv_ibv_sge {
	return C.struct_rv_ibv_sge{addr: C.uint64_t(address(b.Mem)), length: C.uint32_t(len(b.Mem)), lkey: C.uint32_t(b.Key)}
}

// Receive posts receives, which the peer uses up in order.
func (c *Conn) Receive(receives []Receive) error {
	if c.qp == nil {
		return errNotOpen
	}
	s := c.scratch
	first := &s.receives[0]
	for len(receives) > 0 {
		n := min(len(receives), batch)
		for i, r := range receives[:n] {
			wr := &s.receives[i]
			s.into[i] = entry(r.Into)
			wr.wr_id = C.uint64_t(r.ID)
			wr.next = nil
			wr.sg_list = &s.into[i]
			wr.num_sge = C.int(min(len(r.Into.Mem), 1))
			if i > 0 {
				s.receives[i-1].next = wr
			}
		}
		if err := check("ibv_post_recv", C.rv_post_recv(c.qp, first)); err != nil {
			return c.failedPost(err)
		}
		receives = receives[n:]
	}
	return nil
}

// failedPost covers a bind that fails the queue pair before Poll has seen it:
// some devices then refuse the next request.
func (c *Conn) failedPost(err error) error {
	if c.binding.Load() {
		return c.adapter.giveUpWindows(err)
	}
	return err
}

// Poll appends up to 64 completions to done, as far as its capacity goes, and
// never waits. Once a request has failed it returns, with the completions
// before that one, an error, and from then on only the error.
func (c *Conn) Poll(done []Completion) ([]Completion, error) {
	if c.cq == nil {
		return done, errNotOpen
	}
	if c.failure != nil {
		return done, c.failure
	}
	first := &c.scratch.done[0]
	n := C.rv_poll(c.cq, C.int(min(cap(done)-len(done), batch)), first)
	if n < 0 {
		c.failure = fmt.Errorf("ibv_poll_cq failed with %d", n)
	}
	for i := range n {
		wc := &c.scratch.done[i]
		if wc.status != C.RV_IBV_WC_SUCCESS {
			c.failure = c.failedCompletion(wc)
			break
		}
		received := wc.opcode&C.RV_IBV_WC_RECV != 0
		if !received && c.binding.Load() {
			c.binding.Store(false)
		}
		done = append(done, Completion{
			ID:       uint64(wc.wr_id),
			Received: received,
			Written:  wc.opcode == C.RV_IBV_WC_RECV_RDMA_WITH_IMM,
			Len:      int(wc.byte_len),
			Imm:      swap32(uint32(wc.imm_data)),
		})
	}
	return done, c.failure
}

// failedCompletion explains the first request that has failed.
func (c *Conn) failedCompletion(wc *C.struct_rv_ibv_wc) error {
	status := fmt.Errorf("%s (vendor code %#x)", C.GoString(C.rv_ibv_wc_status_str(C.uint(wc.status))), wc.vendor_err)
	switch {
	case c.bindFailed(wc):
		return c.adapter.giveUpWindows(status)
	case wc.status == C.RV_IBV_WC_WR_FLUSH_ERR:
		return errors.New("the RDMA device ended the connection, as it does after an invalid access by the peer or a reset")
	case wc.status == C.RV_IBV_WC_RETRY_EXC_ERR:
		return fmt.Errorf("the peer stopped acknowledging RDMA packets; check the link, and that its MTU carries %d bytes of payload", c.info.MTU)
	}
	return fmt.Errorf("RDMA transfer failed: %w", status)
}

// Wait blocks until there may be new completions. Call it only after a Poll that
// found none. An error says why the connection has ended, or is
// [ErrInterrupted]; what arrived before it can still be polled.
func (c *Conn) Wait() error {
	if c.cq == nil {
		return errNotOpen
	}
	err := c.waiter.until(c.take)
	if err == nil {
		return c.takeErr
	}
	return c.cause(err)
}

func (q *queues) takeEvent(uintptr) bool {
	rc := C.rv_take_event(q.channel)
	if rc == C.int(unix.EAGAIN) {
		return false
	}
	q.takeErr = check("ibv_get_cq_event", rc)
	return true
}

// Interrupt makes Wait return, now and from now on. Any goroutine may call it
// after Open, even after Close.
func (c *Conn) Interrupt() {
	if c.waiter != nil {
		c.waiter.interrupt()
	}
}
