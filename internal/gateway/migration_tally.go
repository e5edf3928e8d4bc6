package gateway

import (
	"fmt"
	"sync"
	"time"
)

// A live migration makes its source hand the pool over three times, since QEMU reads a sector early on
// the destination and flushes late on the source. So this many within the window mean that two hosts use the disk.
const (
	oftenCount  = 10
	oftenWindow = time.Minute
)

// handOverTally counts the times that a gateway has handed a pool over.
type handOverTally struct {
	mu     sync.Mutex
	total  uint64
	latest [oftenCount]time.Time // a ring, whose oldest entry is the next to be overwritten
	warned time.Time
}

// add counts one, and returns a warning for the log at most once in each window.
func (t *handOverTally) add(now time.Time) (warning string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.latest[t.total%oftenCount] = now
	t.total++
	if !t.isOften(now) || now.Sub(t.warned) < oftenWindow {
		return ""
	}
	t.warned = now
	return oftenWarning()
}

// read returns the count, and a warning while the pool changes hands often.
func (t *handOverTally) read(now time.Time) (total uint64, warning string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.isOften(now) {
		return t.total, oftenWarning()
	}
	return t.total, ""
}

func (t *handOverTally) isOften(now time.Time) bool {
	return now.Sub(t.latest[t.total%oftenCount]) < oftenWindow
}

func oftenWarning() string {
	return fmt.Sprintf("the pool changes hands often, %d times or more in the last minute, so clients on two hosts use it; "+
		"stop one at once, since a file system that is mounted twice is destroyed", oftenCount)
}
