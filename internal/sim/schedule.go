package sim

import (
	"bytes"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr"
)

// plan is what a seed decides at the outset. Each run has only some kinds of
// fault, so that rare mixes get their turn.
type plan struct {
	members, copies, paths, depth int
	chunk                         int
	size, maxSize                 int64
	hotSectors, longest           int

	flushes, jitter, cacheMisses, aim float64
	tearing, copyOnWrite, queues      bool
	waitTimeout                       time.Duration
	syncRate                          int64
	faults                            []fault
	budget                            int
	// victim, if set, is the only host that faults strike. The pool can do without it,
	// so the client must see no error and no long stall.
	victim *host
}

func (w *world) drawPlan() {
	p := &w.plan
	p.members = pick(w, 1, 2, 2, 2, 3, 3, 3, 3, 4, 4)
	p.copies = w.rng.IntN(p.members + 1)
	p.paths, p.depth = pick(w, 1, 1, 1, 2), pick(w, 1, 2, 4, 16)
	p.queues = p.depth == 4
	p.chunk, p.longest = pick(w, 4096, 4096, 8192), 64
	p.size = int64(p.chunk*pick(w, 4, 12, 40) - pick(w, 0, 0, sectorSize))
	if w.chance(0.02) { // requests and chunks of several pieces
		p.chunk, p.size, p.longest = 256<<10, 640<<10, 700
	}
	p.maxSize, p.hotSectors = p.size+128*sectorSize, 24
	p.flushes, p.jitter = pick(w, 0.02, 0.1, 0.25), pick(w, 0, 0.01, 0.05)
	p.cacheMisses, p.aim = pick(w, 0.1, 0.9), pick(w, 0.2, 0.6, 0.9)
	p.tearing, p.copyOnWrite = w.chance(0.3), w.chance(0.1)
	p.waitTimeout = pick(w, 0, 0, 0, 2*time.Second)
	p.syncRate = pick(w, 0, 0, int64(p.chunk), 50*int64(p.chunk))
	p.budget = 2 + w.rng.IntN(14)
	for range 2 + w.rng.IntN(5) {
		p.faults = append(p.faults, pick(w, faults...))
	}
	// Most mistakes in replication need a crash to show.
	p.faults = append(p.faults, pick(w, faults[:5]...))
}

func (w *world) play() {
	w.drawPlan()
	w.note("plan: %d members, W %d, %d paths, depth %d, chunks of %d, %d bytes", w.plan.members, w.plan.copies, w.plan.paths,
		w.plan.depth, w.plan.chunk, w.plan.size)
	w.create(w.chance(0.1))
	w.serve(nil, false)
	if w.converge(); w.failure == nil && w.plan.syncRate != 0 {
		_ = w.current.pool.SetSyncRate(context.Background(), w.plan.syncRate) // it is only for variety
	}
	if w.failure == nil && w.plan.members > 1 && w.chance(0.06) {
		w.rollBack()
	}
	if w.failure == nil && w.chance(0.12) {
		w.pickVictim()
	}
	w.storm()
	w.converge()
	w.plan.victim = nil
	if w.failure == nil && w.unfinished != nil {
		w.finishOperation()
	}
	if w.failure == nil && w.chance(0.5) {
		// What has converged must stay so through one more loss of all caches.
		for _, h := range w.hosts {
			h.powerCut()
		}
		w.current.crash(false)
		w.converge()
	}
}

// create makes the pool, under faults if it is told to, and then again without.
func (w *world) create(stormy bool) {
	w.oracle = newOracle(int(w.plan.maxSize / sectorSize))
	cfg := rmr.CreateConfig{Name: poolName, Size: w.plan.size, ChunkSize: w.plan.chunk, MinCopies: w.plan.copies}
	for range w.plan.members {
		cfg.Members = append(cfg.Members, w.addHost().paths())
	}
	for again := false; ; again, stormy = true, false {
		w.calm()
		w.startAll()
		g := w.newGateway("")
		if w.stormy, w.creating = stormy, true; stormy {
			w.count("creations under faults")
			w.trap = trap{on: onDurableWrite, left: 1 + w.rng.IntN(6*w.plan.members)}
		}
		err := g.client.Create(context.Background(), cfg)
		w.note("create: %v", err)
		if stormy {
			w.calm()
			w.rt.Sleep(20 * time.Second) // for the messages that are still on their way
		}
		done := err == nil && !g.dead || err != nil && again && strings.Contains(err.Error(), "exists already")
		if g.crash(false); !done && !stormy {
			w.fail("create: %w", err)
		}
		if done || !stormy {
			w.creating, w.gateways = false, nil
			return
		}
	}
}

func (w *world) pickVictim() {
	if status := w.current.pool.Status(); status.MinCopies < len(status.Members) && !w.cachesLost {
		w.count("schedules with one victim")
		w.plan.victim, w.plan.jitter, w.plan.tearing = pick(w, w.hosts...), 0, false
		w.plan.faults = slices.DeleteFunc(slices.Clone(faults), func(f fault) bool { return !f.local })
	}
}

