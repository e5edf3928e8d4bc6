package stord

import (
	"errors"
	"syscall"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr/node"
)

// diskPatience is how long anything waits for one disk before it goes on without.
const diskPatience = 3 * time.Second

var errNoAnswer = errors.New("it does not answer")

// fileID is the same for every name of a file or block device.
type fileID struct{ device, inode uint64 }

// stamp changes when a regular file does. It is zero for a device.
type stamp struct {
	size    int64
	changed syscall.Timespec
}

func identify(path string) (fileID, error) {
	id, _, err := stat(path)
	return id, err
}

func stat(path string) (fileID, stamp, error) {
	var st syscall.Stat_t
	if err := syscall.Stat(path, &st); err != nil {
		return fileID{}, stamp{}, err
	}
	if st.Mode&syscall.S_IFMT == syscall.S_IFBLK {
		return fileID{device: st.Rdev}, stamp{}, nil
	}
	return fileID{st.Dev, st.Ino}, stamp{st.Size, st.Ctim}, nil
}

// probe is what was found in a place.
type probe struct {
	id    fileID
	stamp stamp
	// heldBy names the pool that has this disk attached. Then it was not read.
	heldBy string
	info   node.Info
	err    error
	// unchanged is false for a file that has changed since the last probe: it may be half copied.
	unchanged bool
}

func (p probe) hasStore() bool { return p.err == nil && p.heldBy == "" }

func (p probe) describe(path string) string {
	if p.heldBy != "" {
		return path + " is the store of pool " + p.heldBy
	}
	return describe(path, p.info, p.err)
}

func readPlace(path string, held map[fileID]string, last probe) probe {
	var p probe
	p.id, p.stamp, p.err = stat(path)
	if p.err != nil {
		return p
	}
	p.heldBy = held[p.id]
	if p.heldBy != "" {
		return p
	}
	isDevice := p.stamp == stamp{}
	p.unchanged = isDevice || p.id == last.id && p.stamp == last.stamp
	if p.unchanged && !isDevice && last.hasStore() {
		p.info = last.info
	} else {
		p.info, p.err = inspect(path)
	}
	return p
}

// prober looks at many places at once, with one goroutine at most for each, so
// that a stuck disk costs one wait and holds up no other. One caller at a time uses it.
type prober struct {
	read    func(path string, held map[fileID]string, last probe) probe
	last    map[string]probe
	running map[string]*runningProbe
}

type runningProbe struct {
	began  time.Time
	done   chan struct{}
	result probe
}

// probeAll returns a probe for each place. With fresh it reads even unchanged files.
func (p *prober) probeAll(dir folder, places []string, held map[fileID]string, fresh bool) map[string]probe {
	if p.running == nil {
		p.running = map[string]*runningProbe{}
	}
	if fresh {
		p.last = nil
	}
	for _, place := range places {
		if p.running[place] != nil {
			continue
		}
		last := p.last[place]
		e := &runningProbe{began: time.Now(), done: make(chan struct{})}
		p.running[place] = e
		go func() {
			e.result = p.read(dir.path(place), held, last)
			close(e.done)
		}()
	}
	p.last = map[string]probe{}
	for _, place := range places {
		p.last[place] = probe{err: errNoAnswer}
	}
	for place, e := range p.running {
		answered := closedWithin(e.done, diskPatience-time.Since(e.began))
		if !answered {
			continue
		}
		delete(p.running, place)
		if _, wanted := p.last[place]; wanted {
			p.last[place] = e.result
		}
	}
	return p.last
}

func closedWithin(done <-chan struct{}, d time.Duration) bool {
	select {
	case <-done:
	case <-time.After(d):
	}
	select {
	case <-done:
		return true
	default:
		return false
	}
}
