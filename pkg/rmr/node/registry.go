package node

import (
	"slices"
	"sync/atomic"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// registry knows which store or label each pool has on a node, and who is changing
// that. It does no I/O, and its methods take its lock themselves.
type registry struct {
	rt sched.Runtime
	// members is replaced, never changed, so that the data path needs no lock.
	members atomic.Pointer[[]*member]

	mon        sched.Monitor
	labels     []label
	claimed    []string        // pools whose stores are being attached, made or removed
	unrecorded map[string]bool // pools whose disks failed a flush while being attached
	tasks      int
	closed     bool
}

// label is a disk that is set aside for a pool.
type label struct {
	pool string
	disk Disk
}

func newRegistry(rt sched.Runtime) *registry {
	g := &registry{rt: rt, unrecorded: map[string]bool{}}
	g.members.Store(new([]*member))
	g.mon.Init(rt)
	return g
}

func (g *registry) all() []*member { return *g.members.Load() }

func (g *registry) byID(id wire.ID) *member {
	for _, m := range g.all() {
		if m.meta.id == id {
			return m
		}
	}
	return nil
}

func (g *registry) byName(pool string) *member {
	for _, m := range g.all() {
		if m.meta.name == pool {
			return m
		}
	}
	return nil
}

func (g *registry) add(m *member) {
	g.mon.Lock()
	defer g.mon.Unlock()
	members := append(slices.Clone(g.all()), m)
	g.members.Store(&members)
	delete(g.unrecorded, m.meta.name)
}

func (g *registry) remove(m *member) {
	g.mon.Lock()
	defer g.mon.Unlock()
	members := slices.DeleteFunc(slices.Clone(g.all()), func(other *member) bool { return other == m })
	g.members.Store(&members)
}

func (g *registry) allLabels() []label {
	g.mon.Lock()
	defer g.mon.Unlock()
	return slices.Clone(g.labels)
}

// label returns the disk that is set aside for a pool, or nil.
func (g *registry) label(pool string) Disk {
	for _, l := range g.allLabels() {
		if l.pool == pool {
			return l.disk
		}
	}
	return nil
}

func (g *registry) addLabel(pool string, d Disk) {
	g.mon.Lock()
	defer g.mon.Unlock()
	g.labels = append(g.labels, label{pool, d})
}

func (g *registry) removeLabel(pool string) {
	g.mon.Lock()
	defer g.mon.Unlock()
	g.labels = slices.DeleteFunc(g.labels, func(l label) bool { return l.pool == pool })
}

// noteFailedFlush remembers a failure until a store of the pool has been added, and so
// has recorded it. The next attempt to attach the disk would not see it again.
func (g *registry) noteFailedFlush(pool string) {
	g.mon.Lock()
	defer g.mon.Unlock()
	g.unrecorded[pool] = true
}

func (g *registry) hasFailedFlush(pool string) bool {
	g.mon.Lock()
	defer g.mon.Unlock()
	return g.unrecorded[pool]
}

// claim gives one caller at a time the right to change which store a pool has.
func (g *registry) claim(pool string) (release func(), err error) {
	if err := wire.CheckName(pool); err != nil {
		return nil, err
	}
	g.mon.Lock()
	defer g.mon.Unlock()
	if g.closed {
		return nil, errStopping
	}
	if slices.Contains(g.claimed, pool) {
		return nil, wire.Refuse(wire.Busy, "the store of pool %s is being changed; try again", pool)
	}
	g.claimed = append(g.claimed, pool)
	return func() {
		g.mon.Lock()
		defer g.mon.Unlock()
		g.claimed = slices.DeleteFunc(g.claimed, func(s string) bool { return s == pool })
		g.mon.Broadcast()
	}, nil
}

// spawn runs f on a goroutine that empty waits for, unless the registry is closed.
func (g *registry) spawn(f func()) (started bool) {
	g.mon.Lock()
	defer g.mon.Unlock()
	if g.closed {
		return false
	}
	g.startTask(f)
	return true
}

// startTask is called with the lock held.
func (g *registry) startTask(f func()) {
	g.tasks++
	g.rt.Go(func() {
		f()
		g.mon.Lock()
		defer g.mon.Unlock()
		g.tasks--
		g.mon.Broadcast()
	})
}

// close refuses further claims and tasks.
func (g *registry) close() {
	g.mon.Lock()
	defer g.mon.Unlock()
	g.closed = true
}

// empty ends every member of a closed registry, and returns the errors and the labels.
// The members end side by side, so that a stuck disk costs only its own store the orderly stop.
func (g *registry) empty(end func(*member) error) ([]error, []label) {
	g.mon.Lock()
	defer g.mon.Unlock()
	g.mon.Until(func() bool { return len(g.claimed) == 0 })
	members := *g.members.Swap(new([]*member))
	errs := make([]error, len(members))
	for i, m := range members {
		g.startTask(func() { errs[i] = end(m) })
	}
	g.mon.Until(func() bool { return g.tasks == 0 })
	labels := g.labels
	g.labels = nil
	return errs, labels
}
