package node

// A gateway creates and deletes stores. The disk of a new one comes from a label,
// from Storage, or from a store that it replaces, and goes back the way that it came.

import (
	"errors"
	"fmt"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/store"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// origin is what a new store's disk was before.
type origin int

const (
	providedDisk origin = iota
	labelledDisk
	formerMember // the only one that does not read as zeros
)

// create makes a store that has no view, and so can be no source, until its pool
// is confirmed or it has joined.
func (n *Node) create(id wire.ID, req *wire.Create) error {
	pool := req.Shape.Name
	release, err := n.stores.claim(pool)
	if err != nil {
		return err
	}
	defer release()
	d, origin, err := n.diskFor(req)
	if err != nil {
		return err
	}
	err = n.contain(func() error {
		s, err := n.format(d, origin, id, req.Shape)
		if err != nil {
			return err
		}
		m, err := newMember(n, d, s, false)
		if err != nil {
			return err
		}
		m.labelled = origin == labelledDisk
		n.stores.add(m)
		m.mon.log.Info().Int64("size", req.Shape.Size).Msg("store created")
		return nil
	})
	if err != nil {
		return errors.Join(err, n.giveBack(pool, d, origin == labelledDisk))
	}
	return nil
}

func (n *Node) format(d Disk, origin origin, id wire.ID, shape wire.Shape) (*store.Store, error) {
	if err := checkSectors(d, shape.BlockSize); err != nil {
		return nil, err
	}
	var state wire.State
	if origin == formerMember {
		state.Promised = 1 // so that it is never taken for a disk of zeros
	}
	h := store.Header{
		Name: shape.Name, Pool: shape.Pool, Store: id, Size: shape.Size, ChunkSize: shape.ChunkSize, BlockSize: shape.BlockSize,
		Checksums: !n.cfg.NoChecksums,
	}
	if h.Checksums {
		chunkSize := int64(shape.ChunkSize)
		h.CoarseShift = regionShift((shape.Size + chunkSize - 1) / chunkSize) // so that intent takes one block
	}
	s, err := store.Format(storeDisk{d}, h, wire.Encode(&state))
	if errors.Is(err, store.ErrNoRoom) {
		return nil, withLargestSize(err, d, shape.Size, func(device int64) int64 { return store.LargestSize(device, h) })
	}
	return s, err
}

func (n *Node) diskFor(req *wire.Create) (Disk, origin, error) {
	pool := req.Shape.Name
	if old := n.stores.byName(pool); old != nil {
		return n.reuse(old, req)
	}
	if err := n.checkStoreLimit(); err != nil {
		return nil, 0, err
	}
	if d := n.stores.label(pool); d != nil {
		return n.takeLabel(pool, d)
	}
	return n.provide(pool)
}

func (n *Node) takeLabel(pool string, d Disk) (Disk, origin, error) {
	if place, ok := d.(placedDisk); ok {
		if err := place.Misplaced(); err != nil {
			return nil, 0, fmt.Errorf("the disk that is set aside for the pool is not usable: %w", err)
		}
	}
	n.stores.removeLabel(pool)
	return d, labelledDisk, nil
}

func (n *Node) provide(pool string) (Disk, origin, error) {
	if n.cfg.Storage == nil {
		return nil, 0, errors.New("this node has no disk for the pool")
	}
	d, err := n.cfg.Storage.Provide(pool)
	return d, providedDisk, err
}

// reuse takes the disk of a store that has never held data, or of a former
// member of the same pool. A store that is missing has no disk worth taking.
func (n *Node) reuse(old *member, req *wire.Create) (Disk, origin, error) {
	if _, err := old.serve(func() (wire.Message, error) { return nil, old.giveWay(req) }); err != nil {
		return nil, 0, err
	}
	n.stores.remove(old)
	_ = old.stop() // what it could not save is not wanted
	if old.admission.missing != nil {
		_ = old.disk.Close() // nothing more is asked of it
		return n.provide(req.Shape.Name)
	}
	if old.meta.unused() && old.labelled {
		return old.disk, labelledDisk, nil
	}
	if old.meta.unused() {
		return old.disk, providedDisk, nil
	}
	// A join overwrites all that lies within the pool's size, and nothing beyond.
	if tail := old.meta.shape.Size - req.Shape.Size; tail > 0 {
		if err := errors.Join(old.data.raw.punch(req.Shape.Size, tail), old.disk.Sync()); err != nil {
			return nil, 0, errors.Join(err, old.disk.Close())
		}
	}
	return old.disk, formerMember, nil
}

// giveWay closes the member for a new store, if it is still as the gateway saw it.
// Both happen under one hold of the lock, so that no join can start in between.
func (m *member) giveWay(req *wire.Create) error {
	asSeen := m.meta.id == req.Over && m.meta.mark() == req.Seen && m.control.idle()
	spare := m.meta.unused() || m.meta.shape.Pool == req.Shape.Pool
	if missing := m.admission.missing; missing != nil {
		// Closing a deleted file destroys it, which only its own pool may ask for.
		if !spare {
			return fmt.Errorf("this node has another pool's store of that name, which is missing; if it is not wanted, remove it there: %s", missing.Error())
		}
		asSeen = m.control.idle() // all that the gateway saw is that it is missing
	}
	if !asSeen || !spare {
		return errors.New("this node has a store of that name already; if it is not wanted, remove it there")
	}
	m.mon.close()
	return nil
}

// giveBack disposes of a disk whose store is not wanted.
func (n *Node) giveBack(pool string, d Disk, relabel bool) error {
	if relabel {
		if err := n.contain(func() error { return Label(d, pool) }); err != nil {
			return errors.Join(err, d.Close())
		}
		n.stores.addLabel(pool, d)
		return nil
	}
	erased := n.contain(func() error { return Erase(d) })
	if err := errors.Join(erased, d.Close()); err != nil {
		return err
	}
	if n.cfg.Storage == nil {
		return nil
	}
	return n.cfg.Storage.Discard(pool)
}

func (n *Node) delete(m *member, req *wire.Delete) error {
	pool := m.meta.name
	release, err := n.stores.claim(pool)
	if err != nil {
		return err
	}
	defer release()
	if n.stores.byName(pool) != m {
		return errNoSuchStore
	}
	var unused bool
	_, err = m.serve(func() (wire.Message, error) {
		unused = m.meta.unused()
		if holder := m.holder.name(n.rt.Now()); holder != "" {
			return nil, wire.Refuse(wire.Held, "gateway %s is serving the pool; stop it first", holder)
		}
		if req.Undo && !unused {
			return nil, errors.New("the store is in use")
		}
		return nil, nil
	})
	if err != nil {
		return err
	}
	n.stores.remove(m)
	_ = m.stop() // what it could not save is not wanted
	m.mon.log.Info().Msg("store deleted")
	return n.giveBack(pool, m.disk, m.labelled && unused)
}
