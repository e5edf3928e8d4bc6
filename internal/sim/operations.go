package sim

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// operation is something that an operator does. If it is cut short, running it
// again must bring about done, or be refused with a reason.
type operation struct {
	name string
	run  func(context.Context, *rmr.Pool) error
	done func(rmr.Status) bool
}

// operate is the fault of an operator who changes the pool.
func operate(p *pool, h *host) {
	if a := p.current; a.alive() {
		p.startOperation(p.drawOperation(h, a.status()))
	}
}

func (p *pool) startOperation(op operation) {
	w := p.w
	a := p.current
	w.spawn(func() {
		w.rt.Sleep(5 * time.Millisecond) // for a new host to start
		w.note("%s > %s", a.name, op.name)
		err := op.run(context.Background(), a.open)
		w.note("%s < %s: %v", a.name, op.name, err)
		switch {
		case a.gateway.dead || errors.Is(err, rmr.ErrClosed) || errors.Is(err, rmr.ErrFenced):
			p.unfinished = &op
		case err == nil:
			w.count("operations: " + op.name)
			a.size = a.status().Size
		}
	})
}

func (p *pool) drawOperation(h *host, status rmr.Status) operation {
	w := p.w
	id := pick(w, status.Members...).ID
	w.note("member %d, host %s", id, h.name)
	switch w.rng.IntN(8) {
	case 0:
		return addMember(w.newHostOr(h))
	case 1:
		return replaceMember(id, w.newHostOr(h))
	case 2:
		return removeMember(id)
	case 3:
		return setCopies(1 + w.rng.IntN(4))
	case 4:
		return w.disableMember(id)
	case 5:
		return grow(min(status.Size+int64(1+w.rng.IntN(64))*sectorSize, w.plan.maxSize))
	case 6:
		return pauseSync(w.chance(0.5))
	}
	return p.scrub(w.chance(0.5))
}

// newHostOr usually starts a new host, and otherwise returns h.
func (w *world) newHostOr(h *host) *host {
	if len(w.hosts) < maxHosts && w.chance(0.7) {
		h = w.addHost()
		h.start()
	}
	return h
}

// memberByID and memberOn return a zero status if there is no such member.
func memberByID(s rmr.Status, id int) rmr.MemberStatus {
	return findMember(s, func(m rmr.MemberStatus) bool { return m.ID == id })
}

func memberOn(s rmr.Status, h *host) rmr.MemberStatus {
	return findMember(s, func(m rmr.MemberStatus) bool { return m.Address == rtrs.FormatPaths(h.paths()) })
}

func findMember(s rmr.Status, match func(rmr.MemberStatus) bool) rmr.MemberStatus {
	if i := slices.IndexFunc(s.Members, match); i >= 0 {
		return s.Members[i]
	}
	return rmr.MemberStatus{}
}

func addMember(h *host) operation {
	return operation{
		name: "add",
		run: func(ctx context.Context, p *rmr.Pool) error {
			_, err := p.AddMember(ctx, h.paths())
			return err
		},
		done: func(s rmr.Status) bool { return memberOn(s, h).ID != 0 },
	}
}

func replaceMember(id int, h *host) operation {
	return operation{
		name: "replace",
		run:  func(ctx context.Context, p *rmr.Pool) error { return p.ReplaceMember(ctx, id, h.paths()) },
		done: func(s rmr.Status) bool { return memberByID(s, id).Address == rtrs.FormatPaths(h.paths()) },
	}
}

func removeMember(id int) operation {
	return operation{
		name: "remove",
		run:  func(ctx context.Context, p *rmr.Pool) error { return p.RemoveMember(ctx, id) },
		done: func(s rmr.Status) bool { return memberByID(s, id).ID == 0 },
	}
}

func setCopies(copies int) operation {
	return operation{
		name: "set copies",
		run:  func(ctx context.Context, p *rmr.Pool) error { return p.SetMinCopies(ctx, copies) },
		done: func(s rmr.Status) bool { return s.MinCopies == copies },
	}
}

// disableMember has the member enabled again after a while.
func (w *world) disableMember(id int) operation {
	return operation{
		name: "disable",
		run: func(ctx context.Context, p *rmr.Pool) error {
			enable := func() { _ = p.EnableMember(ctx, id) } // if it fails, converge enables the member
			w.later(10*time.Second, func() { w.spawn(enable) })
			return p.DisableMember(ctx, id)
		},
		done: func(s rmr.Status) bool { return memberByID(s, id).State == rmr.MemberMaintenance },
	}
}

func grow(size int64) operation {
	return operation{
		name: "grow",
		run:  func(ctx context.Context, p *rmr.Pool) error { return p.Grow(ctx, size) },
		done: func(s rmr.Status) bool { return s.Size == size },
	}
}

func pauseSync(paused bool) operation {
	return operation{
		name: "pause",
		run:  func(ctx context.Context, p *rmr.Pool) error { return p.PauseSync(ctx, paused) },
		done: func(s rmr.Status) bool { return s.SyncPaused == paused },
	}
}

func (p *pool) scrub(repair bool) operation {
	return operation{
		name: "scrub",
		run: func(ctx context.Context, open *rmr.Pool) error {
			result, err := open.Scrub(ctx, rmr.ScrubConfig{Repair: repair})
			p.explainDifferences(result)
			return err
		},
		done: func(rmr.Status) bool { return true }, // it leaves no trace in the status
	}
}

// explainDifferences fails the run if a scrub has found what no fault can explain.
func (p *pool) explainDifferences(result rmr.ScrubResult) {
	if len(result.Differences) > 0 && !p.causes.ioErrors && !p.causes.corrupted {
		p.fail("P3: a scrub found %+v", result.Differences)
	}
}

// refusals are the reasons for which an operation on a healthy pool may be refused.
var refusals = []string{
	"would be left", "must be from 1", "there is no member", "which is the most", "can hold only one copy", "cannot shrink",
	"witness",
}

func isRefusal(err error) bool {
	return slices.ContainsFunc(refusals, func(why string) bool { return strings.Contains(err.Error(), why) })
}

func (w *world) finishOperations() {
	for _, p := range w.pools {
		if p.unfinished != nil && !w.failed() {
			p.runAgain(*p.unfinished)
		}
		if p.upgradeBegun && !w.failed() {
			p.finishUpgrade()
		}
	}
}

func (p *pool) runAgain(op operation) {
	w := p.w
	w.rt.Sleep(20 * time.Second) // for other operations to end, and holds to lapse
	w.converge()
	if w.failed() {
		return
	}
	a := p.current
	w.note("again: %s", op.name)
	w.count("operations run again")
	err := op.run(context.Background(), a.open)
	switch {
	case err == nil && !op.done(a.status()):
		p.fail("%s was run again, and is not done: %+v", op.name, a.status())
	case err != nil && !isRefusal(err):
		p.fail("%s cannot be run again: %w", op.name, err)
	}
	w.converge()
}
