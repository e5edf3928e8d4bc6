package sim

// Each kind of request tells the oracle of its start and of its end.

import (
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// maxStall is the default I/O time-out, with room for a change of view.
const maxStall = 5500 * time.Millisecond

// submit starts a request, and tells done whether a client has seen it succeed.
func (a *attachment) submit(r *rmr.Request, what string, done func(ok bool)) {
	w := a.w
	w.note("%s > %s", a.name, what)
	a.inFlight++
	start := w.rt.Elapsed()
	r.Done = func(err error, _ *sched.Batch) {
		a.checkDelay(start)
		a.inFlight--
		if !a.gateway.dead {
			w.note("%s < %s: %v", a.name, what, err)
		}
		if err != nil {
			a.explainFailure(r, start, err)
		}
		ok := err == nil && !a.gateway.dead
		if ok {
			w.count("requests")
			a.succeeded++
		}
		done(ok)
		if r.Data != nil {
			w.buffers.put(r.Data)
		}
		if a.inFlight == 0 {
			w.wake()
		}
	}
	a.open.Submit(r, nil)
}

// checkDelay follows each answer, and fails the run for a wait that no fault can account for.
func (a *attachment) checkDelay(start time.Duration) {
	now := a.w.rt.Elapsed()
	allowed := maxStall + a.w.limitDelay()
	if a.rollbacks > 0 {
		allowed += maxStall // No client sees the steps that a rollback takes before the member is dropped.
	}
	if stall := now - max(start, a.lastAnswer); stall > allowed && a.w.plan.victim != nil {
		a.fail("%w: one failing member held all requests up for %v", ErrStuck, stall)
	}
	if took := now - start; took > maxBystanderDelay && a.pool.bystander {
		a.fail("%w: another pool's disk held a request up for %v", ErrStuck, took)
	}
	a.lastAnswer = now
}

func rangeRequest(op rmr.Op, first, n int, fua bool) *rmr.Request {
	return &rmr.Request{Op: op, Offset: int64(first) * sectorSize, Length: int64(n) * sectorSize, FUA: fua}
}

// doomed reports whether a later gateway serves, so that no write here may take effect (P4).
func (a *attachment) doomed() bool { return a.pool.current != a }

func (a *attachment) write(first, n int, fua bool) {
	if a.pool.album.undecided {
		return
	}
	c := a.pool.oracle.submit(a.number, first, n, false, a.doomed())
	r := rangeRequest(rmr.OpWrite, first, n, fua)
	r.Data = a.w.buffers.get(n * sectorSize)
	fill(r.Data, c.value, first)
	a.change(r, c, a.w.label("write %d to sectors %d+%d, FUA: %v", c.value, first, n, fua))
}

func (a *attachment) zero(first, n int, fua bool) {
	if a.pool.album.undecided {
		return
	}
	c := a.pool.oracle.submit(a.number, first, n, true, a.doomed())
	r := rangeRequest(rmr.OpZero, first, n, fua)
	r.NoHole = a.w.chance(0.3)
	a.change(r, c, a.w.label("zero sectors %d+%d, FUA: %v", first, n, fua))
}

// trim must zero its range if all the pool's disks can punch, and do nothing if none
// can. Otherwise, or under snapshots, it may do either, but the same on all members.
func (a *attachment) trim(first, n int, fua bool) {
	if a.pool.album.undecided {
		return
	}
	punching := a.pool.punching
	c := a.pool.oracle.submit(a.number, first, n, true, a.doomed() || punching == 0)
	c.optional = punching < 1 || a.pool.album.begun
	a.w.count("trims")
	if punching < 1 {
		a.w.count("trims over disks that cannot punch")
	}
	a.change(rangeRequest(rmr.OpTrim, first, n, fua), c, a.w.label("trim sectors %d+%d, FUA: %v", first, n, fua))
}

func (a *attachment) change(r *rmr.Request, c *change, what string) {
	p := a.pool
	o := p.oracle // a recovery replaces it
	doomed := a.doomed()
	if doomed {
		a.w.count("writes to a superseded gateway")
	}
	a.changing++
	a.submit(r, what, func(ok bool) {
		a.changing--
		switch {
		case !ok && a.over():
			// The end of a gateway decides nothing: its writes may still be on their way.
		case !ok || c.optional:
			o.leaveOpen(c)
		case doomed:
			a.fail("P4: it acknowledged a write that was submitted after %s began to serve", p.current.name)
		default:
			o.acknowledge(c, r.FUA, p.current == a)
		}
	})
}

// over reports whether the attachment has ended, even if the news has yet to arrive.
func (a *attachment) over() bool {
	if !a.alive() {
		return true
	}
	state := a.status().State
	return state == rmr.Failed || state == rmr.Fenced
}

func (a *attachment) flush() {
	o := a.pool.oracle
	var floors []int
	if a.pool.current == a {
		floors = o.floors(0, len(o.sectors))
	}
	a.submit(&rmr.Request{Op: rmr.OpFlush}, "flush", func(ok bool) {
		if ok {
			o.flushed(floors)
		}
	})
}

func (a *attachment) read(first, n int) {
	if a.pool.album.undecided {
		return
	}
	o := a.pool.oracle
	floors := o.floors(first, n)
	began := o.tick()
	r := &rmr.Request{Offset: int64(first) * sectorSize, Data: a.w.buffers.get(n * sectorSize)}
	spoil(r.Data)
	a.submit(r, a.w.label("read sectors %d+%d", first, n), func(ok bool) {
		if !ok || a.pool.current != a {
			return
		}
		err := o.read(a.number, first, began, floors, r.Data)
		switch {
		case err == nil:
		case len(a.pool.harmedIn(r.Offset, int64(len(r.Data)))) > 0:
			a.fail("P5: a read returned wrong bytes: %w", err)
		default:
			a.fail("%w", err)
		}
	})
}
