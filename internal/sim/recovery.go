package sim

// In this scenario a pool loses members, and an operator recovers it from a
// survivor while faults go on. survivor.go brings the survivor into its state, and
// verdict.go judges what the pool then serves.
//
// One history is never drawn, because no protocol can survive it: lost members
// that return while the survivor is out of reach form a pool of their own. So the
// survivor has faults only in runs in which the lost members return afterwards.

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr"
)

type recovery struct {
	w        *world
	pool     *pool
	survivor *store
	id       int // the survivor's, in the pool
	oldImage bool
	lost     []*host
	returns  moment

	calls   int  // of the operator, under way
	changed bool // one of them has not been needless
	evidence
}

// moment is when the lost members return.
type moment string

const (
	beforeRecovery moment = "before" // but after the plan has been shown
	duringRecovery moment = "during"
	afterRecovery  moment = "after"
)

func (w *world) loseAndRecover() {
	r := &recovery{w: w, pool: pick(w, w.pools...)}
	r.returns = pick(w, beforeRecovery, duringRecovery, duringRecovery, afterRecovery, afterRecovery, afterRecovery)
	w.takeEarlySnapshots()
	r.prepareSurvivor()
	if w.failed() {
		return
	}
	w.count("disasters: members return " + string(r.returns))
	usual := w.plan.weather
	w.plan.weather = weather{faults: r.faultsDuring(), budget: w.rng.IntN(4), aim: 0.3}
	copies := r.pool.current.status().MinCopies
	r.loseMembers()

	w.stormy = true
	r.pool.recovery = r
	r.bringBack()
	r.pool.recovery = nil
	if now := r.pool.current.status().MinCopies; now != copies && !r.changed {
		r.pool.fail("P1: recovery was called needless, and yet W went from %d to %d", copies, now)
	}

	w.plan.weather = weather{faults: r.faultsAfter(), budget: w.rng.IntN(4), aim: 0.6}
	for w.plan.budget > 0 && !w.failed() {
		w.strike(r.pool, nil)
		w.rt.Sleep(w.span(2 * time.Second))
	}
	w.converge()
	w.plan.weather = usual
}

// loseMembers takes most of the other members away under load, and usually the gateway too.
func (r *recovery) loseMembers() {
	w := r.w
	others := w.hostsBut(r.survivor.host)
	first := pick(w, others...)
	w.load()
	w.rt.Sleep(w.span(20 * time.Millisecond))
	for _, h := range others {
		if h != first && w.chance(0.25) {
			continue
		}
		r.lost = append(r.lost, h)
		if w.chance(0.5) {
			h.powerCut()
		} else {
			h.kill(false)
		}
	}
	if w.chance(0.2) {
		r.survivor.host.powerCut()
	}
	if w.chance(0.75) {
		r.pool.current.gateway.crash(false)
	}
	r.survivor.host.start()
	w.rt.Sleep(50 * time.Millisecond)
	if r.pool.current.alive() {
		w.rt.Sleep(2 * maxStall) // for the gateway to notice
	}
}

// bringBack plays the operator until the pool serves.
func (r *recovery) bringBack() {
	w := r.w
	deadline := w.rt.Elapsed() + 3*time.Minute
	for wait := 100 * time.Millisecond; !r.serves() && !w.failed(); wait = min(2*wait, time.Second) {
		if w.rt.Elapsed() > deadline {
			r.pool.stuck("recovery does not bring it back")
		}
		w.keepServed()
		a := r.pool.newest()
		if r.calls == 0 && r.judges == 0 && a.status().State == rmr.Waiting {
			r.call(func() { r.attempt(a) })
		}
		w.rt.Sleep(wait)
	}
}

// serves reports whether the pool is back, with all members within reach that were not lost.
func (r *recovery) serves() bool {
	w := r.w
	a := r.pool.current
	if r.calls > 0 || !a.alive() {
		return false
	}
	if slices.ContainsFunc(w.hosts, func(h *host) bool { return h.down() && !slices.Contains(r.lost, h) }) {
		return false
	}
	if slices.ContainsFunc(w.cuts, func(c cut) bool { return c.until > w.rt.Elapsed() }) {
		return false
	}
	state := a.status().State
	return state == rmr.Healthy || state == rmr.Degraded
}

