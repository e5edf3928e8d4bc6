package node

import (
	"errors"
	"fmt"
	"slices"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/store"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// Label sets a disk that reads as zeros aside for a pool. Once it is attached,
// the pool's store is made on it.
func Label(d Disk, pool string) error {
	if err := wire.CheckName(pool); err != nil {
		return err
	}
	_, err := store.Format(d, store.Header{Name: pool}, nil)
	return err
}

// Erase removes the store or label from a disk. It leaves the data in place.
func Erase(d Disk) error { return store.Erase(d) }

// Attach opens the pool's store or label on d, and on success owns d. It refuses
// anything else without writing.
func (n *Node) Attach(pool string, d Disk) error {
	release, err := n.claim(pool)
	if err != nil {
		return err
	}
	defer release()
	if n.byName(pool) != nil || n.label(pool, false) != nil {
		return fmt.Errorf("pool %s: this node has a store of it already, and takes only one", pool)
	}
	if err := n.checkRoom(); err != nil {
		return err
	}
	// An earlier process may have left metadata that is not durable yet, or data
	// that a failed flush has left in the cache alone.
	lost := n.syncFailed(pool, d.Sync() != nil)
	if err := d.DropCache(); err != nil {
		return fmt.Errorf("pool %s: %w", pool, err)
	}
	s, err := store.Open(d)
	switch {
	case err != nil:
		return fmt.Errorf("pool %s: %w", pool, err)
	case s.Header().Name != pool:
		return fmt.Errorf("pool %s: the disk belongs to pool %q", pool, s.Header().Name)
	case s.Header().Size == 0:
		n.addLabel(pool, d)
		return nil
	}
	if _, err := n.start(d, s, lost); err != nil {
		return fmt.Errorf("pool %s: %w", pool, err)
	}
	n.mon.Lock()
	defer n.mon.Unlock()
	delete(n.unrecorded, pool)
	return nil
}

// syncFailed remembers a failure until the store has recorded it, since the
// next attempt to attach will not see it again.
func (n *Node) syncFailed(pool string, now bool) bool {
	n.mon.Lock()
	defer n.mon.Unlock()
	if now {
		n.unrecorded[pool] = true
	}
	return n.unrecorded[pool]
}

// Detach stops a store in order and closes its disk. Unless forced, it refuses
// while a gateway is using the store.
func (n *Node) Detach(pool string, force bool) error {
	release, err := n.claim(pool)
	if err != nil {
		return err
	}
	defer release()
	if d := n.label(pool, true); d != nil {
		return d.Close()
	}
	m := n.byName(pool)
	if m == nil {
		return fmt.Errorf("pool %s: %w on this node", pool, ErrNoStore)
	}
	if holder := m.user(); holder != "" && !force {
		return fmt.Errorf("pool %s: gateway %s is using this store; remove or disable the member first", pool, holder)
	}
	return errors.Join(n.retire(m), m.disk.Close())
}

// claim gives one caller at a time the right to change which store a pool has.
func (n *Node) claim(pool string) (release func(), err error) {
	if err := wire.CheckName(pool); err != nil {
		return nil, err
	}
	n.mon.Lock()
	defer n.mon.Unlock()
	switch {
	case n.closed:
		return nil, errStopping
	case slices.Contains(n.claimed, pool):
		return nil, wire.Refuse(wire.Busy, "the store of pool %s is being changed; try again", pool)
	}
	n.claimed = append(n.claimed, pool)
	return func() {
		n.mon.Lock()
		defer n.mon.Unlock()
		n.claimed = slices.DeleteFunc(n.claimed, func(s string) bool { return s == pool })
		n.mon.Broadcast()
	}, nil
}

func (n *Node) checkRoom() error {
	if len(*n.members.Load()) >= n.cfg.MaxStores {
		return fmt.Errorf("this node has %d stores, which is its limit", n.cfg.MaxStores)
	}
	return nil
}

func (n *Node) addLabel(pool string, d Disk) {
	n.mon.Lock()
	defer n.mon.Unlock()
	n.labels = append(n.labels, label{pool, d})
}

// label returns the disk that is set aside for a pool, or nil.
func (n *Node) label(pool string, take bool) Disk {
	n.mon.Lock()
	defer n.mon.Unlock()
	for i, l := range n.labels {
		if l.pool == pool {
			if take {
				n.labels = slices.Delete(n.labels, i, i+1)
			}
			return l.disk
		}
	}
	return nil
}

func (n *Node) start(d Disk, s *store.Store, lost bool) (*member, error) {
	m, err := newMember(n, d, s, lost)
	if err != nil {
		return nil, err
	}
	n.mon.Lock()
	defer n.mon.Unlock()
	members := append(slices.Clone(*n.members.Load()), m)
	n.members.Store(&members)
	return m, nil
}

// retire stops a member, and leaves its disk open.
func (n *Node) retire(m *member) error {
	n.mon.Lock()
	members := slices.DeleteFunc(slices.Clone(*n.members.Load()), func(other *member) bool { return other == m })
	n.members.Store(&members)
	n.mon.Unlock()
	return m.stop()
}

// create makes a store that has no view, and so can be no source, until its pool
// is confirmed or it has joined.
func (n *Node) create(id wire.ID, req *wire.Create) error {
	pool := req.Shape.Name
	release, err := n.claim(pool)
	if err != nil {
		return err
	}
	defer release()
	d, origin, err := n.diskFor(req)
	if err != nil {
		return err
	}
	var state wire.State
	if origin == formerMember {
		state.Promised = 1 // so that it is never taken for a disk of zeros
	}
	labelled := origin == labelledDisk
	err = checkSectors(d, req.Shape.BlockSize)
	var s *store.Store
	if err == nil {
		s, err = store.Format(d, store.Header{
			Name: pool, Pool: req.Shape.Pool, Store: id, Size: req.Shape.Size,
			ChunkSize: req.Shape.ChunkSize, BlockSize: req.Shape.BlockSize,
		}, wire.Encode(&state))
	}
	if errors.Is(err, store.ErrNoRoom) {
		err = withLargestSize(err, d, req.Shape.Size, func(device int64) int64 { return store.LargestSize(device, req.Shape.ChunkSize) })
	}
	var m *member
	if err == nil {
		m, err = n.start(d, s, false)
	}
	if err != nil {
		return errors.Join(err, n.giveBack(pool, d, labelled))
	}
	m.labelled = labelled
	m.log.Info().Int64("size", req.Shape.Size).Msg("store created")
	return nil
}

func checkSectors(d Disk, blockSize int) error {
	if sector := d.SectorSize(); sector > blockSize {
		return fmt.Errorf("the disk has %d-byte sectors and the pool %d-byte blocks, so a power cut during one write could harm its neighbours; use a pool with a block size of %d",
			sector, blockSize, sector)
	}
	return nil
}

// origin is what a new store's disk was before.
type origin int

const (
	providedDisk origin = iota
	labelledDisk
	formerMember // the only one that does not read as zeros
)

func (n *Node) diskFor(req *wire.Create) (Disk, origin, error) {
	pool := req.Shape.Name
	if old := n.byName(pool); old != nil {
		return n.reuse(old, req)
	}
	if err := n.checkRoom(); err != nil {
		return nil, 0, err
	}
	if d := n.label(pool, true); d != nil {
		return d, labelledDisk, nil
	}
	if n.cfg.Storage == nil {
		return nil, 0, errors.New("this node has no disk for the pool")
	}
	d, err := n.cfg.Storage.Provide(pool)
	return d, providedDisk, err
}

// reuse takes the disk of a store that has never held data, or of a former
// member of the same pool.
func (n *Node) reuse(old *member, req *wire.Create) (Disk, origin, error) {
	old.Lock()
	shape, unused := old.shape, old.state.Promised == 0
	spare := old.id == req.Over && old.mark() == req.Seen && old.controls == 0 && (unused || shape.Pool == req.Shape.Pool)
	old.stopping = old.stopping || spare
	old.Unlock()
	if !spare {
		return nil, 0, errors.New("this node has a store of that name already; if it is not wanted, remove it there")
	}
	_ = n.retire(old) // what it could not save is not wanted
	switch tail := shape.Size - req.Shape.Size; {
	case unused && old.labelled:
		return old.disk, labelledDisk, nil
	case unused:
		return old.disk, providedDisk, nil
	case tail > 0: // a join overwrites all that lies within the pool's size, and nothing beyond
		if err := errors.Join(old.disk.Zero(store.DataOffset+req.Shape.Size, tail, true), old.disk.Sync()); err != nil {
			return nil, 0, errors.Join(err, old.disk.Close())
		}
	}
	return old.disk, formerMember, nil
}

// giveBack disposes of a disk whose store is not wanted.
func (n *Node) giveBack(pool string, d Disk, relabel bool) error {
	if relabel {
		if err := Label(d, pool); err != nil {
			return errors.Join(err, d.Close())
		}
		n.addLabel(pool, d)
		return nil
	}
	err := errors.Join(store.Erase(d), d.Close())
	if err == nil && n.cfg.Storage != nil {
		err = n.cfg.Storage.Discard(pool)
	}
	return err
}

func (n *Node) delete(m *member, req *wire.Delete) error {
	release, err := n.claim(m.name)
	if err != nil {
		return err
	}
	defer release()
	m.Lock()
	holder, unused := m.holder.other(0, n.rt.Now()), m.state.Promised == 0
	m.Unlock()
	switch {
	case n.byName(m.name) != m:
		return errNoSuchStore
	case holder != "":
		return wire.Refuse(wire.Held, "gateway %s is serving the pool; stop it first", holder)
	case req.Undo && !unused:
		return errors.New("the store is in use")
	}
	_ = n.retire(m) // what it could not save is not wanted
	m.log.Info().Msg("store deleted")
	return n.giveBack(m.name, m.disk, m.labelled && unused)
}
