package sim

// Pools share nodes and sessions, but not disks. In this scenario only one pool's
// disks have faults. The other pools, the bystanders, must see no error, lose no
// member, answer each request promptly and resync at full speed.

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr"
)

const (
	// maxBystanderDelay is far above what a request takes, and below any time-out.
	maxBystanderDelay = 900 * time.Millisecond
	// maxBystanderResync allows for a few of the polls and checkpoints that pace a resync.
	maxBystanderResync = 5 * time.Second
	// maxSyncDepth is the most that a pool allows.
	maxSyncDepth = 32
)

func (w *world) isolate() {
	w.count("schedules with bystanders")
	sick := pick(w, w.pools...)
	bystanders := slices.DeleteFunc(slices.Clone(w.pools), func(p *pool) bool { return p == sick })
	var behind *host
	if len(w.hosts) > 1 && w.chance(0.7) {
		behind = pick(w, w.hosts...)
		w.fallBehind(behind)
	}
	if w.failed() {
		return
	}
	for _, p := range bystanders {
		w.note("%s is a bystander", p.name)
		p.bystander = true
	}
	if behind != nil {
		sick.resyncFromHungDisks(behind)
	}
	sick.ail()
	for _, p := range bystanders {
		p.mustGetOn()
	}
	for _, p := range bystanders {
		p.bystander = false
	}
	w.converge()
}

// fallBehind leaves a host with every chunk of every pool to fetch, and resync paused.
func (w *world) fallBehind(h *host) {
	ctx := context.Background()
	for _, p := range w.pools {
		open := p.current.open
		if !p.hasSpareCopy() {
			p.must(open.SetMinCopies(ctx, len(w.hosts)-1))
		}
		p.must(errors.Join(open.PauseSync(ctx, true), open.SetSyncRate(ctx, 0), open.SetSyncDepth(ctx, maxSyncDepth)))
	}
	h.kill(false)
	for _, p := range w.pools {
		p.current.write(0, p.current.sectors(), true)
		p.current.drain(time.Minute)
	}
	h.start()
	for _, p := range w.pools {
		p.awaitSyncing(h)
	}
	w.rt.Sleep(100 * time.Millisecond) // for the news of the joins to arrive
}

// must fails the run for an error of an operation that no fault has disturbed.
func (p *pool) must(err error) {
	if err != nil {
		p.fail("%w: an operation failed without a cause: %w", ErrStuck, err)
	}
}

func (p *pool) awaitSyncing(h *host) {
	joined := p.w.poll(time.Minute, func() bool { return memberOn(p.current.status(), h).State == rmr.MemberSyncing })
	if !joined {
		p.stuck(h.name + " does not join")
	}
}

// resyncFromHungDisks has a host send its peers as many fetches as it can, which they never answer.
func (p *pool) resyncFromHungDisks(behind *host) {
	w := p.w
	w.count("resyncs beside a hung one")
	for _, h := range w.hostsBut(behind) {
		w.note("reads hang on %s", p.storeOn(h).name)
		p.storeOn(h).readsHang = true
	}
	p.must(p.current.open.PauseSync(context.Background(), false))
	w.rt.Sleep(pick(w, 2*time.Second, 12*time.Second))
}

// ail gives the pool's disks some faults, while all pools have load.
func (p *pool) ail() {
	w := p.w
	diskFaults := slices.DeleteFunc(slices.Clone(faults), func(f fault) bool { return f.reach != oneDisk })
	diskFaults = append(diskFaults, fault{strike: hangDisk}, fault{strike: hangDisk})
	for range 1 + w.rng.IntN(3) {
		pick(w, diskFaults...).strike(p, pick(w, w.hosts...))
		for range 3 {
			w.load()
			w.rt.Sleep(w.span(pick(w, time.Second, 12*time.Second)))
		}
		w.keepServed()
	}
}

// hangDisk makes a disk stuck until the faults stop.
func hangDisk(p *pool, h *host) {
	s := p.storeOn(h)
	p.w.note("hung disk on %s", s.name)
	s.stuckUntil = p.w.rt.Elapsed() + time.Hour
}

// mustGetOn demands that a bystander finishes its requests and its resync.
func (p *pool) mustGetOn() {
	w := p.w
	w.spawn(func() { _ = p.current.open.PauseSync(context.Background(), false) }) // a failure shows below
	rested := w.poll(maxBystanderResync, p.atRest)
	if !rested {
		p.stuck("another pool's disk holds it up")
	}
}
