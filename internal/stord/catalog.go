package stord

import (
	"maps"
	"slices"
	"sync"

	"github.com/rs/zerolog"

	"github.com/rmr-nbd/rmr/pkg/rmr/disk"
	"github.com/rmr-nbd/rmr/pkg/rmr/node"
)

// catalog keeps the list of stores, and the node's disks in line with it.
// Without a node it serves a command that runs while no daemon does.
type catalog struct {
	dir      folder
	readOnly bool
	node     *node.Node
	log      zerolog.Logger
	mode     disk.Mode
	wrap     func(node.Disk) node.Disk
	meter    spaceMeter

	// change is held over reading disks and writing the folder, but never over a
	// call that waits for the node, which calls back.
	change    sync.Mutex
	prober    prober
	unsaved   bool
	attaching sync.WaitGroup

	// mu is never held over I/O, so status and the watchdog do not wait for a disk.
	// list and matching change only under both locks.
	mu       sync.Mutex
	list     list
	matching matching
	held     map[string]*heldDisk     // by pool
	busy     map[string]chan struct{} // pools being attached or removed; closed when that ends
	failures map[string]failure       // by pool
}

// heldDisk is a disk that the node has, until the node closes it.
type heldDisk struct {
	*disk.Disk
	catalog *catalog
	pool    string
	id      fileID
}

func (h *heldDisk) Close() error {
	err := h.Disk.Close()
	h.catalog.mu.Lock()
	defer h.catalog.mu.Unlock()
	if h.catalog.held[h.pool] == h {
		delete(h.catalog.held, h.pool)
	}
	return err
}

func openCatalog(dir folder) (*catalog, error) {
	l, err := loadList(dir)
	if err != nil {
		return nil, err
	}
	return &catalog{
		dir: dir, log: zerolog.Nop(), list: l, prober: prober{read: readPlace},
		held: map[string]*heldDisk{}, busy: map[string]chan struct{}{}, failures: map[string]failure{},
	}, nil
}

func (c *catalog) hold(pool string, id fileID, d *disk.Disk) node.Disk {
	h := &heldDisk{Disk: d, catalog: c, pool: pool, id: id}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.held[pool] = h
	if c.wrap != nil {
		return c.wrap(h)
	}
	return h
}

func (c *catalog) holding(pool string) *heldDisk {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.held[pool]
}

// commit changes the list if it can be saved. The caller holds change.
func (c *catalog) commit(l list) error {
	if err := l.save(c.dir); err != nil {
		return err
	}
	c.unsaved = false
	c.mu.Lock()
	defer c.mu.Unlock()
	c.list = l
	return nil
}

// remember changes the list to what is true of the disks anyway, and saves it
// now or at a later call. The caller holds change.
func (c *catalog) remember(l list) {
	if !c.readOnly && (c.unsaved || !l.equal(c.list)) {
		err := c.commit(l)
		if err != nil && !c.unsaved {
			c.log.Warn().Err(err).Msg("the list of stores is not saved yet; will try again")
		}
		c.unsaved = err != nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.list = l
}

// identified returns the list with the identities that the attached stores have now.
func (c *catalog) identified(attached []node.Info) list {
	l := c.list
	for _, info := range attached {
		if e, ok := l.byPool(info.Pool); ok && e != newEntry(e.Place, info) {
			l = l.with(newEntry(e.Place, info))
		}
	}
	return l
}

// close follows the node's Close, given its last status.
func (c *catalog) close(last []node.Info) {
	c.change.Lock()
	defer c.change.Unlock()
	c.remember(c.identified(last))
	c.readOnly = true
	c.attaching.Wait()
}

// progress changes while some disk moves data.
func (c *catalog) progress() (sum uint64) {
	c.mu.Lock()
	held := slices.Collect(maps.Values(c.held))
	c.mu.Unlock()
	for _, h := range held {
		sum += h.Progress()
	}
	return sum
}

func (c *catalog) heldPaths() (paths []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, e := range c.list.Stores {
		if c.held[e.Pool] != nil || c.busy[e.Pool] != nil {
			paths = append(paths, c.dir.path(e.Place))
		}
	}
	return paths
}
