package plan

// The clients of a migratable gateway stay connected while other gateways serve the pool, so another's
// view does not fence them. A recovery must, since it can discard what they have flushed. Each recovery
// starts a new timeline, and such a gateway serves its clients only on the timeline that they know.

import (
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/knockout"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// TimelineOf returns a number that every recovery raises. It is 0 until the first.
func TimelineOf(v *wire.View) uint64 { return v.ID.Epoch / recoveryStep }

// TimelineAfter returns the timeline that the gateway's clients know once it has seen a view.
// Without clients it follows the pool, since whoever connects next has seen nothing older.
func (g *Gateway) TimelineAfter(newest *wire.View) uint64 {
	if g.HasClients && !knockout.Off(knockout.ClientsKeepTimeline) {
		return g.Timeline
	}
	return TimelineOf(newest)
}

// barByTimeline is for a gateway that has yet to serve. One that has served is fenced by any other's
// view, and recoveryLoss judges a recovery that the gateway makes itself.
func barByTimeline(newest *wire.View, g *Gateway) (d Decision, barred bool) {
	if g.served() || newest.Gateway == g.ID || TimelineOf(newest) <= g.TimelineAfter(newest) {
		return d, false
	}
	return end(ErrDataLost, ": the pool was recovered while a client here was connected; %s", reattach), true
}

// hasEarlierClients reports whether a gateway that has yet to serve has clients that may have used the pool.
func (g *Gateway) hasEarlierClients() bool {
	return g.Resumed || g.HasClients && !knockout.Off(knockout.OwnRecoveryFailsClients)
}
