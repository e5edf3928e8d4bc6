package stord

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/rmr/node"
)

// These run in the daemon if there is one, and else in the command.

type storeRequest struct {
	Pool  string `json:"pool"`
	Path  string `json:"path"` // absolute
	Force bool   `json:"force"`
}

type admission struct {
	// Attached says that the daemon has this very disk as the pool's store.
	Attached bool    `json:"attached"`
	User     account `json:"user"`
}

// admit says whether a disk may become a pool's store, as far as the list goes.
func (c *catalog) admit(ctx context.Context, r storeRequest) (admission, error) {
	c.refresh(ctx, r.Pool)
	c.change.Lock()
	defer c.change.Unlock()
	attached, err := c.conflict(r)
	if err != nil {
		return admission{}, err
	}
	user, err := c.user()
	return admission{attached, user}, err
}

// refresh brings the list up to date, and waits until the pool is not being attached.
func (c *catalog) refresh(ctx context.Context, pool string) {
	c.change.Lock()
	c.scan(true)
	c.change.Unlock()
	c.mu.Lock()
	busy := c.busy[pool]
	c.mu.Unlock()
	if busy != nil {
		select {
		case <-busy:
		case <-ctx.Done():
		}
	}
}

// conflict needs a recent scan. The caller holds change.
func (c *catalog) conflict(r storeRequest) (attached bool, err error) {
	if err := rmr.CheckName(r.Pool); err != nil {
		return false, err
	}
	place := c.dir.place(r.Path)
	if strings.HasPrefix(place, listName) || place == lockName {
		return false, fmt.Errorf("%s is the daemon's own file; choose another name", r.Path)
	}
	id, _ := identify(r.Path)
	for _, e := range c.list.Stores {
		own, present := c.diskOf(e)
		same := own == id && id != fileID{}
		switch {
		case e.Pool != r.Pool && (same || e.Place == place):
			return false, fmt.Errorf("%s is listed for pool %s; use %s first", r.Path, e.Pool, c.dir.command("store", "remove", e.Pool))
		case e.Pool == r.Pool && present && !same:
			return false, fmt.Errorf("pool %s has its store at %s, and a node holds only one; use %s first",
				e.Pool, c.dir.path(e.Place), c.dir.command("store", "remove", e.Pool))
		}
	}
	return c.holding(r.Pool) != nil, nil
}

// diskOf returns the disk that holds an entry's store, or else whatever is in its place.
func (c *catalog) diskOf(e entry) (id fileID, present bool) {
	if h := c.holding(e.Pool); h != nil {
		return h.id, true
	}
	if s, found := c.matching.found[e.Pool]; found {
		return s.id, true
	}
	return c.prober.last[e.Place].id, false
}

// enlist lists a disk that holds the pool's store or label, and reports whether it is attached.
func (c *catalog) enlist(ctx context.Context, r storeRequest) (attached bool, err error) {
	c.refresh(ctx, r.Pool)
	info, err := inspect(r.Path)
	if err != nil || info.Pool != r.Pool {
		return false, errors.New(describe(r.Path, info, err))
	}
	if err := c.addToList(r, info); err != nil {
		return false, err
	}
	if c.node == nil {
		return false, nil
	}
	c.refresh(ctx, r.Pool)
	if c.holding(r.Pool) == nil {
		return false, fmt.Errorf("the store is listed, but the daemon cannot use it yet: %w", cmp.Or(c.Explain(r.Pool), errors.New("it was removed meanwhile")))
	}
	return true, nil
}

func (c *catalog) addToList(r storeRequest, info node.Info) error {
	c.change.Lock()
	defer c.change.Unlock()
	if _, err := c.conflict(r); err != nil {
		return err
	}
	return c.commit(c.list.with(newEntry(c.dir.place(r.Path), info)))
}

// remove stops and unlists a pool's store, and returns its path. The disk keeps its data.
func (c *catalog) remove(_ context.Context, r storeRequest) (string, error) {
	done, err := c.claim(r.Pool)
	if err != nil {
		return "", err
	}
	defer done()
	if err := c.detach(r); err != nil {
		return "", err
	}
	c.change.Lock()
	defer c.change.Unlock()
	e, _ := c.list.byPool(r.Pool)
	l := c.list.without(r.Pool)
	if isOwnFile(e.Place) {
		l.Removed = append(slices.Clone(l.Removed), e.Place)
	}
	if err := c.commit(l); err != nil {
		return "", err
	}
	c.log.Info().Str("pool", r.Pool).Str("path", c.dir.path(e.Place)).Msg("store removed")
	return c.dir.path(e.Place), nil
}

// detach fails only if the node still has the store.
func (c *catalog) detach(r storeRequest) error {
	h := c.holding(r.Pool)
	if h == nil {
		return nil
	}
	if h.Deleted() && !r.Force {
		return fmt.Errorf("pool %s: %w; give --force to give that data up", r.Pool, h.Misplaced())
	}
	err := c.node.Detach(r.Pool, r.Force)
	if err == nil {
		return nil
	}
	if c.holding(r.Pool) != nil {
		return fmt.Errorf("%w; only if the pool can do without this copy, give --force", err)
	}
	c.log.Warn().Str("pool", r.Pool).Err(err).Msg("the store did not stop in order")
	return nil
}

// claim keeps scans away from a listed pool until done.
func (c *catalog) claim(pool string) (done func(), err error) {
	c.attachAll()
	c.change.Lock()
	defer c.change.Unlock()
	c.mu.Lock()
	defer c.mu.Unlock()
	e, listed := c.list.byPool(pool)
	switch {
	case !listed:
		return nil, fmt.Errorf("%s lists no store of pool %q; see %s", c.dir, pool, c.dir.command("store", "list"))
	case c.busy[pool] != nil:
		return nil, fmt.Errorf("%s is being opened or closed; try again, and check the disk if that lasts", c.dir.path(e.Place))
	}
	return c.markBusy(pool), nil
}

// forget unlists a disk that was wiped. An empty pool stands for any.
func (c *catalog) forget(_ context.Context, r storeRequest) (unlisted bool, err error) {
	c.change.Lock()
	defer c.change.Unlock()
	c.scan(true)
	id, _ := identify(r.Path)
	place := c.dir.place(r.Path)
	for _, e := range c.list.Stores {
		own, present := c.diskOf(e)
		samePool := r.Pool == "" || r.Pool == e.Pool
		sameFile := own == id && id != fileID{}
		if !present && samePool && (e.Place == place || sameFile) {
			return true, c.commit(c.list.without(e.Pool))
		}
	}
	return false, nil
}
