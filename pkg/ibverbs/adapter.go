package ibverbs

// librdmacm opens a device when an id first needs it, shares that context among
// all ids, and keeps it open while the device exists. An adapter is our state for
// one such context. A device that is removed and comes back gets a new context,
// and so a new adapter: nothing of the old one is carried over.
//
// The context is valid only while an id refers to it. So each user of an adapter
// holds an id, and releases the adapter before it destroys the id. Between users,
// the anchor of removal.go holds one.

// #include "shim.h"
import "C"

import (
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
)

// adapters are the devices that this process has open.
var adapters = struct {
	sync.Mutex
	open map[*C.struct_rv_ibv_context]*adapter
}{open: map[*C.struct_rv_ibv_context]*adapter{}}

// adapter is an open RDMA device.
type adapter struct {
	verbs   *C.struct_rv_ibv_context
	name    string
	windows atomic.Bool   // its memory windows of type 2 are believed to work
	queues  atomic.Uint32 // counts completion queues, from a random start
	events  asyncEvents   // read while there are users

	// Under the lock of adapters.
	users  int
	anchor *anchor // if nil, the adapter is forgotten with its last user
}

// useAdapter returns the adapter of an id that has a device.
func useAdapter(id *C.struct_rv_rdma_cm_id) (*adapter, error) {
	adapters.Lock()
	defer adapters.Unlock()
	a := adapters.open[id.verbs]
	if a == nil {
		var err error
		a, err = newAdapter(id.verbs)
		if err != nil {
			return nil, err
		}
	}
	if a.users == 0 {
		if err := a.events.start(); err != nil {
			return nil, err
		}
	}
	if a.anchor == nil {
		a.anchor = newAnchor(id, a.checkRemoval)
	}
	a.users++
	adapters.open[id.verbs] = a
	return a, nil
}

func newAdapter(verbs *C.struct_rv_ibv_context) (*adapter, error) {
	a := &adapter{verbs: verbs, name: C.GoString(&verbs.device.name[0])}
	a.events.adapter = a
	var attr C.struct_rv_ibv_device_attr
	if err := check("query RDMA device "+a.name, C.rv_ibv_query_device(verbs, &attr)); err != nil {
		return nil, err
	}
	a.windows.Store(hasWindows(uint32(attr.device_cap_flags)))
	// The processes of one host should not all begin with the same vector.
	a.queues.Store(rand.Uint32())
	return a, nil
}

// release undoes useAdapter.
func (a *adapter) release() {
	adapters.Lock()
	defer adapters.Unlock()
	a.users--
	if a.users > 0 {
		return
	}
	a.events.stop()
	if a.anchor == nil {
		delete(adapters.open, a.verbs)
	}
}

// hasWindows reads a device's capability flags. That a window can be allocated
// proves nothing: some devices allocate windows that they cannot bind.
func hasWindows(flags uint32) bool {
	return flags&(C.RV_IBV_DEVICE_MEM_WINDOW_TYPE_2A|C.RV_IBV_DEVICE_MEM_WINDOW_TYPE_2B) != 0
}

// giveUpWindows makes later connections do without memory windows, and returns the
// error for the one whose bind has failed. That one is lost: its queue pair is in
// a shared domain, where only a window keeps exposed memory to one peer.
func (a *adapter) giveUpWindows(cause error) error {
	a.windows.Store(false)
	return fmt.Errorf("%w: %s: %w", ErrWindow, a.name, cause)
}

// nextVector deals out the device's completion vectors in turn, so that its
// interrupts do not all land on one CPU.
func (a *adapter) nextVector() int {
	vectors := uint32(max(a.verbs.num_comp_vectors, 1))
	return int(a.queues.Add(1) % vectors)
}