func (r *recovery) call(f func()) {
	r.calls++
	r.w.spawn(func() {
		f()
		r.calls--
	})
}

// attempt asks for a plan, and has it carried out by one call or by two at once.
func (r *recovery) attempt(a *attachment) {
	w := r.w
	plan, err := a.open.RecoveryPlan(context.Background(), r.id)
	w.note("%s < plan for member %d: stale %v, unknown: %v: %v", a.name, r.id, plan.Stale, plan.Unknown, err)
	if r.survivor.info().State == "new" {
		r.refuseNewcomer(err)
		return
	}
	if err != nil || !a.alive() {
		return
	}
	r.checkKnownRanges(plan)
	switch r.returns {
	case beforeRecovery:
		r.returnOne(nil, nil)
		w.rt.Sleep(w.span(2 * time.Second))
	case duringRecovery:
		w.later(100*time.Millisecond, func() { r.returnOne(nil, nil) })
	}
	if w.chance(0.7) {
		w.trap = trap{on: pick(w, onFrame, onDurableWrite), left: 1 + w.rng.IntN(pick(w, 6, 24))}
	}
	if w.chance(0.3) {
		r.call(func() { r.recoverImpatiently(a, plan) })
	}
	r.recover(context.Background(), a, plan)
}

// refuseNewcomer checks the answer for a store that has never joined. Only the
// lost members can help then.
func (r *recovery) refuseNewcomer(answer error) {
	if answer == nil {
		r.pool.fail("P1: a plan offers to recover from %s, which has never joined", r.survivor.name)
	}
	r.w.count("recoveries refused")
	for _, h := range r.lost {
		h.start()
	}
}

// recoverImpatiently is a second call, which in half of the cases is interrupted.
func (r *recovery) recoverImpatiently(a *attachment, plan rmr.RecoveryPlan) {
	w := r.w
	w.count("recoveries with two calls")
	ctx, cancel := w.rt.WithCancel()
	if w.chance(0.5) {
		w.rt.AfterFunc(w.span(200*time.Millisecond), cancel)
	}
	r.recover(ctx, a, plan)
}

func (r *recovery) recover(ctx context.Context, a *attachment, plan rmr.RecoveryPlan) {
	w := r.w
	if !a.alive() {
		return
	}
	r.begin(a, plan)
	w.note("%s > recover from member %d", a.name, r.id)
	err := a.open.Recover(ctx, r.id)
	w.note("%s < recover: %v", a.name, err)
	switch {
	case errors.Is(err, rmr.ErrRecoveryNeedless):
		w.count("recoveries that were needless")
		r.begun--
	case err != nil:
		w.count("recoveries cut short")
		r.changed = true
	default:
		w.count("recoveries")
		r.changed = true
		r.confirmed = true
	}
}

func (r *recovery) faultsDuring() []fault {
	crash := fault{"gateway crash in a recovery", anywhere, crashGateway}
	if r.returns == afterRecovery {
		return []fault{crash, crash, {"survivor's failure in a recovery", anywhere, r.strikeSurvivor}}
	}
	return []fault{crash, crash, {"return in a recovery", anywhere, r.returnOne}, {"second loss in a recovery", anywhere, r.killAgain}}
}

func (r *recovery) faultsAfter() []fault {
	return []fault{
		{"gateway crash after a recovery", anywhere, crashGateway},
		{"return after a recovery", anywhere, r.returnOne},
		{"second loss after a recovery", anywhere, r.killAgain},
	}
}

func (r *recovery) returnOne(*pool, *host) { pick(r.w, r.lost...).start() }

// killAgain strikes a lost member that has returned.
func (r *recovery) killAgain(p *pool, _ *host) {
	if h := pick(r.w, r.lost...); h.proc != nil {
		killHost(p, h)
	}
}

func (r *recovery) strikeSurvivor(p *pool, _ *host) {
	strike := pick(r.w, killHost, cutPower, partition)
	strike(p, r.survivor.host)
	r.noteHeld() // a power cut changes it
}
