package sim

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// pool is all that the simulator knows of one pool.
type pool struct {
	w      *world
	name   string
	index  int // in the world's pools, and in each host's stores
	oracle *oracle
	album  album
	causes causes
	// punching is the share of its disks that can punch holes.
	punching float64

	attachments []*attachment
	current     *attachment // the last that has begun to serve

	// assignee is the host for which all gateways serve once the assignment scenario has ended.
	// unassigned is one that must not serve.
	assignee, unassigned string

	// unfinished is the last operation that the end of its gateway cut short.
	unfinished *operation
	// recovery is set while an operator tries to recover the pool.
	recovery *recovery
	// bystander is set while only another pool's disks have faults.
	bystander bool

	harmed map[int64]*harm // by block
	// staged is set while a scenario of rot.go keeps all corruption decidable.
	staged       bool
	upgradeBegun bool
}

// causes says which errors the faults so far can explain.
type causes struct {
	cachesLost, filled, ioErrors, rivals, recovered, corrupted bool
}

func (w *world) addPool() {
	index := len(w.pools)
	p := &pool{w: w, name: fmt.Sprintf("vol%d", index+1), index: index, harmed: map[int64]*harm{}}
	p.punching = pick(w, 1, 1, 1, 1, 0.6, 0)
	p.oracle = newOracle(int(w.plan.maxSize / sectorSize))
	p.oracle.last = uint32(index) << 24 // so that a write that strays into another pool shows
	w.pools = append(w.pools, p)
}

func (p *pool) fail(format string, args ...any) {
	p.w.fail("%w (pool %s)", fmt.Errorf(format, args...), p.name)
}

func (p *pool) storeOn(h *host) *store { return h.stores[p.index] }

// storeAt returns the store of the member with an address.
func (p *pool) storeAt(address string) *store {
	i := slices.IndexFunc(p.w.hosts, func(h *host) bool { return rtrs.FormatPaths(h.paths()) == address })
	return p.storeOn(p.w.hosts[i])
}

// newest returns the attachment that was opened last, or nil.
func (p *pool) newest() *attachment {
	if len(p.attachments) == 0 {
		return nil
	}
	return p.attachments[len(p.attachments)-1]
}

// attached reports whether a gateway serves the pool, or would if it could.
func (p *pool) attached() bool {
	return slices.ContainsFunc(p.attachments, func(a *attachment) bool { return a.alive() && !a.idle() })
}

func (p *pool) hasSpareCopy() bool {
	status := p.current.status()
	return status.MinCopies < len(dataMembers(status))
}

// create makes the pool, first under faults if it is told to, and then without.
func (p *pool) create(stormy bool) {
	w := p.w
	cfg := rmr.CreateConfig{Name: p.name, Size: w.plan.size, ChunkSize: w.plan.chunk, MinCopies: w.rng.IntN(w.plan.members + 1)}
	for _, h := range w.hosts[:w.plan.members] {
		cfg.Members = append(cfg.Members, h.paths())
	}
	if w.plan.witnesses && w.chance(0.85) {
		cfg.Witness = w.hosts[w.plan.members].paths()
		cfg.MinCopies = pick(w, 0, 0, 1, cfg.MinCopies)
	}
	w.creating = true
	defer func() {
		w.creating = false
		w.gateways = nil
	}()
	if stormy {
		created := p.createUnderFaults(cfg)
		if created {
			return
		}
	}
	w.startAll()
	g := w.newGateway("")
	err := g.client.Create(context.Background(), cfg)
	w.note("create %s with W %d: %v", p.name, cfg.MinCopies, err)
	g.crash(false)
	if err == nil || stormy && strings.Contains(err.Error(), "exists already") {
		return
	}
	p.fail("create: %w", err)
}

func (p *pool) createUnderFaults(cfg rmr.CreateConfig) (created bool) {
	w := p.w
	w.count("creations under faults")
	w.startAll()
	g := w.newGateway("")
	w.stormy = true
	w.trap = trap{on: onDurableWrite, left: 1 + w.rng.IntN(6*w.plan.members)}
	err := g.client.Create(context.Background(), cfg)
	w.note("create %s with W %d, under faults: %v", p.name, cfg.MinCopies, err)
	w.calm()
	w.rt.Sleep(20 * time.Second) // for the messages that are still on their way
	created = err == nil && !g.dead
	g.crash(false)
	return created
}
