package stord

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr/disk"
)

const (
	scanInterval = time.Second
	// Each attempt opens the disk for writing, which wakes udev.
	retryInterval = 10 * time.Second
)

// failure is why a store that was found could not be attached.
type failure struct {
	problem string
	retryAt time.Time
}

// attachAll attaches what is there, without waiting long for any one disk.
func (c *catalog) attachAll() {
	c.change.Lock()
	c.scan(true)
	c.change.Unlock()
	c.mu.Lock()
	busy := slices.Collect(maps.Values(c.busy))
	c.mu.Unlock()
	deadline := time.Now().Add(diskPatience)
	for _, done := range busy {
		closedWithin(done, time.Until(deadline))
	}
}

// watch picks up disks that appear late.
func (c *catalog) watch(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(scanInterval):
		}
		c.change.Lock()
		c.scan(false)
		c.change.Unlock()
	}
}

// scan matches disks with pools, and starts to attach those that it found. When
// asked for, by a start or a command, it trusts files that have just changed and
// retries at once. The caller holds change.
func (c *catalog) scan(asked bool) {
	held, taken := c.inUse()
	l := c.list
	if c.node != nil {
		l = c.identified(c.node.Status())
	}
	files, err := c.dir.ownFiles()
	if err == nil {
		l.Removed = slices.DeleteFunc(slices.Clone(l.Removed), func(place string) bool { return !slices.Contains(files, place) })
	}
	probes := c.prober.probeAll(c.dir, placesToProbe(l, files, taken), held, asked)
	for place, s := range probes {
		s.unchanged = s.unchanged || asked
		probes[place] = s
	}

	m := match(c.dir, l, taken, probes)
	c.logChanges(m)
	c.remember(m.list)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.matching = m
	maps.DeleteFunc(c.failures, func(pool string, _ failure) bool {
		_, found := m.found[pool]
		return !found && !taken[pool]
	})
	if c.node == nil || c.readOnly {
		return
	}
	for pool, s := range m.found {
		if asked || time.Now().After(c.failures[pool].retryAt) {
			e, _ := m.list.byPool(pool)
			c.startAttaching(e, s)
		}
	}
}

// inUse returns the pool of each disk that the node has, and the pools that a
// scan must leave alone: those, and the ones that are being attached or removed.
func (c *catalog) inUse() (held map[fileID]string, taken map[string]bool) {
	held = map[fileID]string{}
	taken = map[string]bool{}
	c.mu.Lock()
	defer c.mu.Unlock()
	for pool, h := range c.held {
		held[h.id] = pool
		taken[pool] = true
	}
	for pool := range c.busy {
		taken[pool] = true
	}
	return held, taken
}

// placesToProbe returns the folder's unlisted files and, if any store is missing, all listed places.
func placesToProbe(l list, files []string, taken map[string]bool) (places []string) {
	for _, place := range files {
		if _, listed := l.byPlace(place); !listed {
			places = append(places, place)
		}
	}
	if slices.ContainsFunc(l.Stores, func(e entry) bool { return !taken[e.Pool] }) {
		for _, e := range l.Stores {
			places = append(places, e.Place)
		}
	}
	return places
}

// startAttaching does not wait for the disk. The caller holds mu.
func (c *catalog) startAttaching(e entry, seen probe) {
	done := c.markBusy(e.Pool)
	c.attaching.Go(func() {
		defer done()
		c.record(e.Pool, c.attach(e, seen))
	})
}

// markBusy keeps scans away from a pool until done. The caller holds mu.
func (c *catalog) markBusy(pool string) (done func()) {
	ended := make(chan struct{})
	c.busy[pool] = ended
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.busy, pool)
		close(ended)
	}
}

func (c *catalog) attach(e entry, seen probe) error {
	path := c.dir.path(e.Place)
	d, err := disk.Open(path, disk.Options{Mode: c.mode})
	if errors.Is(err, fs.ErrPermission) {
		return denied(self(), path)
	}
	if err != nil {
		return err
	}
	// The name may have moved on since the probe.
	info, err := examine(d)
	if err != nil || info.PoolID != seen.info.PoolID || info.StoreID != seen.info.StoreID {
		d.Close()
		return errors.New(describe(path, info, err) + " now")
	}
	held := c.hold(e.Pool, seen.id, d)
	if err := c.node.Attach(e.Pool, held); err != nil {
		held.Close()
		return fmt.Errorf("%s: %w", path, err)
	}
	c.log.Info().Str("pool", e.Pool).Str("path", path).Str("state", info.State).Stringer("io", d.Mode()).Msg("store attached")
	return nil
}

func (c *catalog) record(pool string, err error) {
	c.mu.Lock()
	before := c.failures[pool]
	delete(c.failures, pool)
	if err != nil {
		f := failure{problem: err.Error()}
		if !errors.Is(err, disk.ErrInUse) && !errors.Is(err, fs.ErrPermission) {
			f.retryAt = time.Now().Add(retryInterval)
		}
		c.failures[pool] = f
	}
	c.mu.Unlock()
	if err != nil && err.Error() != before.problem {
		c.logProblem(pool, err.Error())
	}
}

func (c *catalog) logProblem(pool, problem string) {
	c.log.Warn().Str("pool", pool).Str("reason", problem).Msg("store unavailable")
}

func (c *catalog) logChanges(m matching) {
	for _, e := range m.list.Stores {
		if problem := m.problems[e.Pool]; problem != "" && problem != c.matching.problems[e.Pool] {
			c.logProblem(e.Pool, problem)
		}
		_, found := m.found[e.Pool]
		if was, listed := c.list.byPool(e.Pool); found && listed && was.Place != e.Place {
			c.log.Info().Str("pool", e.Pool).Str("path", c.dir.path(e.Place)).Str("was", c.dir.path(was.Place)).Msg("store found under another name")
		}
	}
	for _, file := range m.ignored {
		if !slices.Contains(c.matching.ignored, file) {
			c.log.Warn().Str("reason", file.Reason).Msg("file ignored")
		}
	}
}
