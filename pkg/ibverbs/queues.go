package ibverbs

// #include "shim.h"
import "C"

import (
	"errors"
	"unsafe"
)

const (
	// batch is the most work requests or completions in one call to C.
	batch = 64
	// wantInline keeps a send queue's entries small.
	wantInline = 128
	// entrySize is about what a NIC locks for a work request and its completion.
	entrySize = 256
)

// scratch is C memory, since work requests point at each other.
type scratch struct {
	sends    [batch]C.struct_rv_ibv_send_wr
	parts    [batch][2]C.struct_rv_ibv_sge
	receives [batch]C.struct_rv_ibv_recv_wr
	into     [batch]C.struct_rv_ibv_sge
	done     [batch]C.struct_rv_ibv_wc
}

// queues are a queue pair and the completion queue of both its halves.
type queues struct {
	channel *C.struct_rv_ibv_comp_channel
	cq      *C.struct_rv_ibv_cq
	qp      *C.struct_rv_ibv_qp
	scratch *scratch
	inline  int // the most bytes that a request can carry in itself
	vector  int // the completion vector, which picks the interrupt

	waiter  *waiter
	take    func(uintptr) bool // takeEvent, bound once so that Wait allocates nothing
	takeErr error
	failure error // the first failed completion
}

func (q *queues) open(a *adapter, pd *C.struct_rv_ibv_pd, o Options) (err error) {
	q.take = q.takeEvent
	q.scratch = (*scratch)(C.calloc(1, C.size_t(unsafe.Sizeof(scratch{}))))
	if q.scratch == nil {
		return errors.New("out of memory for RDMA work requests")
	}
	q.channel, err = C.rv_ibv_create_comp_channel(a.verbs)
	if q.channel == nil {
		return failed("ibv_create_comp_channel", err)
	}
	q.waiter, err = newWaiter(int(q.channel.fd))
	if err != nil {
		return err
	}
	sends := o.Sends + 1 // one binds the window
	// Room for every request, since all complete when the queue pair fails.
	entries := sends + o.Receives
	q.vector = a.nextVector()
	q.cq, err = C.rv_ibv_create_cq(a.verbs, C.int(entries), nil, q.channel, C.int(q.vector))
	if q.cq == nil {
		return failedToLock("ibv_create_cq", entries*entrySize, err)
	}
	// No verb tells how much a device can inline: ask, and settle for less.
	for _, inline := range []C.uint32_t{wantInline, 0} {
		attr := C.struct_rv_ibv_qp_init_attr{
			send_cq: q.cq, recv_cq: q.cq, qp_type: C.RV_IBV_QPT_RC,
			max_send_wr: C.uint32_t(sends), max_recv_wr: C.uint32_t(o.Receives),
			max_send_sge: 2, max_recv_sge: 1, max_inline_data: inline,
		}
		q.qp, err = C.rv_ibv_create_qp(pd, &attr)
		if q.qp != nil {
			q.inline = int(attr.max_inline_data)
			return check("ibv_req_notify_cq", C.rv_arm(q.cq))
		}
	}
	return failedToLock("ibv_create_qp", entries*entrySize, err)
}

// halt stops all traffic at once.
func (q *queues) halt() {
	if q.qp != nil {
		C.rv_ibv_modify_qp(q.qp, &C.struct_rv_ibv_qp_attr{qp_state: C.RV_IBV_QPS_ERR}, C.RV_IBV_QP_STATE)
	}
}

func (q *queues) close() (err error) {
	if q.qp != nil {
		err = check("ibv_destroy_qp", C.rv_ibv_destroy_qp(q.qp))
	}
	if q.cq != nil {
		err = errors.Join(err, check("ibv_destroy_cq", C.rv_ibv_destroy_cq(q.cq)))
	}
	if q.waiter != nil {
		q.waiter.close()
	}
	if q.channel != nil {
		err = errors.Join(err, check("ibv_destroy_comp_channel", C.rv_ibv_destroy_comp_channel(q.channel)))
	}
	C.free(unsafe.Pointer(q.scratch))
	q.qp = nil
	q.cq = nil
	q.channel = nil
	q.scratch = nil
	return err
}
