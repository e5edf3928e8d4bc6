package ibverbs

// The kernel removes a device in one of two ways. With some drivers, such as mlx5,
// it takes the device away from the processes that have it open. With others, such
// as Soft-RoCE, it waits until they have all closed it, and until then the device
// cannot come back.
//
// Connections and listeners hear of a removal, and close. But librdmacm keeps the
// device open even without them, no event tells of the removal then, and no call
// makes it close the last device of a host. So we ask sysfs each second, and close
// the descriptors of a removed device ourselves.

// #include "shim.h"
import "C"

import (
	"errors"
	"os"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const removalCheckEvery = time.Second

var errRemoved = errors.New("the RDMA device was removed; it will be used again when it is back")

// anchor keeps a device's context valid, and finds out that the device is gone.
type anchor struct {
	// id never connects. While it exists librdmacm does not close the context, so
	// the numbers of the context's descriptors cannot come to mean other files.
	id *C.struct_rv_rdma_cm_id
	// attribute is an open file in the device's folder in sysfs. Unlike its path,
	// it cannot come to mean a newer device.
	attribute int
	timer     *time.Timer
}

// newAnchor anchors the device of like, and has check called once, a little later.
// It returns nil if it cannot, as when like's address leads to another device too.
// That only makes the removal of some devices wait for this process to end.
func newAnchor(like *C.struct_rv_rdma_cm_id, check func()) *anchor {
	// This port space is not that of our listeners, so the anchor is in nobody's way.
	var id *C.struct_rv_rdma_cm_id
	if rc := C.rv_rdma_create_id(nil, &id, nil, C.RV_RDMA_PS_UDP); rc != 0 {
		return nil
	}
	local := like.src
	(*unix.RawSockaddrInet4)(unsafe.Pointer(&local)).Port = 0 // IPv6 has it in the same place
	C.rv_rdma_bind_addr(id, generic(&local))                  // a failure leaves id without a device
	if id.verbs != like.verbs {
		C.rv_rdma_destroy_id(id)
		return nil
	}
	attribute, err := unix.Open(C.GoString(&id.verbs.device.dev_path[0])+"/ibdev", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		C.rv_rdma_destroy_id(id)
		return nil
	}
	return &anchor{id: id, attribute: attribute, timer: time.AfterFunc(removalCheckEvery, check)}
}

func (n *anchor) removed() bool {
	var name [64]byte
	_, err := unix.Pread(n.attribute, name[:], 0)
	return errors.Is(err, unix.ENODEV)
}

// closeDevice closes a removed device that has no users, and then the anchor.
// It puts /dev/null in the place of the context's descriptors, since librdmacm
// will close those numbers itself once it sees a newer device.
func (n *anchor) closeDevice() error {
	null, err := unix.Open(os.DevNull, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(null)
	for _, fd := range []C.int{n.id.verbs.async_fd, n.id.verbs.cmd_fd} {
		if err := unix.Dup3(null, int(fd), unix.O_CLOEXEC); err != nil {
			return err
		}
	}
	C.rv_rdma_destroy_id(n.id)
	_ = unix.Close(n.attribute)
	return nil
}

// checkRemoval runs each second, until it has closed the device.
func (a *adapter) checkRemoval() {
	adapters.Lock()
	defer adapters.Unlock()
	switch {
	case !a.anchor.removed():
	case a.users > 0:
		// The connection manager's event may be waiting for us to close the device.
		a.events.endAll(errRemoved)
	default:
		if err := a.anchor.closeDevice(); err == nil {
			delete(adapters.open, a.verbs)
			return
		}
	}
	a.anchor.timer.Reset(removalCheckEvery)
}
