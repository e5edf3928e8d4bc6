package rmr

import "context"

// RecoveryPlan says what Recover would do, and what may be lost.
type RecoveryPlan struct {
	// Text says it in sentences, one to a line.
	Text string
	// Stale holds the ranges that are known to be out of date on the member, in order.
	// Omitted counts the stale bytes beyond them.
	Stale   []Range
	Omitted int64
	// Unknown says that the member may lack writes anywhere else too: other members
	// may have taken some without it, or its store is an old image.
	Unknown bool
}

// Range is a part of a pool, in bytes.
type Range struct{ Offset, Length int64 }

// RecoveryPlan returns the plan for a recovery from a member, or why that is needless
// or impossible. It changes nothing.
func (p *Pool) RecoveryPlan(ctx context.Context, from int) (RecoveryPlan, error) {
	forecast, err := p.control.Recovery.Plan(ctx, from)
	if err != nil {
		return RecoveryPlan{}, err
	}
	plan := RecoveryPlan{Text: forecast.String(), Omitted: forecast.Omitted, Unknown: forecast.Unknown()}
	for _, r := range forecast.Stale {
		plan.Stale = append(plan.Stale, Range(r))
	}
	return plan, nil
}

// PlanRecovery returns the text of [Pool.RecoveryPlan].
func (p *Pool) PlanRecovery(ctx context.Context, from int) (string, error) {
	plan, err := p.RecoveryPlan(ctx, from)
	return plan.Text, err
}

// Recover makes a waiting pool serve what one member holds, although newer data
// may exist elsewhere. If the members that it waits for return first, it changes
// nothing and returns ErrRecoveryNeedless. If a client has been attached meanwhile, and
// may have lost writes, the pool ends with ErrDataLost once the recovery is recorded.
func (p *Pool) Recover(ctx context.Context, from int) error {
	return p.control.Recovery.Recover(ctx, from)
}
