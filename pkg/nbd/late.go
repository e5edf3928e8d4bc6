package nbd

import (
	"slices"
	"sync"
	"sync/atomic"
)

// lateResults remembers a kernel device's trims and zeroes that succeeded after
// their socket had died, so that their repeats can be answered at once. They
// span up to 4 GiB and may take longer than the time-out every time, and the
// kernel keeps a request's first time-out for all its repeats.
type lateResults struct {
	count   atomic.Int32
	mu      sync.Mutex
	results []lateResult
}

type lateResult struct {
	op             Op
	fua, noHole    bool
	offset, length int64
}

func resultOf(c *Command) lateResult { return lateResult{c.Op, c.FUA, c.NoHole, c.Offset, c.Length} }

// note is told of each command that succeeded and will not be answered.
func (l *lateResults) note(c *Command) {
	if c.Op != OpTrim && c.Op != OpZero {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.results = append(l.results, resultOf(c))
	l.count.Store(int32(len(l.results)))
}

// takeRepeat is told of each change, and reports whether it has been made already.
// A result serves once, and not at all after another change to its range.
func (l *lateResults) takeRepeat(c *Command) bool {
	if l.count.Load() == 0 {
		return false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	found := slices.Contains(l.results, resultOf(c))
	l.results = slices.DeleteFunc(l.results, func(r lateResult) bool {
		return r.offset < c.Offset+c.Length && c.Offset < r.offset+r.length
	})
	l.count.Store(int32(len(l.results)))
	return found
}
