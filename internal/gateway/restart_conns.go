package gateway

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/rmr-nbd/rmr/internal/gateway/shelf"
	"github.com/rmr-nbd/rmr/pkg/nbd"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

// restartConns carries the connections of one pool and its snapshots from one gateway to the next.
type restartConns struct {
	pool       string
	migratable bool
	shelf      *shelf.Shelf // or nil
	log        zerolog.Logger
	suspended  []shelf.Conn // from suspend until the last flush
}

// exports are where a volume's connections are served.
type exports struct {
	front     *front
	live      *nbd.Export
	snapshots *snapshotExports
}

// suspend takes the connections from the pool's export and from those of its snapshots,
// if the gateway is to have a successor. drain reports an export that fails to stop.
func (r *restartConns) suspend(ctx context.Context, from exports) {
	if !r.shelf.Keeping() {
		return
	}
	var mu sync.Mutex
	var suspending sync.WaitGroup
	collect := func(export *nbd.Export, snapshot string, created time.Time) {
		conns, _ := export.Suspend(ctx)
		mu.Lock()
		defer mu.Unlock()
		for _, suspended := range conns {
			r.suspended = append(r.suspended, shelf.Conn{Suspended: suspended, Snapshot: snapshot, Created: created})
		}
	}
	for _, e := range from.snapshots.list() {
		suspending.Go(func() { collect(e.export, e.name, e.snapshot.Created()) })
	}
	collect(from.live, "", time.Time{})
	suspending.Wait()
}

// passOn shelves or closes the connections, after the pool has been closed with closeErr and has ended for cause.
func (r *restartConns) passOn(pool servedPool, closeErr, cause error) {
	p := r.unserved(pool)
	if len(p.Conns) == 0 {
		return
	}
	switch {
	case !errors.Is(cause, rmr.ErrClosed):
		r.close(p, cause)
	case closeErr != nil:
		r.close(p, closeErr)
	case !r.shelf.Keeping():
		r.close(p, ErrStopping)
	default:
		r.shelf.PutPool(p)
	}
}

// unserved returns the connections that this gateway has inherited and never resumed, or else those that it has suspended.
func (r *restartConns) unserved(pool servedPool) shelf.Pool {
	succession := pool.Present().Succession()
	p := r.shelf.TakePool(r.pool)
	if len(p.Conns) == 0 {
		return shelf.Pool{
			Name: r.pool, ID: pool.Status().ID, Gateways: []uint64{succession.Gateway},
			Migratable: r.migratable, Timeline: succession.Timeline, Conns: r.suspended,
		}
	}
	// A pool that shares its sockets with another can have had new clients already.
	r.close(shelf.Pool{Conns: r.suspended}, ErrStopping)
	if slices.Contains(p.Gateways, succession.Predecessor) {
		p.Gateways = append(p.Gateways, succession.Gateway) // The members may have stored a view of this gateway's.
	}
	return p
}

func (r *restartConns) close(p shelf.Pool, why error) {
	if len(p.Conns) == 0 {
		return
	}
	p.Close()
	r.log.Warn().Err(why).Int("connections", len(p.Conns)).Msg("closed NBD connections that cannot outlive the restart")
}

// closeInherited gives up the connections that wait for this gateway.
func (r *restartConns) closeInherited(why error) { r.close(r.shelf.TakePool(r.pool), why) }

// resume serves the inherited connections of a pool that serves. predecessor is the gateway that has held it last.
func (r *restartConns) resume(id rmr.ID, predecessor uint64, to exports) {
	p := r.shelf.TakePool(r.pool)
	if len(p.Conns) == 0 {
		return
	}
	if why := r.checkResumable(p, id, predecessor); why != nil {
		r.close(p, why)
		return
	}
	r.resumeEach(p, to)
}

// checkResumable says why the clients of p cannot count on what the pool holds.
func (r *restartConns) checkResumable(p shelf.Pool, id rmr.ID, predecessor uint64) error {
	switch {
	case p.ID != id:
		return fmt.Errorf("they belong to another pool of this name, %s", p.ID)
	case p.Migratable != r.migratable:
		return errors.New("only one of the two gateways is migratable")
	case p.Migratable:
		return nil // Its clients expect other holders, and rmr ends the pool if it was recovered.
	case !slices.Contains(p.Gateways, predecessor):
		return errors.New("another gateway has held the pool in between, or it was recovered")
	}
	return nil
}

func (r *restartConns) resumeEach(p shelf.Pool, to exports) {
	defer p.Close()
	resumed := 0
	for _, c := range p.Conns {
		if err := to.resume(c); err != nil {
			r.log.Warn().Err(err).Msg("closed an NBD connection that cannot outlive the restart")
			continue
		}
		resumed++
	}
	r.log.Info().Int("connections", resumed).Msg("resumed NBD connections")
}

func (to exports) resume(c shelf.Conn) error {
	if err := to.front.wouldAccept(c); err != nil {
		return err
	}
	if c.Snapshot == "" {
		return to.live.Resume(c.Suspended)
	}
	e := to.snapshots.find(c.Snapshot)
	if e == nil || !e.snapshot.Created().Equal(c.Created) {
		return fmt.Errorf("snapshot %q is gone", c.Snapshot)
	}
	return e.export.Resume(c.Suspended)
}
