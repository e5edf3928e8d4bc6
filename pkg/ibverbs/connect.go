package ibverbs

// #include "shim.h"
import "C"

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	resolveMillis = 5000
	// A packet is sent again after 4.096 µs << ackTimeout, about half a second.
	// A NIC gives up after some 4 s and Soft-RoCE never, so callers need heartbeats.
	ackTimeout = 17
	retries    = 7
	// A peer that has no receive posted is asked again every 0.64 ms, for ever.
	rnrTimer   = 12
	rnrRetries = 7
	// maxReason is the private data that fits in an InfiniBand rejection.
	maxReason = 148
)

var errNotOpen = errors.New("the RDMA connection has no queues; call Open first")

// Resolve is [Config.Resolve] with the default settings.
func Resolve(ctx context.Context, src netip.Addr, dst netip.AddrPort) (*Conn, error) {
	return Config{}.Resolve(ctx, src, dst)
}

// Resolve finds the device and the route to dst, from src if that is valid.
func (cfg Config) Resolve(ctx context.Context, src netip.Addr, dst netip.AddrPort) (*Conn, error) {
	cm, err := newCMChannel()
	if err != nil {
		return nil, err
	}
	id, err := cm.newID(cfg.TOS)
	if err != nil {
		cm.close()
		return nil, err
	}
	c := &Conn{cm: cm, id: id, tos: cfg.TOS}
	if err := c.resolve(ctx, src, dst); err != nil {
		_ = c.Close()
		return nil, explainResolve(ctx, src, dst.Addr(), err)
	}
	return c, nil
}

// explainResolve looks for the commonest causes, about which the connection manager is vague.
func explainResolve(ctx context.Context, src, dst netip.Addr, err error) error {
	if errors.Is(ctx.Err(), context.Canceled) {
		return err
	}
	timedOut := ctx.Err() != nil // now, since Route can be slow
	device, noRoute := Route(src, dst)
	if noRoute != nil && !timedOut {
		return noRoute
	}
	if down := portDown(device); down != nil {
		return fmt.Errorf("%w: %w", err, down)
	}
	return err
}

func (c *Conn) resolve(ctx context.Context, src netip.Addr, dst netip.AddrPort) error {
	if dst.Addr().IsLoopback() {
		return errLoopback(dst.Addr())
	}
	to, err := toSockaddr(dst)
	if err != nil {
		return err
	}
	var from *sockaddr
	if src.IsValid() {
		from, err = toSockaddr(netip.AddrPortFrom(src, 0))
		if err != nil {
			return err
		}
	}
	if err := c.resolveAddress(ctx, from, to); err != nil {
		return err
	}
	if err := c.attach(); err != nil {
		return err
	}
	if rc, errno := C.rv_rdma_resolve_route(c.id, resolveMillis); rc != 0 {
		return failed("rdma_resolve_route", errno)
	}
	_, err = c.expect(ctx, C.RV_RDMA_CM_EVENT_ROUTE_RESOLVED)
	return err
}

// resolveAddress begins with a short time, and tries again with longer ones: if a
// neighbour answers very fast, the kernel notices only when the time is up.
func (c *Conn) resolveAddress(ctx context.Context, from, to *sockaddr) (err error) {
	for millis := C.int(20); millis <= resolveMillis; millis *= 2 {
		if rc, errno := C.rv_rdma_resolve_addr(c.id, generic(from), generic(to), millis); rc != 0 {
			return failed("rdma_resolve_addr", errno)
		}
		_, err = c.expect(ctx, C.RV_RDMA_CM_EVENT_ADDR_RESOLVED)
		if !errors.Is(err, unix.ETIMEDOUT) {
			break
		}
	}
	return err
}

// expect waits for the connection manager's next event, which must be of this kind.
func (c *Conn) expect(ctx context.Context, kind C.int) (cmEvent, error) {
	stop := context.AfterFunc(ctx, c.cm.interrupt)
	ev, err := c.cm.next()
	inTime := stop()
	if !inTime {
		return ev, fmt.Errorf("no answer over RDMA: %w", context.Cause(ctx))
	}
	if err != nil {
		return ev, c.cause(err)
	}
	if ev.kind != kind {
		return ev, ev.err()
	}
	return ev, nil
}

