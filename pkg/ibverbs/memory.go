package ibverbs

// #include "shim.h"
import "C"

import (
	"errors"
	"math"
	"sync"
	"sync/atomic"
	"unsafe"
)

// relaxedOrdering lets the device's accesses to a region pass each other on the
// PCIe bus. A completion still follows all the data before it. So it is safe for
// local access, where a completion says when memory may be touched.
const relaxedOrdering = C.RV_IBV_ACCESS_RELAXED_ORDERING

// bindID marks the work request that binds a window.
const bindID = math.MaxUint64

// Group lets connections on one device share registrations for local access.
// What each exposes stays its own, behind a memory window bound to its queue
// pair. On a device without such windows the connections share nothing.
// The zero value is ready for use.
type Group struct {
	mu      sync.Mutex
	domains map[*adapter]*domain
}

// domain is a protection domain. It lives only as long as its connections, so
// nothing that was registered with a removed device is used when it returns.
type domain struct {
	adapter *adapter
	pd      *C.struct_rv_ibv_pd
	group   *Group
	users   int // under group.mu

	mu     sync.Mutex
	shared []*C.struct_rv_ibv_mr
}

func (g *Group) join(a *adapter) (*domain, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	d := g.domains[a]
	if d == nil {
		pd, errno := C.rv_ibv_alloc_pd(a.verbs)
		if pd == nil {
			return nil, failed("ibv_alloc_pd", errno)
		}
		if g.domains == nil {
			g.domains = map[*adapter]*domain{}
		}
		d = &domain{adapter: a, pd: pd, group: g}
		g.domains[a] = d
	}
	d.users++
	return d, nil
}

func (d *domain) leave() error {
	d.group.mu.Lock()
	defer d.group.mu.Unlock()
	d.users--
	if d.users > 0 {
		return nil
	}
	delete(d.group.domains, d.adapter)
	err := deregister(d.shared)
	return errors.Join(err, check("ibv_dealloc_pd", C.rv_ibv_dealloc_pd(d.pd)))
}

// register always allows local writes: pinning for reads alone may pin the zero
// page in place of one that the program has yet to fill.
func (d *domain) register(mem []byte, access C.int) (*C.struct_rv_ibv_mr, error) {
	if d == nil {
		return nil, errNotOpen
	}
	if len(mem) == 0 {
		return nil, errors.New("cannot register empty memory")
	}
	access |= C.RV_IBV_ACCESS_LOCAL_WRITE
	mr, errno := C.rv_ibv_reg_mr(d.pd, unsafe.Pointer(&mem[0]), C.size_t(len(mem)), access)
	if mr == nil && access&relaxedOrdering != 0 {
		// A driver should ignore the flag if it does not know it, but some refuse it.
		return d.register(mem, access&^relaxedOrdering)
	}
	if mr == nil {
		return nil, failedToLock("ibv_reg_mr", len(mem), errno)
	}
	registered.Add(int64(len(mem)))
	return mr, nil
}

func deregister(regions []*C.struct_rv_ibv_mr) (err error) {
	for _, mr := range regions {
		registered.Add(-int64(mr.length))
		err = errors.Join(err, check("ibv_dereg_mr", C.rv_ibv_dereg_mr(mr)))
	}
	return err
}

// memory is what a connection has registered.
type memory struct {
	domain  *domain
	window  *C.struct_rv_ibv_mw // set exactly if the domain may have other users
	regions []*C.struct_rv_ibv_mr
	exposed bool
	binding atomic.Bool // the window's bind is posted, and no send has completed since
}

// open joins the domain of g if a window can be had, and else makes one of its own.
func (m *memory) open(a *adapter, g *Group) (err error) {
	if g != nil && a.windows.Load() {
		d, err := g.join(a)
		if err != nil {
			return err
		}
		m.window = C.rv_alloc_mw(a.verbs, d.pd)
		if m.window != nil {
			m.domain = d
			return nil
		}
		if err := d.leave(); err != nil {
			return err
		}
	}
	m.domain, err = new(Group).join(a)
	return err
}

