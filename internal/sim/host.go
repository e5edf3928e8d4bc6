package sim

import (
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/rmr-nbd/rmr/internal/sim/simdisk"
	"github.com/rmr-nbd/rmr/pkg/rmr/node"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

const dataOffset = 1 << 20

// host is a storage machine. Its disk outlives its processes.
type host struct {
	w      *world
	name   string
	medium *simdisk.Medium
	boot   uint8
	proc   *process // nil while it is down

	stuckUntil, slowUntil time.Duration
	failing               [simdisk.OpTry]int // how many of the next calls fail
	badSector             int64              // where reads fail until it is written, or 0
	// unrecorded is the number of writes to a superblock that must yet succeed before
	// a failed flush is sure to be on record.
	unrecorded int
	durables   [][2]int64 // durable writes under way
}

type process struct {
	*host
	net      *rtrs.MemHost
	endpoint *rtrs.Endpoint
	node     *node.Node
	dead     bool
	ready    bool // it has started, and is not stopping
}

func (w *world) addHost() *host {
	h := &host{w: w, name: fmt.Sprintf("n%d", len(w.hosts)+1), boot: 1}
	h.medium = simdisk.New(simdisk.Options{CopyOnWrite: w.plan.copyOnWrite, Seed: w.rng.Uint64()})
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
		OnCommand: func(_ string, payload []byte) ([]byte, error) { return append([]byte(h.name+":"), payload...), nil },
	})
	if err != nil {
		w.fail("%s: %w", h.name, err)
		return
	}
	w.spawn(p.run)
}

func (p *process) run() {
	w := p.w
	defer p.endpoint.Close()
	for !p.dead {
		err := p.node.Attach(poolName, p.openDisk())
		if err == nil || errors.Is(err, node.ErrNoStore) {
			break
		}
		if !p.dead && !w.ioErrors && !w.filled {
			w.fail("%s cannot open its store: %w", p.name, err)
		}
		w.within(time.Second, func() bool { return p.dead })
	}
	if !p.dead {
		if err := p.node.Listen(); err != nil {
			w.fail("%s: %w", p.name, err)
		}
		p.ready = true
	}
	w.until(func() bool { return !p.ready })
	_ = p.node.Close() // what an orderly stop could not save must be safe to lose
	if !p.dead {
		p.die(false)
	}
}

func (p *process) Provide(string) (node.Disk, error) {
	if p.dead {
		return nil, simdisk.ErrKilled
	}
	return p.openDisk(), nil
}

func (p *process) Discard(string) error { return nil }
func (p *process) Explain(string) error { return nil }

// stop begins an orderly stop.
func (h *host) stop() {
	if h.proc != nil && h.proc.ready {
		h.w.note("stop %s", h.name)
		h.proc.ready = false
		h.w.wake()
	}
}

// die ends the process at once, and leaves the cache.
func (h *host) die(silent bool) {
	p := h.proc
	if p == nil {
		return
	}
	h.proc, p.dead, p.ready, h.durables = nil, true, false, nil
	h.medium.Kill()
	p.net.Kill(silent)
	if h.unrecorded > 0 && h.w.plan.victim == nil {
		// This is the one loss that nothing can show; see "Limits" in docs/replication.md.
		h.w.note("%s died before it could record a failed flush", h.name)
		h.w.count("deaths before a failed flush was recorded")
		h.w.oracle.excuse()
	}
	h.w.wake()
}

func (h *host) powerCut() {
	w := h.w
	tear := w.plan.tearing && w.chance(0.5)
	w.note("power cut on %s, tearing: %v", h.name, tear)
	for _, r := range h.durables {
		if tear {
			w.count("torn writes")
		}
		for s := (r[0] - dataOffset) / sectorSize; tear && s >= 0 && s < min((r[1]-dataOffset)/sectorSize, int64(len(w.oracle.sectors))); s++ {
			w.oracle.sectors[s].torn = len(w.oracle.sectors[s].versions)
		}
	}
	h.medium.PowerCut(w.rng, tear)
	h.boot++
	h.unrecorded, w.cachesLost = 0, true
	h.die(w.chance(0.4))
}

var errInjected = fmt.Errorf("injected: %w", syscall.EIO)

// hook gives each call to the disk its duration and its faults.
func (p *process) hook(op simdisk.Op, off, n int64) error {
	w, h := p.w, p.host
	bad := h.badSector != 0 && off <= h.badSector && h.badSector < off+n
	if op == simdisk.OpTry {
		if bad || w.rt.Elapsed() < max(h.stuckUntil, h.slowUntil) || w.chance(w.plan.cacheMisses) {
			return syscall.EAGAIN
		}
		return nil
	}
	if p.dead {
		return simdisk.ErrKilled
	}
	if op == simdisk.OpWriteDurable {
		r := [2]int64{off, off + n}
		h.durables = append(h.durables, r)
		defer func() {
			if i := slices.Index(h.durables, r); i >= 0 && !p.dead {
				h.durables = slices.Delete(h.durables, i, i+1)
			}
		}()
		w.trap.step(w, onDurableWrite, h)
	} else if op != simdisk.OpReserve {
		w.trap.step(w, onDiskCall, h)
	}
	p.linger(op)
	switch {
	case p.dead:
		return simdisk.ErrKilled
	case h.failing[op] > 0:
		h.failing[op]--
		w.note("%s: %v of %d bytes at %d fails", h.name, op, n, off-dataOffset)
		if op == simdisk.OpSync {
			h.unrecorded = 1 + 3*min(1, len(h.durables))
		}
		return errInjected
	case bad && op == simdisk.OpRead:
		w.count("reads of a bad sector")
		return errInjected
	case bad && op != simdisk.OpReserve && op != simdisk.OpSync:
		h.badSector = 0
	case op == simdisk.OpWriteDurable && off < dataOffset && !w.plan.copyOnWrite:
		h.unrecorded = max(h.unrecorded-1, 0)
	}
	return nil
}

func (p *process) linger(op simdisk.Op) {
	w := p.w
	switch {
	case w.stormy && w.chance(w.plan.jitter):
		w.rt.Sleep(w.span(100 * time.Millisecond))
	case op != simdisk.OpReserve:
		w.rt.Sleep(time.Duration(w.rng.IntN(400)) * time.Microsecond)
	}
	for !p.dead && w.rt.Elapsed() < p.stuckUntil {
		w.rt.Sleep(200 * time.Millisecond)
	}
	for !p.dead && op == simdisk.OpSync && w.rt.Elapsed() < p.slowUntil {
		p.medium.Tick()
		w.rt.Sleep(200 * time.Millisecond)
	}
}

// info describes the host's store, if it is running and has one.
func (h *host) info() (info node.Info, ok bool) {
	if h.proc != nil && h.proc.ready {
		if all := h.proc.node.Status(); len(all) == 1 {
			return all[0], true
		}
	}
	return info, false
}

func (h *host) data(size int64) []byte {
	p := make([]byte, size)
	h.medium.Peek(p, dataOffset)
	return p
}
