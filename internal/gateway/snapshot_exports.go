package gateway

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/rmr-nbd/rmr/internal/gateway/storage"
	"github.com/rmr-nbd/rmr/pkg/nbd"
	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// withdrawPatience is how long the clients of a deleted snapshot get to take their last answers.
const withdrawPatience = time.Second

// SnapshotExportName is the name under which a pool's sockets offer one of its snapshots.
func SnapshotExportName(pool, snapshot string) string { return pool + "@" + snapshot }

// snapshotExports keeps a read-only export for each of a pool's snapshots.
type snapshotExports struct {
	poolName    string
	pool        servedPool
	arena       *rtrs.Endpoint
	server      *nbd.Server
	blockage    *blockage
	log         zerolog.Logger
	listChanged <-chan struct{}

	changing sync.Mutex // held while exports are added or removed
	drained  bool
	current  atomic.Pointer[[]*snapshotExport] // oldest first; a stored list never changes
}

// snapshotExport is one snapshot as an [nbd.Device].
type snapshotExport struct {
	*storage.Adapter
	name     string
	snapshot *rmr.Snapshot
	export   *nbd.Export
	siblings *snapshotExports
}

func newSnapshotExports(v *volume, listChanged <-chan struct{}) *snapshotExports {
	s := &snapshotExports{
		poolName: v.config.Name, pool: v.pool, arena: v.client.Endpoint, server: v.front.server, log: v.log, listChanged: listChanged,
		blockage: &v.blockage,
	}
	s.current.Store(new([]*snapshotExport))
	return s
}

func (s *snapshotExports) list() []*snapshotExport { return *s.current.Load() }

// start makes the exports, and then keeps them up to date in the background until ctx ends.
func (s *snapshotExports) start(ctx context.Context) {
	s.updateOrLog(ctx)
	go func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-s.listChanged:
				s.updateOrLog(ctx)
			}
		}
	}()
}

func (s *snapshotExports) updateOrLog(ctx context.Context) {
	if err := s.update(ctx); err != nil && ctx.Err() == nil && !errors.Is(err, rmr.ErrClosed) {
		s.log.Error().Err(err).Msg("cannot update the NBD exports of the snapshots")
	}
}

// update returns when the exports match the pool's snapshots. The clients of one that has
// gone are disconnected, and its kernel device is handed over.
func (s *snapshotExports) update(ctx context.Context) error {
	pool := s.pool.Present()
	// This waits for the index without the lock, which a stop needs.
	if _, err := pool.Snapshots(ctx); err != nil {
		return err
	}
	s.changing.Lock()
	defer s.changing.Unlock()
	handedOver := pool != s.pool.Present()
	if s.drained || handedOver {
		return nil
	}
	wanted, err := pool.Snapshots(ctx)
	if err != nil {
		return err
	}
	s.withdrawAllBut(wanted)
	for _, info := range wanted {
		if s.find(info.Name) != nil {
			continue
		}
		err := s.add(ctx, pool, info.Name)
		if err != nil && !errors.Is(err, rmr.ErrNoSnapshot) { // It may have been dropped meanwhile.
			return err
		}
	}
	return nil
}

// withdrawAll follows a hand-over, after which only the new holder can read the snapshots.
func (s *snapshotExports) withdrawAll() {
	s.changing.Lock()
	defer s.changing.Unlock()
	s.withdrawAllBut(nil)
}

func (s *snapshotExports) withdrawAllBut(wanted []rmr.SnapshotInfo) {
	var kept, gone []*snapshotExport
	for _, e := range s.list() {
		if slices.ContainsFunc(wanted, e.is) {
			kept = append(kept, e)
		} else {
			gone = append(gone, e)
		}
	}
	s.current.Store(&kept)
	ctx, cancel := context.WithTimeout(context.Background(), withdrawPatience)
	defer cancel()
	s.remove(ctx, gone)
}

func (s *snapshotExports) remove(ctx context.Context, exports []*snapshotExport) {
	var removing sync.WaitGroup
	for _, e := range exports {
		removing.Go(func() {
			defer s.blockage.forget(e.export)
			if err := e.export.Remove(ctx); err != nil {
				s.log.Warn().Err(err).Str("snapshot", e.name).Msg("dropped a snapshot's clients")
			}
		})
	}
	removing.Wait()
}

func (s *snapshotExports) add(ctx context.Context, pool *rmr.Pool, name string) error {
	snapshot, err := pool.OpenSnapshot(ctx, name)
	if err != nil {
		return err
	}
	e := &snapshotExport{Adapter: storage.NewAdapter(snapshot, s.arena, nil), name: name, snapshot: snapshot, siblings: s}
	e.export, err = nbd.AddExport(s.server, e.config(), e)
	if err != nil {
		return err
	}
	s.blockage.add(e.export)
	longer := append(slices.Clone(s.list()), e)
	s.current.Store(&longer)
	return nil
}

// find returns nil if no snapshot of that name is exported.
func (s *snapshotExports) find(name string) *snapshotExport {
	for _, e := range s.list() {
		if e.name == name {
			return e
		}
	}
	return nil
}

// lookup brings the exports up to date, and returns that of a snapshot.
func (s *snapshotExports) lookup(ctx context.Context, name string) (*snapshotExport, error) {
	if err := rmr.CheckSnapshotName(name); err != nil {
		return nil, err
	}
	if err := s.update(ctx); err != nil {
		return nil, err
	}
	e := s.find(name)
	if e == nil {
		return nil, fmt.Errorf("%w: %s; `rmr-nbd snapshot list %s` shows those that it has", rmr.ErrNoSnapshot, name, s.poolName)
	}
	return e, nil
}

// drain removes the exports for good, as [nbd.Export.Remove] does.
func (s *snapshotExports) drain(ctx context.Context) {
	s.changing.Lock()
	defer s.changing.Unlock()
	s.drained = true
	all := s.current.Swap(new([]*snapshotExport))
	s.remove(ctx, *all)
}

// is tells the snapshot from a later one of the same name.
func (e *snapshotExport) is(info rmr.SnapshotInfo) bool {
	return info.Name == e.name && info.Created.Equal(e.snapshot.Created())
}

func (e *snapshotExport) config() nbd.ExportConfig {
	name := SnapshotExportName(e.siblings.poolName, e.name)
	c := exportConfig(name, e.snapshot.Size(), e.siblings.pool.Status().BlockSize)
	c.ReadOnly = true
	c.NamedOnly = true
	return c
}

// DirtyBitmaps has one for each older snapshot.
func (e *snapshotExport) DirtyBitmaps() []nbd.DirtyBitmap {
	all := e.siblings.list()
	position := max(slices.Index(all, e), 0)
	var bitmaps []nbd.DirtyBitmap
	for _, older := range all[:position] {
		extent := func(offset, limit int64) (int64, bool, error) {
			n, dirty, err := e.snapshot.ChangedSince(older.snapshot, offset, limit)
			if errors.Is(err, rmr.ErrClosed) {
				err = nbd.ErrDisconnect
			}
			return n, dirty, err
		}
		bitmaps = append(bitmaps, nbd.DirtyBitmap{Name: older.name, Extent: extent})
	}
	return bitmaps
}
