package ibverbs

// #include "shim.h"
import "C"

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// cmChannel carries events of the connection manager. Each connection and listener has its own.
type cmChannel struct {
	*waiter
	channel *C.struct_rv_rdma_event_channel
}

// cmEvent is a copy of an event that has been acknowledged.
type cmEvent struct {
	kind, status C.int
	id           *C.struct_rv_rdma_cm_id
	private      []byte
}

func newCMChannel() (*cmChannel, error) {
	if err := Load(); err != nil {
		return nil, err
	}
	channel, errno := C.rv_rdma_create_event_channel()
	if channel == nil {
		if _, err := Devices(); err != nil {
			return nil, err
		}
		return nil, fmt.Errorf("%w; RDMA needs the module rdma_ucm, access to /dev/infiniband, and the device's provider (ibverbs-providers)",
			failed("open the RDMA connection manager", errno))
	}
	w, err := newWaiter(int(channel.fd))
	if err != nil {
		C.rv_rdma_destroy_event_channel(channel)
		return nil, err
	}
	return &cmChannel{w, channel}, nil
}

// newID returns an id whose route will have the type of service tos.
func (e *cmChannel) newID(tos uint8) (*C.struct_rv_rdma_cm_id, error) {
	var id *C.struct_rv_rdma_cm_id
	if rc, errno := C.rv_rdma_create_id(e.channel, &id, nil, C.RV_RDMA_PS_TCP); rc != 0 {
		return nil, failed("rdma_create_id", errno)
	}
	if tos == 0 {
		return id, nil // setting it would override the device's default
	}
	if rc, errno := C.rv_rdma_set_option(id, C.RV_RDMA_OPTION_ID, C.RV_RDMA_OPTION_ID_TOS, unsafe.Pointer(&tos), 1); rc != 0 {
		C.rv_rdma_destroy_id(id)
		return nil, failed("set the RDMA type of service", errno)
	}
	return id, nil
}

func (e *cmChannel) next() (ev cmEvent, err error) {
	waitErr := e.until(func(uintptr) bool {
		var raw *C.struct_rv_rdma_cm_event
		rc, errno := C.rv_rdma_get_cm_event(e.channel, &raw)
		if rc != 0 {
			if errors.Is(errno, unix.EAGAIN) {
				return false
			}
			err = failed("rdma_get_cm_event", errno)
			return true
		}
		ev = cmEvent{kind: raw.event, status: raw.status, id: raw.id}
		// Where librdmacm itself has failed, it gives the status -1 and leaves the cause in errno.
		if cause, ok := errors.AsType[unix.Errno](errno); ok && ev.status == -1 {
			ev.status = -C.int(cause)
		}
		if raw.private_data != nil {
			ev.private = bytes.Clone(unsafe.Slice((*byte)(raw.private_data), raw.private_data_len))
		}
		// At once, since destroying or moving an id waits for it.
		C.rv_rdma_ack_cm_event(raw)
		return true
	})
	if waitErr != nil {
		return cmEvent{}, waitErr
	}
	return ev, err
}

// close follows the destruction of the channel's id.
func (e *cmChannel) close() {
	e.waiter.close()
	C.rv_rdma_destroy_event_channel(e.channel)
}

// Reasons for a rejection, from the InfiniBand specification.
const (
	rejectNoService = 8
	rejectConsumer  = 28
)

// err explains an event that ends a connection or an attempt at one.
func (ev cmEvent) err() error {
	detail := fmt.Errorf("status %d", ev.status)
	if ev.status < 0 {
		detail = unix.Errno(-ev.status)
	}
	switch ev.kind {
	case C.RV_RDMA_CM_EVENT_ADDR_ERROR, C.RV_RDMA_CM_EVENT_ROUTE_ERROR:
		return fmt.Errorf("no RDMA route to the peer: %w; check its address and the link", detail)
	case C.RV_RDMA_CM_EVENT_UNREACHABLE:
		return fmt.Errorf("the peer does not answer over RDMA: %w; check its device, and that UDP port 4791 is open for RoCE", detail)
	case C.RV_RDMA_CM_EVENT_DISCONNECTED:
		return ErrDisconnected
	case C.RV_RDMA_CM_EVENT_DEVICE_REMOVAL:
		return errRemoved
	case C.RV_RDMA_CM_EVENT_ADDR_CHANGE:
		return errors.New("the address has moved to another RDMA device")
	case C.RV_RDMA_CM_EVENT_REJECTED:
		if ev.status == rejectNoService {
			return fmt.Errorf("%w: nothing listens for RDMA on that port", unix.ECONNREFUSED)
		}
		if reason := printable(ev.private); ev.status == rejectConsumer && reason != "" {
			return &RejectedError{Reason: reason}
		}
		return fmt.Errorf("%w: RDMA reject %w", unix.ECONNREFUSED, detail)
	}
	return fmt.Errorf("%s: %w", C.GoString(C.rv_rdma_event_str(C.uint(ev.kind))), detail)
}

// printable makes a peer's zero-padded text safe to log.
func printable(p []byte) string {
	p, _, _ = bytes.Cut(p, []byte{0})
	return strings.Map(func(r rune) rune {
		if r < ' ' || r > '~' {
			return '?'
		}
		return r
	}, string(p))
}
