package stord

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/rmr/disk"
	"github.com/rmr-nbd/rmr/pkg/rmr/node"
)

// Provide makes DIR/POOL.rmr for a new store.
func (c *catalog) Provide(pool string) (node.Disk, error) {
	if err := rmr.CheckName(pool); err != nil {
		return nil, err
	}
	c.change.Lock()
	defer c.change.Unlock()
	place := pool + storeSuffix
	path := c.dir.path(place)
	if err := c.clearPlace(pool, place); err != nil {
		return nil, err
	}
	file, err := c.dir.open(place, os.O_WRONLY|os.O_CREATE|os.O_EXCL)
	if err != nil {
		return nil, err
	}
	file.Close()
	d, err := c.takeFile(pool, place)
	if err != nil {
		return nil, errors.Join(err, os.Remove(path))
	}
	return d, nil
}

// takeFile opens and lists a new file. The caller holds change.
func (c *catalog) takeFile(pool, place string) (node.Disk, error) {
	path := c.dir.path(place)
	id, err := identify(path)
	if err != nil {
		return nil, err
	}
	d, err := disk.Open(path, disk.Options{Mode: c.mode, Create: true})
	if err != nil {
		return nil, err
	}
	if err := c.commit(c.list.with(entry{Pool: pool, Place: place})); err != nil {
		d.Close()
		return nil, err
	}
	return c.hold(pool, id, d), nil
}

// Room describes the folder, in which Provide would make the pool's store.
func (c *catalog) Room(pool string) (node.Room, error) {
	if err := c.checkFolderIsPlace(pool); err != nil {
		return node.Room{}, err
	}
	f, err := disk.MeasureFolder(c.dir.String(), c.mode)
	return node.Room{Free: f.Free, Sector: f.Sector, PhysicalSector: f.PhysicalSector}, err
}

// checkFolderIsPlace keeps a file on the folder's disk from silently standing in for a device.
func (c *catalog) checkFolderIsPlace(pool string) error {
	c.mu.Lock()
	inUse := c.held[pool] != nil || c.busy[pool] != nil
	e, listed := c.list.byPool(pool)
	c.mu.Unlock()
	if inUse || listed && e.Place != pool+storeSuffix {
		return fmt.Errorf("this node has %s listed for the pool: %w", c.dir.path(e.Place), cmp.Or(c.Explain(pool), errors.New("it is in use")))
	}
	return nil
}

// clearPlace makes way for a new file, if that loses nothing.
func (c *catalog) clearPlace(pool, place string) error {
	if err := c.checkFolderIsPlace(pool); err != nil {
		return err
	}
	path := c.dir.path(place)
	if other, taken := c.list.byPlace(place); taken && other.Pool != pool {
		return fmt.Errorf("%s is listed for pool %s; choose another path with %s", path, other.Pool, c.dir.command("store", "add", pool, "PATH"))
	}
	st, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	info, err := inspect(path)
	e, listed := c.list.byPool(pool)
	unfinished := listed && e.PoolID == "" && errors.Is(err, node.ErrNoStore)
	if st.Mode().IsRegular() && (st.Size() == 0 || unfinished) {
		return os.Remove(path)
	}
	return fmt.Errorf("%s, and will not be overwritten; on that node, move it away or use %s", describe(path, info, err), c.dir.command("store", "wipe", path))
}

// Discard unlists a store that the node has erased, and deletes it if it is a file of the folder.
func (c *catalog) Discard(pool string) error {
	c.change.Lock()
	defer c.change.Unlock()
	e, listed := c.list.byPool(pool)
	if !listed {
		return nil
	}
	var err error
	if isOwnFile(e.Place) {
		path := c.dir.path(e.Place)
		// The name may have come to stand for something else.
		if _, found := inspect(path); errors.Is(found, node.ErrNoStore) {
			err = os.Remove(path)
		}
	}
	c.remember(c.list.without(pool))
	return err
}

// Explain says why a pool's store is not attached although it should be here.
func (c *catalog) Explain(pool string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.held[pool] != nil && c.busy[pool] == nil {
		return nil // a label
	}
	if e, listed := c.list.byPool(pool); listed {
		return errors.New(c.problem(e))
	}
	for _, file := range c.matching.ignored {
		if file.Path == c.dir.path(pool+storeSuffix) {
			return errors.New(file.Reason)
		}
	}
	return nil
}

// problem is for a store that the node does not report. The caller holds mu.
func (c *catalog) problem(e entry) string {
	return cmp.Or(c.matching.problems[e.Pool], c.failures[e.Pool].problem, c.dir.path(e.Place)+" is being opened or closed")
}
