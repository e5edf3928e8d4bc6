package snapshot

import (
	"cmp"
	"syscall"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/datapath"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/knockout"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/snapindex"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

const (
	// maxPassed bounds the held requests that others may pass, since each of those is compared with all of them.
	maxPassed = 256
	// maxTrimParts bounds the requests into which a trim is cut. The rest of its range is ignored.
	maxTrimParts = 1024
	// expiryPeriod is how often held requests learn that the data path has given up.
	expiryPeriod = 100 * time.Millisecond
)

// gate lets a client's request pass if it overwrites nothing that a snapshot still needs. It holds
// any other, and those that must keep their order with one that is held.
type gate struct {
	*state
	journal *journal
	onHold  func() // starts the copier

	held    []*held // oldest first
	paused  bool    // changes wait, for a snapshot or the start of a rollback
	closing error   // requests that would be held fail with it

	expiring bool // a task watches the held requests
	untold   bool // the data path has finished requests to tell of
}

type held struct {
	*datapath.Request
	need
}

// submit decides about a request. The caller tells of finished ones once it has released the lock.
func (g *gate) submit(r *datapath.Request, b *sched.Batch) {
	h := held{Request: r}
	passed := g.tryToPass(&h, g.held, b)
	if passed {
		return
	}
	_, refusal := g.Data.Refusal()
	if err := cmp.Or(refusal, g.closing, g.tasks.Err()); err != nil {
		g.finish(r, err)
		return
	}
	g.held = append(g.held, &held{r, h.need})
	g.onHold()
	if !g.expiring {
		g.expiring = true
		g.tasks.Go(g.expire)
	}
}

// tryToPass sends a request on, or refuses it, unless it must wait. earlier are the held ones that it would pass.
func (g *gate) tryToPass(h *held, earlier []*held, b *sched.Batch) (passed bool) {
	if g.mustWait(h.Request, earlier) {
		return false
	}
	needsCopy := g.findNeed(h)
	if !needsCopy {
		g.send(h.Request, b)
		return true
	}
	err := g.Data.CheckRange(h.Request)
	switch {
	case err != nil:
		g.finish(h.Request, err)
	case h.Op == datapath.Trim:
		g.trimCopied(h.Request, b)
	case h.Fast:
		g.finish(h.Request, g.errorf("a snapshot needs a copy of the range first: %w", syscall.ENOTSUP))
	default:
		return false
	}
	return true
}

// isShut reports whether all requests wait. Until a rollback has finished, the pool holds a mixture.
func (g *gate) isShut() bool {
	if !g.loaded {
		return !knockout.Off(knockout.RequestsAwaitIndex)
	}
	return g.index.Rollback != 0 && !knockout.Off(knockout.RequestsAwaitRollback)
}

func (g *gate) mustWait(r *datapath.Request, earlier []*held) bool {
	if g.isShut() || len(earlier) >= maxPassed || dependsOnAny(r, earlier) {
		return true
	}
	return r.Op.Changes() && (g.paused || g.journal.inDoubt)
}

func dependsOnAny(r *datapath.Request, earlier []*held) bool {
	for _, e := range earlier {
		overlaps := max(r.Offset, e.Offset) < min(r.Offset+r.Length, e.Offset+e.Length)
		if overlaps && (r.Op.Changes() || e.Op.Changes()) {
			return !knockout.Off(knockout.HeldRequestsKeepOrder)
		}
	}
	return false
}

// findNeed fills in the need of a request, and reports whether a grain must be copied for it.
func (g *gate) findNeed(h *held) (needsCopy bool) {
	switch {
	case len(g.index.Snapshots) == 0, !h.Op.Changes(),
		h.Op == datapath.Zero && knockout.Off(knockout.ZeroingCopies),
		h.Op == datapath.Trim && knockout.Off(knockout.TrimSparesSnapshots):
		return false
	}
	h.from = max(h.Offset, 0)
	h.to = h.Offset + h.Length
	h.zeroes = h.Op == datapath.Zero
	return g.nextToCopy(&h.need).Len() > 0
}

// trimCopied trims only what the snapshots can do without. Otherwise a trim of a file system's
// free space would copy all of that.
func (g *gate) trimCopied(r *datapath.Request, b *sched.Batch) {
	newest := g.index.Newest()
	end := r.Offset + r.Length
	var parts []*datapath.Request
	add := func(from, to int64) {
		if from < to {
			parts = append(parts, &datapath.Request{Op: datapath.Trim, Offset: from, Length: to - from, FUA: r.FUA})
		}
	}
	shared := g.grainsOf(0, newest.Size)
	in := g.grainsOf(r.Offset, min(end, newest.Size))
	for looks := 0; in.Len() > 0 && looks < maxTrimParts; looks++ {
		next, copied := g.index.Changed(in, newest.ID, snapindex.Future)
		if copied {
			add(max(r.Offset, in.From*g.layout.Grain), min(end, next*g.layout.Grain))
		}
		in.From = next
	}
	add(max(r.Offset, g.bytesOf(shared).End()), end)
	g.sendParts(r, parts, b)
}

// sendParts finishes a request when all its parts have.
func (g *gate) sendParts(whole *datapath.Request, parts []*datapath.Request, b *sched.Batch) {
	if len(parts) == 0 {
		g.finish(whole, nil)
		return
	}
	datapath.Join(whole, parts)
	for _, part := range parts {
		g.send(part, b)
	}
}

func (g *gate) send(r *datapath.Request, b *sched.Batch) {
	finished := g.Data.Submit(r, b)
	g.untold = g.untold || finished
}

func (g *gate) finish(r *datapath.Request, err error) {
	g.Data.Finish(r, err)
	g.untold = true
}

// unlockAndTell ends a call from a client.
func (g *gate) unlockAndTell(b *sched.Batch) {
	untold := g.untold
	g.untold = false
	g.tasks.Unlock()
	if untold {
		g.Data.Tell(b)
	}
}

// release follows anything that may let held requests pass. It fails those whose copies have failed.
func (g *gate) release() {
	var b sched.Batch
	kept := g.held[:0]
	for _, h := range g.held {
		if h.err != nil {
			g.finish(h.Request, h.err)
			continue
		}
		passed := g.tryToPass(h, kept, &b)
		if !passed {
			kept = append(kept, h)
		}
	}
	clear(g.held[len(kept):])
	g.held = kept
	g.onHold()
	g.tasks.Broadcast()
	g.tasks.Unlocked(func() {
		g.Data.Tell(&b)
		b.Flush()
	})
}

func (g *gate) failAll(err error) {
	for _, h := range g.held {
		h.err = err
	}
	g.release()
}

// expire fails the held requests when those in the data path fail: because the pool has waited
// too long for members, or has ended.
func (g *gate) expire() {
	for len(g.held) > 0 {
		g.tasks.Sleep(expiryPeriod)
		_, refusal := g.Data.Refusal()
		if err := cmp.Or(refusal, g.tasks.Err()); err != nil {
			g.failAll(err)
		}
	}
	g.expiring = false
}
