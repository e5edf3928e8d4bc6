package gateway

import (
	"context"
	"fmt"
	"slices"

	"github.com/rmr-nbd/rmr/internal/control"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

func (v *volume) checkUpgrade(ctx context.Context, _ none) (needed bool, err error) {
	if err := v.awaitServing(ctx); err != nil {
		return false, err
	}
	if v.config.holdsOnly() {
		v.awaitHealthy(ctx)
	}
	lacksChecksums := func(m rmr.MemberStatus) bool { return !m.Checksums && !m.Witness }
	if !slices.ContainsFunc(v.pool.Status().Members, lacksChecksums) {
		return false, nil
	}
	return true, v.pool.Present().CheckUpgrade(ctx)
}

// awaitHealthy gives the members of a pool that has only just been opened some time to catch up.
func (v *volume) awaitHealthy(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, commandPatience)
	defer cancel()
	for ctx.Err() == nil && v.pool.Status().State == rmr.Degraded {
		pause(ctx)
	}
}

func (v *volume) upgrade(ctx context.Context, _ none, progress control.Progress) (rmr.ScrubResult, error) {
	if err := v.awaitServing(ctx); err != nil {
		return rmr.ScrubResult{}, v.explain(err)
	}
	result, err := v.pool.Present().Upgrade(ctx, progress)
	v.log.Info().Str("command", string(Upgrade)).Err(err).Msg("took a command")
	if err != nil && result.Unrepaired > 0 {
		// The next run goes on behind these ranges, and does not list them again.
		err = fmt.Errorf("%w; it has also met copies that differ, which a scrub lists", err)
	}
	return result, v.explain(err)
}
