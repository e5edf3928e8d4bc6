package scrub

import (
	"context"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/datapath"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// stepsPerCheckpoint is how often the members make their progress durable.
const stepsPerCheckpoint = 256

// Upgrade is a scrub after which the members sum what it has compared. They skip the
// ranges in which the copies still differ, since a checksum would make each of them pass.
type Upgrade struct {
	Scrub
	steps int
}

// Step compares, repairs and sums the next few ranges. It stops where a member drops out,
// whose copy might have differed.
func (u *Upgrade) Step(ctx context.Context) error {
	u.needsAll = true
	var undecided []Difference
	report := u.Found
	u.Found = func(d Difference) {
		if !d.Repaired {
			undecided = append(undecided, d)
		}
		report(d)
	}
	defer func() { u.Found = report }()

	from := u.Checked
	if err := u.Scrub.Step(ctx); err != nil {
		return err
	}
	for _, d := range undecided {
		if err := u.sum(ctx, from, d.Offset, false); err != nil {
			return err
		}
		from = d.Offset + d.Length
		if err := u.sum(ctx, d.Offset, from, true); err != nil {
			return err
		}
	}
	u.steps++
	return u.sum(ctx, from, u.Checked, false)
}

// sum goes only to the members that have been compared throughout.
func (u *Upgrade) sum(ctx context.Context, from, to int64, skip bool) error {
	if from >= to {
		return nil
	}
	q := &datapath.Inquiry{To: u.Compared, Skip: skip}
	err := u.Data.Do(ctx, &datapath.Request{
		Op: datapath.Sum, Offset: from, Length: to - from, Beyond: true, Inquiry: q, FUA: to == u.Size || u.steps%stepsPerCheckpoint == 0,
	})
	u.Compared &= q.Answered
	return err
}

// Lost returns the members of v that have dropped out of the upgrade.
func (u *Upgrade) Lost(v *wire.View) wire.Set { return v.Data() &^ u.Compared }
