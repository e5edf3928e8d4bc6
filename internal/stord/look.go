package stord

import (
	"errors"
	"syscall"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr/node"
)

// patience is how long anything waits for one disk before it goes on without.
const patience = 3 * time.Second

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

// sight is what was found in a place.
type sight struct {
	id    fileID
	stamp stamp
	// heldBy names the pool that has this disk attached. Then it was not read.
	heldBy string
	info   node.Info
	err    error
	// steady is false for a file that has changed since the last look: it may be half copied.
	steady bool
}

func (s sight) hasStore() bool { return s.err == nil && s.heldBy == "" }

func (s sight) describe(path string) string {
	if s.heldBy != "" {
		return path + " is the store of pool " + s.heldBy
	}
	return describe(path, s.info, s.err)
}

func look(path string, held map[fileID]string, last sight) sight {
	var s sight
	s.id, s.stamp, s.err = stat(path)
	if s.err != nil {
		return s
	}
	s.heldBy = held[s.id]
	if s.heldBy != "" {
		return s
	}
	isDevice := s.stamp == stamp{}
	s.steady = isDevice || s.id == last.id && s.stamp == last.stamp
	if s.steady && !isDevice && last.hasStore() {
		s.info = last.info
	} else {
		s.info, s.err = inspect(path)
	}
	return s
}

// scout looks at many places at once, with one goroutine at most for each, so
// that a stuck disk costs one wait and holds up no other. One caller at a time uses it.
type scout struct {
	look    func(path string, held map[fileID]string, last sight) sight
	last    map[string]sight
	errands map[string]*errand
}

type errand struct {
	began time.Time
	done  chan struct{}
	sight sight
}

// survey returns a sight for each place. With fresh it reads even unchanged files.
func (s *scout) survey(dir folder, places []string, held map[fileID]string, fresh bool) map[string]sight {
	if s.errands == nil {
		s.errands = map[string]*errand{}
	}
	if fresh {
		s.last = nil
	}
	for _, place := range places {
		if s.errands[place] != nil {
			continue
		}
		last := s.last[place]
		e := &errand{began: time.Now(), done: make(chan struct{})}
		s.errands[place] = e
		go func() {
			e.sight = s.look(dir.path(place), held, last)
			close(e.done)
		}()
	}
	s.last = map[string]sight{}
	for _, place := range places {
		s.last[place] = sight{err: errNoAnswer}
	}
	for place, e := range s.errands {
		answered := closedWithin(e.done, patience-time.Since(e.began))
		if !answered {
			continue
		}
		delete(s.errands, place)
		if _, wanted := s.last[place]; wanted {
			s.last[place] = e.sight
		}
	}
	return s.last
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
