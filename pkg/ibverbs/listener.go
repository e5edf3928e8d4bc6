package ibverbs

// #include "shim.h"
import "C"

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

const backlog = 128

// Listener takes requests to connect.
type Listener struct {
	local netip.AddrPort
	tos   uint8
	cm    *cmChannel

	mu     sync.Mutex              // held while Next waits
	id     *C.struct_rv_rdma_cm_id // nil while the device is gone
	closed bool
}

// Listen is [Config.Listen] with the default settings.
func Listen(local netip.AddrPort) (*Listener, error) { return Config{}.Listen(local) }

// Listen listens on an address of an RDMA interface, or on all of them if the
// address is unspecified; "::" covers IPv4 too. Port 0 picks a free port.
// RDMA's ports are apart from TCP's.
func (cfg Config) Listen(local netip.AddrPort) (*Listener, error) {
	cm, err := newCMChannel()
	if err != nil {
		return nil, err
	}
	l := &Listener{local: local, tos: cfg.TOS, cm: cm}
	if err := l.bind(); err != nil {
		cm.close()
		return nil, explainListen(local.Addr(), err)
	}
	l.local = netip.AddrPortFrom(local.Addr(), fromSockaddr(&l.id.src).Port())
	return l, nil
}

// explainListen looks for the commonest cause. That reads thousands of files in
// sysfs, which is too slow for each try that Next makes while a device is gone.
func explainListen(local netip.Addr, err error) error {
	if local.IsLoopback() || errors.Is(err, unix.EADDRINUSE) {
		return err
	}
	_, noDevice := DeviceFor(local)
	return cmp.Or(noDevice, err)
}

func (l *Listener) bind() error {
	// The kernel takes a loopback address to mean every device, open to the network.
	if l.local.Addr().IsLoopback() {
		return errLoopback(l.local.Addr())
	}
	addr, err := toSockaddr(l.local)
	if err != nil {
		return err
	}
	id, err := l.cm.newID(l.tos)
	if err != nil {
		return err
	}
	if l.local.Addr() == netip.IPv6Unspecified() {
		var off C.int // if this fails, net.ipv6.bindv6only decides
		C.rv_rdma_set_option(id, C.RV_RDMA_OPTION_ID, C.RV_RDMA_OPTION_ID_AFONLY, unsafe.Pointer(&off), C.sizeof_int)
	}
	if err := l.listen(id, addr); err != nil {
		C.rv_rdma_destroy_id(id)
		return err
	}
	l.id = id
	return nil
}

func (l *Listener) listen(id *C.struct_rv_rdma_cm_id, addr *sockaddr) error {
	what := "listen for RDMA on " + l.local.String()
	if rc, errno := C.rv_rdma_bind_addr(id, generic(addr)); rc != 0 {
		return failed(what, errno)
	}
	if id.verbs != nil {
		// Binding has opened the device, so its removal must be noticed from now on.
		a, err := useAdapter(id)
		if err != nil {
			return err
		}
		a.release()
	}
	if rc, errno := C.rv_rdma_listen(id, backlog); rc != 0 {
		return failed(what, errno)
	}
	return nil
}

// Port returns the port that l listens on.
func (l *Listener) Port() int { return int(l.local.Port()) }

// Next waits for a request, which the caller accepts or rejects, and closes.
// After Close it returns [net.ErrClosed]. After any other error it may be called
// again: if the device went away, it listens anew once the device is back.
func (l *Listener) Next() (*Conn, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return nil, net.ErrClosed
	}
	if l.id == nil {
		if err := l.bind(); err != nil {
			return nil, fmt.Errorf("%w; waiting for the address to have an RDMA device again", err)
		}
	}
	for {
		ev, err := l.cm.next()
		switch {
		case errors.Is(err, ErrInterrupted):
			return nil, net.ErrClosed
		case err != nil:
			return nil, err
		case ev.kind == C.RV_RDMA_CM_EVENT_CONNECT_REQUEST:
			return l.adopt(ev)
		case ev.kind == C.RV_RDMA_CM_EVENT_DEVICE_REMOVAL || ev.kind == C.RV_RDMA_CM_EVENT_ADDR_CHANGE:
			C.rv_rdma_destroy_id(l.id)
			l.id = nil
			return nil, ev.err()
		}
	}
}

// adopt moves a request's id to a channel of its own, so that it can outlive the listener.
func (l *Listener) adopt(request cmEvent) (*Conn, error) {
	cm, err := newCMChannel()
	if err != nil {
		C.rv_rdma_destroy_id(request.id)
		return nil, err
	}
	if rc, errno := C.rv_rdma_migrate_id(request.id, cm.channel); rc != 0 {
		C.rv_rdma_destroy_id(request.id)
		cm.close()
		return nil, failed("rdma_migrate_id", errno)
	}
	c := &Conn{cm: cm, id: request.id, tos: l.tos, theirs: parseTerms(request.private)}
	if err := c.attach(); err != nil {
		_ = c.Close()
		return nil, err
	}
	return c, nil
}

// Close stops listening, and leaves the connections from Next alone.
func (l *Listener) Close() {
	l.cm.interrupt()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return
	}
	l.closed = true
	if l.id != nil {
		C.rv_rdma_destroy_id(l.id)
	}
	l.cm.close()
}
