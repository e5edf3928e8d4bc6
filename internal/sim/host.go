package sim

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/rmr-nbd/rmr/internal/sim/simdisk"
	"github.com/rmr-nbd/rmr/pkg/rmr/node"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

const maxHosts = 5

// host is a storage machine. Its disks outlive its processes.
type host struct {
	w      *world
	name   string
	stores []*store // one for each pool
	boot   uint8
	old    bool     // it makes stores of format 1
	proc   *process // nil while it is down
	brake  brake
}

// process is one run of a storage daemon.
type process struct {
	*host
	net      *rtrs.MemHost
	endpoint *rtrs.Endpoint
	node     *node.Node
	dead     bool
	ready    bool // it has started, and is not stopping
	saved    bool // it has stopped in order
}

func (w *world) addHost() *host {
	h := &host{w: w, name: fmt.Sprintf("n%d", len(w.hosts)+1), boot: 1, old: w.chance(w.plan.oldShare)}
	for _, p := range w.pools {
		h.stores = append(h.stores, newStore(p, h))
	}
	w.hosts = append(w.hosts, h)
	return h
}

func (h *host) paths() []rtrs.Addr {
	paths := make([]rtrs.Addr, h.w.plan.paths)
	for i := range paths {
		paths[i] = rtrs.Addr{Scheme: rtrs.SchemeMem, Host: h.name, Port: i + 1}
	}
	return paths
}

func (h *host) up() bool { return h.proc != nil && h.proc.ready }

func (h *host) down() bool { return !h.up() }

// hostsBut returns all hosts but one.
func (w *world) hostsBut(h *host) []*host {
	return slices.DeleteFunc(slices.Clone(w.hosts), func(other *host) bool { return other == h })
}

// startAll returns when every host is up.
func (w *world) startAll() {
	for slices.ContainsFunc(w.hosts, (*host).down) && !w.failed() {
		for _, h := range w.hosts {
			h.start()
		}
		w.rt.Sleep(20 * time.Millisecond)
	}
}

func (h *host) start() {
	if h.proc != nil {
		return
	}
	w := h.w
	w.note("start %s", h.name)
	p := &process{host: h, net: w.net.Host(h.name)}
	h.proc = p
	p.endpoint = rtrs.NewEndpoint(rtrs.Config{Runtime: w.rt, Name: h.name, Mem: p.net})
	var err error
	p.node, err = node.New(node.Config{
		Endpoint: p.endpoint, Runtime: w.rt, Log: w.logger(h.name, &p.dead), Listen: h.paths(), Storage: p, Boot: [16]byte{h.boot},
		ChecksumMemory: w.plan.checksumMemory, NoChecksums: h.old,
	})
	if err != nil {
		w.fail("%s: %w", h.name, err)
		return
	}
	w.spawn(p.run)
}

func (p *process) run() {
	defer p.endpoint.Close()
	for _, s := range p.stores {
		p.attach(s)
	}
	if !p.dead {
		p.w.rt.Uninterrupted(p.listen)
	}
	p.w.until(func() bool { return !p.ready })
	err := p.node.Close() // what an orderly stop could not save must be safe to lose
	p.saved = err == nil
	if !p.dead {
		p.die(false)
	}
}

// attach tries to open a store until that works, or there is none.
func (p *process) attach(s *store) {
	for !p.dead {
		err := p.node.Attach(s.pool.name, s.openForNode(p))
		if err == nil || errors.Is(err, node.ErrNoStore) {
			return
		}
		if causes := s.pool.causes; !p.dead && !causes.ioErrors && !causes.filled {
			s.pool.fail("%s cannot open its store: %w", p.name, err)
		}
		p.w.within(time.Second, func() bool { return p.dead })
	}
}

func (p *process) listen() {
	if err := p.node.Listen(); err != nil {
		p.w.fail("%s: %w", p.name, err)
	}
	p.ready = true
}

// Provide, Discard and Explain make a process a node.Storage.
func (p *process) Provide(pool string) (node.Disk, error) {
	if p.dead {
		return nil, simdisk.ErrKilled
	}
	s := p.storeOf(pool)
	if s.letGo {
		return nil, p.takeBack(s)
	}
	return s.openForNode(p), nil
}

// Discard follows the erasing of a store. If its file has been moved, it also plays the operator
// who removes that.
func (p *process) Discard(pool string) error {
	p.storeOf(pool).letGo = false
	return nil
}

func (p *process) Explain(string) error { return nil }

// stop begins an orderly stop.
func (h *host) stop() {
	if h.down() {
		return
	}
	h.w.note("stop %s", h.name)
	h.proc.ready = false
	h.w.wake()
}

func (h *host) kill(silent bool) {
	h.w.note("kill %s", h.name)
	h.die(silent)
}

// die ends the process at once, and leaves the caches.
func (h *host) die(silent bool) {
	p := h.proc
	if p == nil {
		return
	}
	h.proc = nil
	p.dead = true
	p.ready = false
	for _, s := range h.stores {
		s.loseProcess()
		s.crashed = s.crashed || !p.saved
	}
	p.net.Kill(silent)
	h.w.wake()
}

func (h *host) powerCut() {
	w := h.w
	tear := w.plan.tearing && w.chance(0.5)
	w.note("power cut on %s, tearing: %v", h.name, tear)
	for _, s := range h.stores {
		s.losePower(tear)
	}
	h.boot++
	h.die(w.chance(0.4))
}

func (p *process) storeOf(pool string) *store {
	i := slices.IndexFunc(p.stores, func(s *store) bool { return s.pool.name == pool })
	return p.stores[i]
}