func (w *world) storm() {
	w.stormy = w.failure == nil
	for w.plan.budget > 0 && w.failure == nil {
		w.load()
		w.rt.Sleep(w.span(20 * time.Millisecond))
		w.strike(pick(w, w.hosts...))
		for range w.rng.IntN(4) {
			w.rt.Sleep(w.span(pick(w, time.Second, time.Second, 12*time.Second)))
			w.compareCopies()
			w.load()
		}
		w.keepServed()
	}
	w.rt.Sleep(w.span(10 * time.Second))
}

// calm stops all faults.
func (w *world) calm() {
	w.stormy, w.network.cuts = false, nil
	for _, h := range w.hosts {
		h.stuckUntil, h.slowUntil, h.badSector = 0, 0, 0
		clear(h.failing[:])
		h.medium.SetLimit(0)
	}
	w.wake()
}

func (w *world) startAll() {
	for slices.ContainsFunc(w.hosts, func(h *host) bool { return h.proc == nil || !h.proc.ready }) && w.failure == nil {
		for _, h := range w.hosts {
			h.start()
		}
		w.rt.Sleep(20 * time.Millisecond)
	}
}

// converge stops the faults, and demands a healthy pool with the right data in every copy.
func (w *world) converge() {
	w.note("calm")
	w.calm()
	var last rmr.Status
	for deadline, wait := w.rt.Elapsed()+5*time.Minute, 10*time.Millisecond; w.failure == nil; wait = min(2*wait, time.Second) {
		if w.rt.Elapsed() > deadline {
			w.fail("%w: %s: %s: %+v", ErrStuck, last.State, last.Reason, last.Members)
		}
		w.startAll()
		w.keepServed()
		w.rt.Sleep(wait)
		for _, g := range slices.Backward(w.gateways) {
			if g.alive() {
				last = g.pool.Status()
				w.undoOperations(g, last)
			}
		}
		if w.verify() {
			return
		}
	}
}

func (w *world) undoOperations(g *gateway, status rmr.Status) {
	ctx := context.Background()
	if status.State == rmr.Degraded && (status.SyncPaused || status.SyncRate != 0) {
		w.spawn(func() { _, _ = g.pool.PauseSync(ctx, false), g.pool.SetSyncRate(ctx, 0) })
	}
	for _, m := range status.Members {
		if m.State == rmr.MemberMaintenance {
			w.spawn(func() { _ = g.pool.EnableMember(ctx, m.ID) })
		}
	}
}

// verify reads and compares everything, and reports whether the pool was ready for that.
func (w *world) verify() bool {
	g := w.current
	ready := func() bool {
		return g.alive() && g == w.current && g.inFlight == 0 && g.pool.Status().State == rmr.Healthy &&
			!slices.ContainsFunc(w.gateways, func(other *gateway) bool { return other != g && other.alive() })
	}
	if !ready() {
		return false
	}
	before := w.tally["requests"]
	g.size = g.pool.Status().Size
	g.read(0, int(g.size/sectorSize))
	w.within(time.Minute, func() bool { return g.inFlight == 0 })
	return ready() && w.tally["requests"] > before && w.compareCopies() == len(g.pool.Status().Members)
}

// compareCopies checks, if no write is in flight, that the complete members are
// identical (P3). It returns how many it could look at.
func (w *world) compareCopies() (copies int) {
	g := w.current
	if !g.alive() || g.changing > 0 {
		return 0
	}
	status := g.pool.Status()
	var first *host
	var want []byte
	for _, h := range w.hosts {
		info, ok := h.info()
		if !ok || status.State == rmr.Waiting || !info.Joined || info.View != status.View || info.State != "complete" {
			continue
		}
		if copies++; first == nil {
			first, want = h, h.data(status.Size)
			continue
		}
		w.count("comparisons of copies")
		if got := h.data(status.Size); !bytes.Equal(got, want) {
			at := 0
			for got[at] == want[at] {
				at++
			}
			w.fail("P3: %s and %s are complete, and differ in sector %d", first.name, h.name, at/sectorSize)
		}
	}
	return copies
}

// rollBack puts an old image in the place of one member's store. If that leaves
// the pool unable to prove anything, an operator recovers it from another.
func (w *world) rollBack() {
	h := pick(w, w.hosts...)
	w.count("rollbacks")
	w.load()
	w.rt.Sleep(w.span(time.Second))
	w.note("take an image of %s", h.name)
	image := h.medium.Snapshot()
	for range 4 {
		w.current.change(w.rng.IntN(w.plan.hotSectors), 1, false, true)
		w.load()
		w.rt.Sleep(4 * time.Second)
	}
	everything := w.chance(0.6)
	if everything {
		w.current.crash(false)
		for _, other := range w.hosts {
			other.die(false)
		}
	}
	w.note("put the image of %s back", h.name)
	h.die(false)
	h.medium.Restore(image)
	w.startAll()
	if everything {
		g := w.serve(nil, false)
		w.rt.Sleep(2 * time.Second)
		if status := g.pool.Status(); status.State == rmr.Waiting {
			from := 1 + (slices.Index(w.hosts, h)+1)%len(w.hosts)
			w.count("recoveries")
			if err := g.pool.Recover(context.Background(), from); err != nil {
				w.fail("recover: %w", err)
			}
		}
	}
	w.converge()
}
