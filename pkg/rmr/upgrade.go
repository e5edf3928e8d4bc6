package rmr

import (
	"context"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/scrub"
)

// CheckUpgrade says why Upgrade would be refused: it names each member that is not
// complete, is too old, or lacks room. It changes nothing.
func (p *Pool) CheckUpgrade(ctx context.Context) error { return p.control.Upgrade.Check(ctx) }

// Upgrade gives checksums to the stores that have none, while the pool serves. Release 1
// cannot open them afterwards. It compares the copies first, and repairs those that differ
// from the majority. Where there is no majority it sums nothing, and the result lists the
// range as unrepaired. If it is cut short, running it again goes on from where it stood.
// progress may be nil.
func (p *Pool) Upgrade(ctx context.Context, progress func(done, total int64)) (ScrubResult, error) {
	result := ScrubResult{Differences: []Difference{}}
	v, from, err := p.control.Upgrade.Begin(ctx)
	if err != nil {
		return result, err
	}
	u := scrub.Upgrade{Scrub: p.newScrub(&v, &result)}
	u.Repair = true
	u.Checked = from
	// Without one of the members, the others' majority would be worth less.
	for err == nil && u.Checked < u.Size && u.Lost(&v) == 0 {
		err = u.Step(ctx)
		if err == nil && progress != nil {
			progress(u.Checked, u.Size)
		}
	}
	result.conclude(&u.Scrub)
	if err != nil {
		return result, err
	}
	return result, p.control.Upgrade.Finish(ctx)
}
