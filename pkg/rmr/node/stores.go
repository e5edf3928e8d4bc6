package node

import (
	"errors"
	"fmt"

	"github.com/rmr-nbd/rmr/pkg/internal/plural"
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
func Erase(d Disk) error { return store.Erase(storeDisk{d}) }

// Attach opens the pool's store or label on d, and on success owns d. It refuses
// anything else without writing.
func (n *Node) Attach(pool string, d Disk) error {
	release, err := n.stores.claim(pool)
	if err != nil {
		return err
	}
	defer release()
	if n.stores.byName(pool) != nil || n.stores.label(pool) != nil {
		return fmt.Errorf("pool %s: this node has a store of it already, and takes only one", pool)
	}
	if err := n.checkStoreLimit(); err != nil {
		return err
	}
	if err := n.contain(func() error { return n.open(pool, d) }); err != nil {
		return fmt.Errorf("pool %s: %w", pool, err)
	}
	return nil
}

func (n *Node) open(pool string, d Disk) error {
	// An earlier process may have left metadata that is not durable yet, or data
	// that a failed flush has left in the cache alone.
	if err := d.Sync(); err != nil {
		n.stores.noteFailedFlush(pool)
	}
	if err := d.DropCache(); err != nil {
		return err
	}
	s, err := store.Open(storeDisk{d})
	if err != nil {
		return err
	}
	if s.Header().Name != pool {
		return fmt.Errorf("the disk belongs to pool %q", s.Header().Name)
	}
	if s.Header().Size == 0 {
		n.stores.addLabel(pool, d)
		return nil
	}
	m, err := newMember(n, d, s, n.stores.hasFailedFlush(pool))
	if err != nil {
		return err
	}
	n.stores.add(m)
	return nil
}

// Detach stops a store in order and closes its disk. Unless forced, it refuses
// while a gateway is using the store.
func (n *Node) Detach(pool string, force bool) error {
	release, err := n.stores.claim(pool)
	if err != nil {
		return err
	}
	defer release()
	if d := n.stores.label(pool); d != nil {
		n.stores.removeLabel(pool)
		return n.contain(d.Close)
	}
	m := n.stores.byName(pool)
	if m == nil {
		return fmt.Errorf("pool %s: %w on this node", pool, ErrNoStore)
	}
	if holder := m.holderName(); holder != "" && !force {
		return fmt.Errorf("pool %s: gateway %s is using this store; disable or remove the member first", pool, holder)
	}
	n.stores.remove(m)
	return errors.Join(m.stop(), n.contain(m.disk.Close))
}

func (n *Node) checkStoreLimit() error {
	if len(n.stores.all()) >= n.cfg.MaxStores {
		return fmt.Errorf("this node has %s, which is its limit", plural.Count(n.cfg.MaxStores, "store", "stores"))
	}
	return nil
}

func checkSectors(d Disk, blockSize int) error {
	if sector := d.SectorSize(); sector > blockSize {
		return fmt.Errorf("the disk has %d-byte sectors and the pool %d-byte blocks, so a power cut during one write could harm its neighbours; use a pool with a block size of %d",
			sector, blockSize, sector)
	}
	return nil
}
