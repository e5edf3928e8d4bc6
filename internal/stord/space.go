package stord

import (
	"fmt"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rmr-nbd/rmr/pkg/rmr/node"
)

const measureTimeout = time.Second

// spaceMeter keeps a file system that hangs from holding up a listing or the metrics. It
// runs one measurement at a time, so such a file system costs only one goroutine.
type spaceMeter struct {
	mu      sync.Mutex
	running *measurement
}

// measurement has its result once done is closed.
type measurement struct {
	done  chan struct{}
	space node.Space
	err   error
}

// read waits for the measurement that is under way, or else for a new one.
func (s *spaceMeter) read(measure func() (node.Space, error)) (node.Space, error) {
	m := s.start(measure)
	select {
	case <-m.done:
		return m.space, m.err
	case <-time.After(measureTimeout):
		return node.Space{}, fmt.Errorf("a file system has not told its space within %v; check the node's disks", measureTimeout)
	}
}

func (s *spaceMeter) start(measure func() (node.Space, error)) *measurement {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running != nil {
		return s.running
	}
	m := &measurement{done: make(chan struct{})}
	s.running = m
	go func() {
		m.space, m.err = measure()
		s.mu.Lock()
		defer s.mu.Unlock()
		s.running = nil
		close(m.done)
	}()
	return m
}

// Space describes the folder's file system, and the attached stores that are files.
func (c *catalog) Space() (node.Space, error) { return c.meter.read(c.measureSpace) }

func (c *catalog) measureSpace() (node.Space, error) {
	var fs unix.Statfs_t
	if err := unix.Statfs(c.dir.String(), &fs); err != nil {
		return node.Space{}, fmt.Errorf("cannot measure %s: %w", c.dir, err)
	}
	folder, err := identify(c.dir.String())
	if err != nil {
		return node.Space{}, fmt.Errorf("cannot measure %s: %w", c.dir, err)
	}
	unit := uint64(fs.Frsize)
	space := node.Space{Total: int64(fs.Blocks * unit), Free: int64(fs.Bavail * unit), UsedBy: map[string]int64{}}
	for _, e := range c.heldEntries() {
		path := c.dir.path(e.Place)
		var file unix.Stat_t
		err := unix.Stat(path, &file)
		if err != nil || file.Mode&unix.S_IFMT != unix.S_IFREG {
			continue // A store that has gone reports that itself, and a device does not tell its use.
		}
		used := file.Blocks * 512
		space.UsedBy[e.Pool] = used
		if file.Dev == folder.device || c.dir.holdsItself(path) {
			space.Used += used
			space.Promised += max(file.Size, used)
		}
	}
	return space, nil
}

// holdsItself reports whether a path is a file in the folder, and no link. On an overlay,
// such a file can have another device number than the folder.
func (f folder) holdsItself(path string) bool {
	var file unix.Stat_t
	err := unix.Lstat(path, &file)
	return err == nil && file.Mode&unix.S_IFMT == unix.S_IFREG && filepath.Dir(path) == string(f)
}

func (c *catalog) heldEntries() (entries []entry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, e := range c.list.Stores {
		if c.held[e.Pool] != nil {
			entries = append(entries, e)
		}
	}
	return entries
}
