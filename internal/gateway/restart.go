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
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/rmr-nbd/rmr/internal/gateway/listen"
	"github.com/rmr-nbd/rmr/internal/gateway/shelf"
	"github.com/rmr-nbd/rmr/pkg/nbd"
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

// letGo shelves or closes the listeners, with f.mu held.
func (f *front) letGo() {
	if !f.shelf.Keeping() {
		for _, l := range f.open {
			l.Close()
		}
		f.closeInherited()
		return
	}
	for i, l := range f.open {
		if err := f.shelf.PutListener(f.addrs[i], l); err != nil {
			f.log.Warn().Err(err).Stringer("address", f.addrs[i]).Msg("new clients are refused until the restart is over")
		}
	}
}

// closeInherited closes the listeners that were inherited and never used.
func (f *front) closeInherited() {
	for _, a := range f.addrs {
		if l := f.shelf.TakeListener(a); l != nil {
			l.Close()
		}
	}
}

// wouldAccept says why the client of a suspended connection could not connect anew.
func (f *front) wouldAccept(c shelf.Conn) error {
	conn, err := net.FileConn(c.Socket)
	if err != nil {
		return err
	}
	defer conn.Close()
	local := conn.LocalAddr()
	if !slices.ContainsFunc(f.addrs, func(a listen.Addr) bool { return a.Covers(local) }) {
		return fmt.Errorf("the pool is no longer served at %s", local)
	}
	if f.requiresTLS(local) {
		return fmt.Errorf("%s now requires TLS", local)
	}
	return nil
}

// suspend takes the connections from the pool's export and from those of its snapshots,
// if the gateway is to have a successor. drain reports an export that fails to stop.
func (v *volume) suspend(ctx context.Context) {
	if !v.shelf.Keeping() {
		return
	}
	var mu sync.Mutex
	var suspending sync.WaitGroup
	collect := func(export *nbd.Export, snapshot string, created time.Time) {
		conns, _ := export.Suspend(ctx)
		mu.Lock()
		defer mu.Unlock()
		for _, suspended := range conns {
			v.suspended = append(v.suspended, shelf.Conn{Suspended: suspended, Snapshot: snapshot, Created: created})
		}
	}
	for _, e := range v.snapshots.list() {
		suspending.Go(func() { collect(e.export, e.name, e.snapshot.Created()) })
	}
	collect(v.export, "", time.Time{})
	suspending.Wait()
}

// passOn shelves or closes the connections, after the pool has been closed with closeErr and has ended for cause.
func (v *volume) passOn(closeErr, cause error) {
	p := v.unserved()
	if len(p.Conns) == 0 {
		return
	}
	switch {
	case !errors.Is(cause, rmr.ErrClosed):
		v.closeConns(p, cause)
	case closeErr != nil:
		v.closeConns(p, closeErr)
	case !v.shelf.Keeping():
		v.closeConns(p, ErrStopping)
	default:
		v.shelf.PutPool(p)
	}
}

// unserved returns the connections that this gateway has inherited and never resumed, or else those that it has suspended.
func (v *volume) unserved() shelf.Pool {
	succession := v.pool.Present().Succession()
	p := v.shelf.TakePool(v.config.Name)
	if len(p.Conns) == 0 {
		return shelf.Pool{
			Name: v.config.Name, ID: v.pool.Status().ID, Gateways: []uint64{succession.Gateway},
			Migratable: v.config.Migratable, Timeline: succession.Timeline, Conns: v.suspended,
		}
	}
	// A pool that shares its sockets with another can have had new clients already.
	v.closeConns(shelf.Pool{Conns: v.suspended}, ErrStopping)
	if slices.Contains(p.Gateways, succession.Predecessor) {
		p.Gateways = append(p.Gateways, succession.Gateway) // The members may have stored a view of this gateway's.
	}
	return p
}

func (v *volume) closeConns(p shelf.Pool, why error) {
	if len(p.Conns) == 0 {
		return
	}
	p.Close()
	v.log.Warn().Err(why).Int("connections", len(p.Conns)).Msg("closed NBD connections that cannot outlive the restart")
}

// expireInherited closes the inherited sockets if the pool is not going to serve them in time.
func (v *volume) expireInherited(ctx context.Context) {
	if v.shelf == nil {
		return
	}
	if why := v.awaitExpiry(ctx); why != nil {
		v.front.closeInherited()
		v.closeConns(v.shelf.TakePool(v.config.Name), why)
		v.clients.arriving.Store(v.orphan != nil)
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
		case v.offered.Load():
			return nil
		case v.config.WaitTimeout > 0 && time.Since(began) > v.config.WaitTimeout:
			return rmr.ErrUnavailable
		case time.Since(standbySince) > v.patience:
			return rmr.ErrHeld
		}
	}
}

// resume serves the inherited connections. The pool serves, and its exports exist.
func (v *volume) resume(id rmr.ID) {
	defer v.clients.arriving.Store(false)
	p := v.shelf.TakePool(v.config.Name)
	switch {
	case len(p.Conns) == 0:
	case p.ID != id:
		v.closeConns(p, fmt.Errorf("they belong to another pool of this name, %s", p.ID))
	case p.Migratable != v.config.Migratable:
		v.closeConns(p, errors.New("only one of the two gateways is migratable"))
	case p.Migratable:
		v.resumeEach(p) // Its clients expect other holders, and rmr ends the pool if it was recovered.
	case !slices.Contains(p.Gateways, v.pool.Present().Succession().Predecessor):
		v.closeConns(p, errors.New("another gateway has held the pool in between, or it was recovered"))
	default:
		v.resumeEach(p)
	}
}

func (v *volume) resumeEach(p shelf.Pool) {
	defer p.Close()
	resumed := 0
	for _, c := range p.Conns {
		if err := v.resumeOne(c); err != nil {
			v.log.Warn().Err(err).Msg("closed an NBD connection that cannot outlive the restart")
			continue
		}
		resumed++
	}
	v.log.Info().Int("connections", resumed).Msg("resumed NBD connections")
}

func (v *volume) resumeOne(c shelf.Conn) error {
	if err := v.front.wouldAccept(c); err != nil {
		return err
	}
	if c.Snapshot == "" {
		return v.export.Resume(c.Suspended)
	}
	e := v.snapshots.find(c.Snapshot)
	if e == nil || !e.snapshot.Created().Equal(c.Created) {
		return fmt.Errorf("snapshot %q is gone", c.Snapshot)
	}
	return e.export.Resume(c.Suspended)
}
