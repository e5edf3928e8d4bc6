package sim

import (
	"context"
	"slices"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr"
)

// converge stops the faults, and demands healthy pools with the right data in every copy.
func (w *world) converge() {
	w.note("calm")
	w.calm()
	deadline := w.rt.Elapsed() + 5*time.Minute
	for wait := 10 * time.Millisecond; !w.failed(); wait = min(2*wait, time.Second) {
		w.startAll()
		w.keepServed()
		w.rt.Sleep(wait)
		for _, p := range w.pools {
			p.undoOperations()
		}
		laggard := w.verifyAll()
		if laggard == nil {
			return
		}
		if w.rt.Elapsed() > deadline {
			laggard.stuck("it does not heal")
		}
	}
}

// stuck fails the run for a pool that does not get on.
func (p *pool) stuck(what string) {
	status := p.newest().status()
	p.fail("%w: %s: %s: %s: %+v", ErrStuck, what, status.State, status.Reason, status.Members)
}

// undoOperations lifts whatever an operator has done that keeps the pool from healing.
func (p *pool) undoOperations() {
	ctx := context.Background()
	for _, a := range p.attachments {
		if !a.alive() || a.standsBy() {
			continue
		}
		status := a.status()
		a.letWritesThrough(status)
		a.overwriteBlockers(status)
		if status.State == rmr.Degraded && (status.SyncPaused || status.SyncRate != 0) {
			p.w.spawn(func() {
				_ = a.open.PauseSync(ctx, false) // the next round tries again
				_ = a.open.SetSyncRate(ctx, 0)
			})
		}
		for _, m := range status.Members {
			if m.State == rmr.MemberMaintenance {
				p.w.spawn(func() { _ = a.open.EnableMember(ctx, m.ID) })
			}
		}
	}
}

// verifyAll reads and compares everything. It returns a pool that was not ready for that, or nil.
func (w *world) verifyAll() (laggard *pool) {
	for _, p := range w.pools {
		if !p.atRest() {
			return p
		}
	}
	for _, p := range w.pools {
		verified := p.verify()
		if !verified {
			return p
		}
	}
	return nil
}

// atRest reports whether the pool is healthy and idle, and no other gateway wants it.
func (p *pool) atRest() bool {
	a := p.current
	if !a.alive() || a.inFlight > 0 || p.album.calls > 0 {
		return false
	}
	if slices.ContainsFunc(p.attachments, func(other *attachment) bool { return other != a && other.alive() && !other.standsBy() }) {
		return false
	}
	status := a.status()
	return status.State == rmr.Healthy && status.SnapshotFull != rmr.FailWrites && p.isStill(status)
}

func (p *pool) verify() bool {
	a := p.current
	if !p.atRest() {
		return false
	}
	healed := p.heal()
	if !healed {
		return false
	}
	before := a.succeeded
	a.read(0, a.sectors())
	a.drain(time.Minute)
	if a != p.current || !p.atRest() || a.succeeded == before {
		return false
	}
	verified := p.verifySnapshots()
	return verified && p.compareCopies() == len(dataMembers(a.status()))
}

// compareCopies checks, if no write is in flight, that the complete members are
// identical (P3). It returns how many it could look at.
func (p *pool) compareCopies() (copies int) {
	a := p.current
	if !a.alive() || a.changing > 0 {
		return 0
	}
	status := a.status()
	if status.State == rmr.Waiting || !p.isStill(status) {
		return 0
	}
	var first *store
	for _, h := range p.w.hosts {
		s := p.storeOn(h)
		info := s.info()
		s.checkAlarms(info)
		if !info.Joined || info.View != status.View || info.State != "complete" {
			continue
		}
		copies++
		if first == nil {
			first = s
			continue
		}
		p.w.count("comparisons of copies")
		if at, differ := p.difference(first, s, status.Size); differ {
			p.fail("P3: %s and %s are complete, and differ in sector %d", first.host.name, h.name, at/sectorSize)
		}
	}
	return copies
}
