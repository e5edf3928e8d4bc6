package plan

// A standby counts a member that still hears from another gateway as missing. So it goes on
// only if the others are enough for an assembly by themselves. Those include a complete member
// of the newest view, which a holder that serves would be polling. Whether the standby itself
// can reach the holder plays no part.

import (
	"errors"
	"fmt"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/knockout"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// ErrStandingBy is why a standby waits while the pool is another gateway's.
var ErrStandingBy = errors.New("standing by")

// Grace is how long a standby lets a member go without hearing from the holder.
type Grace struct {
	// Silence applies while the holder's session is open, and to a member that has restarted.
	Silence time.Duration
	// Lapse applies when that session has ended, as it does when the holder is killed.
	Lapse time.Duration
}

// For returns the grace for one member. It is 0 if the holder has let go of it.
func (g Grace) For(r *wire.Report) time.Duration {
	hasHeardNobody := r.Beats == 0 && r.State.View.Gateway != 0
	switch {
	case knockout.Off(knockout.StandbyWaitsForSilence):
		return 0
	case r.Holder != "" || hasHeardNobody:
		return g.Silence
	case r.Lapsed:
		return g.Lapse
	}
	return 0
}

// StandsBy reports whether the gateway is a standby that has yet to take the pool.
func (g *Gateway) StandsBy() bool { return g.Standby && !g.served() }

func chooseAsStandby(c *Census, g Gateway) Decision {
	if g.Idle {
		return standBy(c, "no gateway holds it, and the first request here takes it")
	}
	heard := g.Heard & c.Present
	if heard == 0 {
		return chooseMembers(c, g)
	}
	g.RecoverFrom = 0
	d := chooseMembers(c.Without(heard), g)
	if d.Outcome == Go && g.Overdue {
		return d
	}
	return standBy(c, "its last gateway may yet return")
}

func standBy(c *Census, otherwise string) Decision {
	if holder := c.Holder(); holder != "" {
		return wait(fmt.Errorf("%w: gateway %s holds it", ErrStandingBy, holder))
	}
	return wait(fmt.Errorf("%w: %s", ErrStandingBy, otherwise))
}

// CouldTake reports whether a standby could assemble the pool without some members.
func CouldTake(c *Census, g Gateway, without wire.Set) bool {
	g.RecoverFrom = 0
	return Assemble(c.Without(without), g).Outcome == Go
}