// Connect connects a Conn from [Resolve]. ctx bounds only the call.
func (c *Conn) Connect(ctx context.Context) error {
	if c.qp == nil {
		return errNotOpen
	}
	param := c.newParam()
	defer C.free(param.private_data)
	if rc, errno := C.rv_rdma_connect(c.id, &param); rc != 0 {
		return failed("rdma_connect", errno)
	}
	ev, err := c.expect(ctx, C.RV_RDMA_CM_EVENT_CONNECT_RESPONSE)
	if err != nil {
		return err
	}
	c.theirs = parseTerms(ev.private)
	if err := c.activate(); err != nil {
		return err
	}
	if rc, errno := C.rv_rdma_establish(c.id); rc != 0 {
		return failed("rdma_establish", errno)
	}
	c.watch()
	return nil
}

// Accept accepts a Conn from [Listener.Next], without waiting for the peer.
func (c *Conn) Accept() error {
	if c.qp == nil {
		return errNotOpen
	}
	if err := c.activate(); err != nil {
		return err
	}
	param := c.newParam()
	defer C.free(param.private_data)
	if rc, errno := C.rv_rdma_accept(c.id, &param); rc != 0 {
		return failed("rdma_accept", errno)
	}
	c.watch()
	return nil
}

// Reject refuses a Conn from [Listener.Next], which must still be closed.
// The peer gets the first 148 bytes of reason in a [RejectedError].
func (c *Conn) Reject(reason string) {
	var private [maxReason]byte
	n := copy(private[:], reason)
	C.rv_rdma_reject(c.id, unsafe.Pointer(&private[0]), C.uint8_t(n)) // fails if the peer has given up
}

// newParam returns what this end tells the other. The caller frees its private data.
func (c *Conn) newParam() C.struct_rv_rdma_conn_param {
	private := c.ours.encode()
	return C.struct_rv_rdma_conn_param{
		private_data: C.CBytes(private), private_data_len: C.uint8_t(len(private)),
		qp_num: c.qp.qp_num, retry_count: retries, rnr_retry_count: rnrRetries,
	}
}

// activate makes the queue pair ready to send, on the terms that suit both ends.
func (c *Conn) activate() error {
	c.lowerMTU(c.theirs.mtu)
	c.info.RelaxedOrdering = c.ours.relaxed && c.theirs.relaxed
	return c.advance(C.RV_IBV_QPS_RTR, C.RV_IBV_QPS_RTS)
}

// advance moves the queue pair through states, with the connection manager's
// attributes but our own policy: the peer may write, and never read.
func (c *Conn) advance(states ...C.int) error {
	for _, state := range states {
		attr := C.struct_rv_ibv_qp_attr{qp_state: state}
		var mask C.int
		if rc, errno := C.rv_rdma_init_qp_attr(c.id, &attr, &mask); rc != 0 {
			return failed("rdma_init_qp_attr", errno)
		}
		if state == C.RV_IBV_QPS_RTR {
			c.lowerMTU(attr.path_mtu)
		}
		// The mask picks those that belong to this state.
		attr.path_mtu = c.ours.mtu
		attr.qp_access_flags = C.RV_IBV_ACCESS_REMOTE_WRITE
		attr.max_rd_atomic = 0
		attr.max_dest_rd_atomic = 0
		attr.timeout = ackTimeout
		attr.retry_cnt = retries
		attr.min_rnr_timer = rnrTimer
		attr.rnr_retry = rnrRetries
		if c.tos != 0 {
			// The kernel gives a server the client's class, whatever its listener has.
			attr.traffic_class = C.uint8_t(c.tos)
		}
		if err := check("ibv_modify_qp", C.rv_ibv_modify_qp(c.qp, &attr, mask)); err != nil {
			return err
		}
	}
	return nil
}
