package disk

import (
	"slices"
	"sync"
)

type claim struct {
	from, to  int64
	exclusive bool
}

func (c claim) conflicts(o claim) bool {
	return (c.exclusive || o.exclusive) && c.from < o.to && o.from < c.to
}

// rangeLock is a list, since it is no longer than the disk's queue.
type rangeLock struct {
	mu    sync.Mutex
	freed sync.Cond
	held  []claim
}

func (l *rangeLock) init() { l.freed.L = &l.mu }

func (l *rangeLock) lock(c claim) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for slices.ContainsFunc(l.held, c.conflicts) {
		l.freed.Wait()
	}
	l.held = append(l.held, c)
}

func (l *rangeLock) tryLock(c claim) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if slices.ContainsFunc(l.held, c.conflicts) {
		return false
	}
	l.held = append(l.held, c)
	return true
}

func (l *rangeLock) unlock(c claim) {
	l.mu.Lock()
	defer l.mu.Unlock()
	last := len(l.held) - 1
	l.held[slices.Index(l.held, c)] = l.held[last]
	l.held = l.held[:last]
	l.freed.Broadcast()
}