func (m *memory) closeWindow() error {
	if m.window == nil {
		return nil
	}
	return check("ibv_dealloc_mw", C.rv_dealloc_mw(m.domain.adapter.verbs, m.window))
}

func (m *memory) close() error {
	if m.domain == nil {
		return nil
	}
	err := deregister(m.regions)
	return errors.Join(err, m.domain.leave())
}

// Register locks mem for local access until Close, and returns its key.
// If the memlock limit is in the way, the error is a [MemlockError].
func (c *Conn) Register(mem []byte) (key uint32, err error) {
	mr, err := c.domain.register(mem, relaxedOrdering)
	if err != nil {
		return 0, err
	}
	c.regions = append(c.regions, mr)
	return uint32(mr.lkey), nil
}

// RegisterShared is Register, but does the work once for all connections of the
// [Group] on this device, and mem stays registered until the last of them is
// closed. It may be called from any goroutine.
func (c *Conn) RegisterShared(mem []byte) (key uint32, err error) {
	d := c.domain
	if d == nil {
		return 0, errNotOpen
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, mr := range d.shared {
		if mr.addr == unsafe.Pointer(unsafe.SliceData(mem)) && int(mr.length) == len(mem) {
			return uint32(mr.lkey), nil
		}
	}
	mr, err := d.register(mem, relaxedOrdering)
	if err != nil {
		return 0, err
	}
	d.shared = append(d.shared, mr)
	return uint32(mr.lkey), nil
}

// Expose is Register, and also lets this connection's peer write to mem: no
// other peer can, even with the key. Call it once, when connected and not beside
// Send, and tell the peer through this connection, which orders the two.
// If the device's memory windows turn out not to work, this call or one of the
// next fails with [ErrWindow].
func (c *Conn) Expose(mem []byte) (key uint32, remote Remote, err error) {
	if !c.connected || c.exposed {
		return 0, Remote{}, errors.New("expose memory once, on a connection that is connected")
	}
	access := C.int(C.RV_IBV_ACCESS_REMOTE_WRITE)
	if c.window != nil {
		access = C.RV_IBV_ACCESS_MW_BIND
	}
	if c.info.RelaxedOrdering {
		access |= relaxedOrdering
	}
	mr, err := c.domain.register(mem, access)
	if err != nil {
		return 0, Remote{}, err
	}
	c.regions = append(c.regions, mr)
	c.exposed = true
	remote = Remote{Addr: address(mem), Key: uint32(mr.rkey)}
	if c.window != nil {
		remote.Key, err = c.bindWindow(mr, mem)
	}
	return uint32(mr.lkey), remote, err
}

// bindWindow opens mem, which is all of mr, to this queue pair, and returns the key for the peer.
func (c *Conn) bindWindow(mr *C.struct_rv_ibv_mr, mem []byte) (uint32, error) {
	// As ibv_inc_rkey: the low byte is ours, and must change with each binding.
	rkey := c.window.rkey&^0xff | (c.window.rkey+1)&0xff
	bind := C.struct_rv_ibv_send_wr{
		wr_id: bindID, opcode: C.RV_IBV_WR_BIND_MW, mw: c.window, mw_rkey: rkey, mw_mr: mr,
		mw_addr: C.uint64_t(address(mem)), mw_length: C.uint64_t(len(mem)), mw_access: C.RV_IBV_ACCESS_REMOTE_WRITE,
	}
	c.binding.Store(true)
	if err := check("ibv_post_send", C.rv_post_send(c.qp, &bind)); err != nil {
		return 0, c.failedPost(err)
	}
	return uint32(rkey), nil
}

// bindFailed says whether wc, the first failed completion, is the bind's fault.
// Soft-RoCE does not blame the bind: it flushes all requests, in any order.
func (m *memory) bindFailed(wc *C.struct_rv_ibv_wc) bool {
	if wc.status == C.RV_IBV_WC_WR_FLUSH_ERR {
		return m.binding.Load()
	}
	return m.window != nil && wc.wr_id == bindID
}

func address(p []byte) uint64 { return uint64(uintptr(unsafe.Pointer(unsafe.SliceData(p)))) }
