package sim

import (
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr"
)

// plan is what a seed decides at the outset. Each run has only some kinds of
// fault, so that rare mixes get their turn.
type plan struct {
	// The pools. Each has its own W.
	pools, members int
	chunk          int
	size, maxSize  int64
	syncRate       int64

	// The gateways and their load.
	paths, depth int
	waitTimeout  time.Duration
	keepSlow     bool
	longest      int // request, in sectors
	flushes      float64

	// The disks.
	cacheMisses         float64
	copyOnWrite, queues bool
	files               bool

	// The checksums.
	oldShare       float64 // of the hosts that make stores of format 1
	checksumMemory int64
	corrupting     bool
	wholeBlocks    float64 // the share of requests that are aligned to blocks

	snapshots bool
	// severalHosts has standbys, and perhaps witnesses and migratable gateways too.
	severalHosts, witnesses, migrating bool
	// limits are those that an operator may give the pools.
	limits []rmr.Limits

	// prelude, if set, is a scripted scenario that comes before the storm.
	prelude func(*world)
	weather
}

// weather says which faults strike.
type weather struct {
	faults  []fault
	budget  int     // how many are left
	aim     float64 // the share that is aimed at what an earlier one has set going
	jitter  float64 // the share of messages and disk calls that are late
	tearing bool
	// victim, if set, is the only host that faults strike. The pools can do without it,
	// so their clients must see no error and no long stall.
	victim *host
}

// hotSectors is the number of sectors at the start of a pool on which many requests meet.
const hotSectors = 24

func (w *world) drawPlan() {
	p := &w.plan
	p.pools = 1
	if w.chance(0.1) {
		p.pools = pick(w, 2, 2, 2, 3)
	}
	p.members = pick(w, 1, 2, 2, 2, 3, 3, 3, 3, 4, 4)
	p.paths = pick(w, 1, 1, 1, 2)
	p.depth = pick(w, 1, 2, 4, 16)
	p.waitTimeout = pick(w, 0, 0, 0, 2*time.Second)
	p.flushes = pick(w, 0.02, 0.1, 0.25)
	p.cacheMisses = pick(w, 0.1, 0.9)
	p.copyOnWrite = w.chance(0.1)
	p.queues = p.depth == 4
	w.drawWeather()
	w.drawHosts()
	w.drawChecksums()
	w.drawPrelude()
	w.drawShape()
	w.drawFiles()
	w.drawSnapshots()
	if w.chance(0.3) {
		w.rt.Preemption = pick(w, 0.01, 0.05, 0.2)
		w.count("schedules that switch at unlocks")
	}
}

func (w *world) drawWeather() {
	p := &w.plan
	p.budget = 2 + w.rng.IntN(14)
	p.aim = pick(w, 0.2, 0.6, 0.9)
	p.jitter = pick(w, 0, 0.01, 0.05)
	p.tearing = w.chance(0.3)
	for range 2 + w.rng.IntN(5) {
		p.faults = append(p.faults, pick(w, faults...))
	}
	// Most mistakes in replication need a crash to show.
	p.faults = append(p.faults, pick(w, faults[:crashFaults]...))
}

func (w *world) drawChecksums() {
	p := &w.plan
	p.checksumMemory = pick[int64](w, 0, 0, 0, 1)
	p.wholeBlocks = pick(w, 0.1, 0.5, 0.9)
	if w.chance(0.2) {
		p.oldShare = pick(w, 0.5, 1)
		w.count("schedules with stores of format 1")
	}
	if p.oldShare > 0 && w.chance(0.6) {
		p.faults = append(p.faults, upgradeFault, upgradeFault, pick(w, faults[powerCuts], faults[powerCuts+1]))
	}
	p.corrupting = w.chance(0.35) && !p.witnesses
	if !p.corrupting {
		return
	}
	w.count("schedules with corruption")
	p.budget += 3
	for range 2 + w.rng.IntN(3) {
		p.faults = append(p.faults, pick(w, corruptions...))
	}
}

func (w *world) drawPrelude() {
	p := &w.plan
	roll := w.rng.Float64()
	switch {
	case p.severalHosts:
		w.drawHostsPrelude()
	case roll > 0.3 && roll < 0.36 && p.members > 1:
		p.prelude = (*world).regainSecondCopy
	case roll > 0.36 && roll < 0.39 && p.members > 1 && p.oldShare == 0:
		p.prelude = (*world).tearRepair
	case roll > 0.39 && roll < 0.43 && p.members > 2:
		p.prelude = (*world).fetchRefusedWrite
	case roll < 0.06:
		p.prelude = (*world).rollBack
	case roll < 0.14:
		p.prelude = (*world).loseAndRecover
	case roll < 0.24 && p.oldShare == 0:
		p.prelude = (*world).stageRot
	case roll > 0.94 && p.pools == 1 && p.members > 1:
		p.prelude = (*world).slowDown
		p.keepSlow = w.chance(0.1)
	case roll > 0.5 && roll < 0.58:
		p.prelude = (*world).writeDuringResync
	case roll > 0.65 && p.pools > 1:
		p.prelude = (*world).isolate
	}
}

// drawFiles makes the stores of some schedules files. A device's queue rules that out.
func (w *world) drawFiles() {
	p := &w.plan
	p.files = !p.queues && w.chance(0.25)
	if !p.files {
		return
	}
	p.faults = append(p.faults, pick(w, fileFaults...), pick(w, fileFaults...))
	if p.prelude == nil && !p.severalHosts && w.chance(0.4) {
		p.prelude = (*world).truncate
	}
}

func (w *world) drawShape() {
	p := &w.plan
	p.chunk = pick(w, 4096, 4096, 8192)
	p.size = int64(p.chunk * pick(w, 4, 12, 40))
	p.longest = 64
	roll := w.rng.Float64()
	switch {
	case p.pools > 1 && roll < 0.5: // a resync can have as many fetches in flight as a session takes
		p.chunk = 4096
		p.size = 40 * 4096
	case p.pools == 1 && roll < 0.02: // requests and chunks of several pieces
		p.chunk = 256 << 10
		p.size = 640 << 10
		p.longest = 700
	case p.pools == 1 && roll < 0.04 && p.members > 1:
		p.chunk = 8192
		p.size = longResyncChunks * 8192
		p.faults = append(p.faults, longOutage, longOutage)
	case p.pools == 1 && roll < 0.055: // a table of several pages, or one that growth gives another
		p.chunk = 32 << 10
		p.size = pick[int64](w, pageSpan-blockSize, pageSpan+16*blockSize, 2*pageSpan+16*blockSize)
		p.checksumMemory = pick[int64](w, 0, 1, 1)
		w.count("schedules with a large table")
	}
	p.size -= pick[int64](w, 0, 0, sectorSize)
	p.maxSize = p.size + 128*sectorSize
	p.syncRate = pick(w, 0, 0, int64(p.chunk), 50*int64(p.chunk))
}
