package control

import (
	"context"
	"errors"
	"fmt"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/plan"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/survey"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// ErrNeedless means that the pool can serve without a recovery.
var ErrNeedless = errors.New("it can serve as it is, and needs no recovery")

// Recovery has the assembler force a view, on an operator's word. The assembler does so
// only while no ordinary assembly is possible, so a member that returns in time wins.
type Recovery struct {
	*state
	assembler *assembler
}

// Plan says what Recover would do and what may be lost. It changes nothing.
func (r *Recovery) Plan(ctx context.Context, from int) (p *plan.Forecast, err error) {
	err = r.Tasks.Do(func() error {
		c, err := r.awaitNeed(ctx, from)
		if err != nil {
			return err
		}
		p = plan.ForecastRecovery(c, from, r.edits.enable)
		for id := range c.Present.All() {
			if mapOf, ok := p.Informant(id); ok {
				p.AddStale(id, r.askRanges(c, id, mapOf))
			}
		}
		p.Pool = r.Name
		p.SourceName = r.Roster.Name(&c.View, from)
		return nil
	})
	return p, err
}

// askRanges returns the runs of one of a member's maps, or nil if it does not tell them.
func (r *Recovery) askRanges(c *plan.Census, id, mapOf int) *wire.Ranges {
	if !c.Reports[id].Can.Has(wire.TellsRanges) {
		return nil
	}
	answer := new(wire.Ranges)
	err := r.Calls.Ask(r.Roster.Target(&c.View, id), survey.Question{Op: wire.OpRanges, Body: &wire.Ranges{Member: mapOf}, Answer: answer})
	if err != nil {
		return nil
	}
	return answer
}

// awaitNeed returns the census from which a recovery would start, once it is clear that
// one is needed and possible.
func (r *Recovery) awaitNeed(ctx context.Context, from int) (*plan.Census, error) {
	// A member may have returned a moment ago. So the sessions that are down dial at once,
	// and only an attempt that begins a while after that counts.
	for _, n := range r.Nodes.All() {
		n.Link.Retry()
	}
	fresh := r.outage.attempts + 3
	known := func() bool { return r.serving || r.outage.standingBy || r.outage.attempts >= fresh && r.isStuck() }
	// Members that are merely slow get the whole time-out to answer.
	r.Tasks.Within(r.Clock.Pace, func() bool {
		return r.Tasks.Stopped() || r.serving || known() && r.outage.needed != 0 && !r.awaitsAnswers()
	})
	if err := r.await(ctx, known); err != nil {
		return nil, err
	}
	if r.serving {
		return nil, r.Errorf("%w", ErrNeedless)
	}
	if r.outage.standingBy {
		return nil, r.Errorf("cannot recover it while %s", r.outage.reason)
	}
	if err := r.checkID(from); err != nil {
		return nil, err
	}
	if err := r.checkSource(from); err != nil {
		return nil, err
	}
	return r.outage.census.Without(r.outage.failed &^ wire.One(from)), nil
}

// isStuck reports whether the pool lacks members, or needs one that fails each attempt.
func (r *Recovery) isStuck() bool {
	o := &r.outage
	if o.census == nil {
		return o.blocked
	}
	g := r.assembler.knowledge()
	g.RecoverFrom = 0
	return plan.Assemble(o.census.Without(o.failed), g).Outcome == plan.Wait
}

func (r *Recovery) awaitsAnswers() bool {
	for id := range r.view.All().All() {
		if n := r.Roster.Members[id].Node; n != nil && !n.Probed() {
			return true
		}
	}
	return false
}

func (r *Recovery) checkSource(from int) error {
	c := r.outage.census
	switch {
	case from == r.view.Witness:
		return r.Errorf("cannot recover from %s: it is the witness, and holds no data", r.name(from))
	case c == nil || !c.Present.Has(from) || c.Outdated.Has(from):
		p := r.outline()
		p.Maintenance = 0
		return r.Errorf("cannot recover from %s: %s", r.name(from), p.WhyOut(from))
	case !c.CanRecoverFrom(from):
		return r.Errorf("cannot recover from %s: it has never held data", r.name(from))
	}
	return nil
}

// Recover makes the pool serve what one member holds. Several callers may wait for one
// recovery, and it is called off only when the last of them gives up.
func (r *Recovery) Recover(ctx context.Context, from int) error {
	return r.Tasks.Do(func() error {
		f := &r.assembler.recoveries
		before := f.done
		err := r.force(ctx, from)
		if f.done != before && f.last == from {
			return nil // also if the pool has ended, for the sake of a client that lost writes
		}
		return err
	})
}

// force returns why it has stopped waiting, which is never nil.
func (r *Recovery) force(ctx context.Context, from int) error {
	if _, err := r.awaitNeed(ctx, from); err != nil {
		return err
	}
	f := &r.assembler.recoveries
	if f.from != 0 && f.from != from {
		return r.Errorf("a recovery from member %d is under way", f.from)
	}
	f.from = from
	f.callers++
	defer func() {
		f.callers--
		if f.callers == 0 {
			f.from = 0
		}
	}()

	assemblies := f.assemblies
	assembled := func() bool { return f.assemblies != assemblies }
	giveUp := r.now().Add(maxRecoveryTimeouts * r.Clock.Timeout)
	for {
		attempts := r.outage.attempts
		if err := r.await(ctx, func() bool { return assembled() || r.outage.attempts != attempts }); err != nil {
			return err
		}
		if assembled() {
			return r.Errorf("%w", ErrNeedless)
		}
		if r.now().After(giveUp) {
			return r.Errorf("%w", r.whyNotRecovered(from))
		}
	}
}

// maxRecoveryTimeouts is for how many time-outs a recovery is tried again.
const maxRecoveryTimeouts = 6

func (r *Recovery) whyNotRecovered(from int) error {
	return fmt.Errorf("the recovery from member %d has not succeeded: %s; mend that, and recover again", from, r.whyWaiting())
}
