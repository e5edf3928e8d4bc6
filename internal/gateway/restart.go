package gateway

// A restart that the clients of a socket do not see. A gateway that stops for one puts its
// listeners and connections on a shelf instead of closing them, and its successor takes them.
//
// A client relies on two things: the pool holds every write that was answered, and nobody else
// has changed it. So connections go on the shelf only after the last flush has succeeded.
// They are resumed only once the pool serves, and only if its members say that the gateway
// which suspended them was the last to hold it. Otherwise they are closed, as at a stop.

import (
	"context"
	"time"

	"github.com/rmr-nbd/rmr/internal/gateway/listen"
	"github.com/rmr-nbd/rmr/internal/gateway/shelf"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

// expiryPeriod is how often a pool that does not serve yet is asked why.
const expiryPeriod = 100 * time.Millisecond

// closeUnwanted closes the inherited sockets that the settings no longer name. It comes
// before any address is checked, since one of them may stand in the way of a new one.
func closeUnwanted(c Config) {
	var pools []string
	var addrs []listen.Addr
	for _, p := range c.Pools {
		if findEarlierEnd(c.Shelf.Notes().Ended, p.Name) != nil {
			continue
		}
		pools = append(pools, p.Name)
		for _, a := range p.Listen {
			resolved, _ := a.Resolve() // The pool's own check reports an error.
			addrs = append(addrs, resolved)
		}
	}
	for _, pool := range c.Shelf.CloseAllBut(pools, addrs) {
		c.Log.Warn().Str("pool", pool).Msg("closed the connections from before the restart, since this gateway does not serve their pool")
	}
}

// leaveNotes follows the end of the last volume, with g.changing held.
func (g *Gateway) leaveNotes() {
	if g.config.Shelf != nil {
		g.config.Shelf.SetNotes(shelf.Notes{Tenants: g.tenants, Ended: g.finalEnds()})
	}
}

// expireInherited closes the inherited sockets if the pool is not going to serve them in time.
func (v *volume) expireInherited(ctx context.Context) {
	if v.conns.shelf == nil {
		return
	}
	if why := v.awaitExpiry(ctx); why != nil {
		v.front.closeInherited()
		v.conns.closeInherited(why)
		v.export.arriving.Store(v.device.orphan != nil)
	}
}

// awaitExpiry returns nil once the pool is offered, or ctx ends. The clients' requests wait unread,
// so the pool cannot apply its wait time-out to them. A standby gets some time, because it
// also stands by for a while after a member has restarted.
func (v *volume) awaitExpiry(ctx context.Context) error {
	began := time.Now()
	standbySince := began
	tick := time.NewTicker(expiryPeriod)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-tick.C:
		}
		if !v.pool.Status().Standby {
			standbySince = time.Now()
		}
		switch {
		case v.lifecycle.offered.Load():
			return nil
		case v.config.WaitTimeout > 0 && time.Since(began) > v.config.WaitTimeout:
			return rmr.ErrUnavailable
		case time.Since(standbySince) > v.patience:
			return rmr.ErrHeld
		}
	}
}
