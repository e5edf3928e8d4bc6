package controller

// A repeated call removes what its earlier attempts have left. The sweeper is for the rest: a
// store on a node that was down meanwhile, and whatever belongs to a call that is never repeated.
//
// It acts only on what has not changed for a whole round. So it is not in the way of a call
// that is still at work, in this controller or in another.

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/rmr-nbd/rmr/internal/csi"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

type sweeper struct {
	*Controller
	cancel     context.CancelFunc
	done       chan struct{}
	firstRound chan struct{} // closed when that has ended

	mu sync.Mutex
	// leftovers were seen in this round, and earlier in the one before.
	leftovers, earlier map[leftover]bool
}

// leftover is a pool, or one of its snapshots, that may have been left behind.
type leftover struct {
	pool     csi.VolumeID
	snapshot string
	taken    int64 // tells it from a later snapshot of that name
}

func startSweeper(c *Controller, every time.Duration) *sweeper {
	ctx, cancel := context.WithCancel(context.Background())
	s := &sweeper{Controller: c, cancel: cancel, done: make(chan struct{}), firstRound: make(chan struct{})}
	go s.run(ctx, every)
	return s
}

func (s *sweeper) run(ctx context.Context, every time.Duration) {
	defer close(s.done)
	s.sweep(ctx)
	close(s.firstRound)
	for every > 0 {
		select {
		case <-ctx.Done():
			return
		case <-time.After(every):
			s.sweep(ctx)
		}
	}
}

func (s *sweeper) stop() {
	s.cancel()
	<-s.done
}

func (s *sweeper) awaitFirstRound(ctx context.Context, patience time.Duration) {
	select {
	case <-s.firstRound:
	case <-ctx.Done():
	case <-time.After(patience):
	}
}

// sweep makes one round. What fails is tried again in the next.
func (s *sweeper) sweep(ctx context.Context) {
	s.earlier = s.leftovers
	s.leftovers = map[leftover]bool{}
	pools, err := s.finder.list(ctx)
	if err == nil {
		err = s.each(pools, func(_ int, v volume) error { return s.sweepPool(ctx, v, pools) })
	}
	if err != nil && ctx.Err() == nil {
		s.log.Warn().Err(err).Msg("cannot look for all that failed calls have left behind; will try again")
	}
}

// lingers notes a leftover, and reports whether the round before has seen it too.
func (s *sweeper) lingers(what leftover) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.leftovers[what] = true
	return s.earlier[what]
}

func (s *sweeper) sweepPool(ctx context.Context, v volume, all []volume) error {
	switch {
	case v.looksAbandoned():
		return s.sweepRemains(ctx, v)
	case v.hasNoSnapshots(), s.snapshotNames.isRead(v.id()):
		return nil
	}
	return s.withHolder(ctx, v, func(h *holder) error { return s.sweepSnapshots(ctx, h, all) })
}

// looksAbandoned goes by the name for stores that were never finished, since they have no properties yet.
func (v volume) looksAbandoned() bool {
	showsNoPool := len(v.nodes) == 0
	isUnwanted := v.state() == stateCreating || v.state() == stateDeleting
	return showsNoPool && csi.LooksLikeVolume(v.Pool) || isUnwanted && v.Holder == ""
}

func (s *sweeper) sweepRemains(ctx context.Context, v volume) error {
	lingers := s.lingers(leftover{pool: v.id()})
	if !lingers {
		return nil
	}
	release, err := s.busy.Claim(v.Pool)
	if err != nil {
		return nil //nolint:nilerr // A call is at work on it.
	}
	defer release()
	seen, err := s.finder.search(ctx, v.Pool)
	if err != nil {
		return err
	}
	seen.pools = slices.DeleteFunc(seen.pools, func(other volume) bool { return other.ID != v.ID })
	if len(downAmong(seen.nodes)) > 0 {
		seen.strays = nil // One may be joining a pool whose other members are down.
	}
	if len(seen.pools) == 0 && len(seen.strays) == 0 {
		return nil
	}
	s.log.Info().Str("pool", v.Pool).Stringer("id", v.ID).Msg("removing what a failed call has left behind")
	return s.removeRemains(ctx, v.Pool, seen)
}

// sweepSnapshots learns the names of a pool's snapshots, and deletes the temporary ones that no clone reads.
func (s *sweeper) sweepSnapshots(ctx context.Context, h *holder, all []volume) error {
	s.snapshotNames.markRead(h.id()) // This comes first, so that it never undoes a clone's markUnread.
	snapshots, err := h.snapshots(ctx)
	if err != nil {
		s.snapshotNames.markUnread(h.id())
		return err
	}
	for _, snapshot := range snapshots {
		if csi.IsSnapshotName(snapshot.Name) {
			s.snapshotNames.add(csi.SnapshotID{Volume: h.id(), Name: snapshot.Name})
		}
		if strings.HasPrefix(snapshot.Name, temporaryPrefix) {
			s.snapshotNames.markUnread(h.id())
			err = cmp.Or(err, s.sweepTemporary(ctx, h, snapshot, all))
		}
	}
	return err
}

func (s *sweeper) sweepTemporary(ctx context.Context, h *holder, snapshot rmr.SnapshotInfo, all []volume) error {
	clone := strings.TrimPrefix(snapshot.Name, temporaryPrefix)
	isBeingFilled := func(v volume) bool { return v.Pool == clone && v.state() == stateCreating && v.Holder != "" }
	if slices.ContainsFunc(all, isBeingFilled) {
		return nil
	}
	lingers := s.lingers(leftover{pool: h.id(), snapshot: snapshot.Name, taken: snapshot.Created.UnixNano()})
	if !lingers {
		return nil
	}
	s.log.Info().Str("pool", h.Pool).Str("snapshot", snapshot.Name).Msg("removing what a failed call has left behind")
	return h.dropSnapshot(ctx, snapshot.Name)
}
