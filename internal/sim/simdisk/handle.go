package simdisk

import (
	"fmt"
	"io/fs"
	"slices"
	"syscall"

	"github.com/rmr-nbd/rmr/pkg/sched"
)

// Op is the kind of call that a hook is told of.
type Op int

// The hook may sleep in all but OpTry.
const (
	OpRead Op = iota
	OpWrite
	OpWriteDurable
	OpReserve
	OpZero
	OpSync
	OpTry // TryReadAt or TryWriteAt; an error means "not now"
)

func (op Op) String() string {
	return [...]string{"read", "write", "durable write", "reserve", "zero", "sync", "try"}[op]
}

// ErrKilled is what a handle returns after a kill, a power cut or a restore.
var ErrKilled = fmt.Errorf("simdisk: the handle's process is dead: %w", syscall.EIO)

// Handle is one process's view of a medium. It implements node.Disk.
type Handle struct {
	m      *Medium
	hook   func(op Op, off, n int64) error
	life   uint64
	closed bool
}

// Open returns a handle that calls hook, unless that is nil, before each operation
// takes effect. An error from the hook fails the operation: a write or zeroing
// may then have changed any part of its range, and a Sync loses what it covered.
// The hook may sleep, and may call the medium's methods.
func (m *Medium) Open(hook func(op Op, off, n int64) error) *Handle {
	m.mu.Lock()
	defer m.mu.Unlock()
	return &Handle{m: m, hook: hook, life: m.life}
}

// check needs the lock.
func (h *Handle) check(off, n int64) error {
	switch {
	case h.life != h.m.life:
		return ErrKilled
	case h.closed:
		return fs.ErrClosed
	case off < 0 || n < 0 || n > h.m.size || off > h.m.size-n:
		return fmt.Errorf("simdisk: %d bytes at %d of %d: %w", n, off, h.m.size, syscall.EINVAL)
	}
	return nil
}

// admit gives up the lock to call the hook. Unless live, the operation must have no effect.
func (h *Handle) admit(op Op, off, n int64) (live bool, err error) {
	if err := h.check(off, n); err != nil {
		return false, err
	}
	if h.hook != nil {
		err = h.callHook(op, off, n)
	}
	if h.life != h.m.life {
		return false, ErrKilled
	}
	return true, err
}

func (h *Handle) callHook(op Op, off, n int64) error {
	h.m.mu.Unlock()
	defer h.m.mu.Lock()
	return h.hook(op, off, n)
}

// ReadAt fails with syscall.EIO on a bad sector.
func (h *Handle) ReadAt(p []byte, off int64) error { return h.read(OpRead, p, off) }

// TryReadAt is ReadAt under OpTry.
func (h *Handle) TryReadAt(p []byte, off int64) bool { return h.read(OpTry, p, off) == nil }

func (h *Handle) read(op Op, p []byte, off int64) error {
	m, n := h.m, int64(len(p))
	m.mu.Lock()
	defer m.mu.Unlock()
	if _, err := h.admit(op, off, n); err != nil {
		return err
	}
	if m.bad.count(touched(off, n, m.sector)) > 0 {
		return fmt.Errorf("simdisk: bad sector in %d bytes at %d: %w", n, off, syscall.EIO)
	}
	m.read(p, off)
	return nil
}

// WriteAt writes to the cache.
func (h *Handle) WriteAt(p []byte, off int64) error {
	h.m.mu.Lock()
	defer h.m.mu.Unlock()
	return h.write(OpWrite, p, off, dirty)
}

// TryWriteAt is WriteAt under OpTry, but all or nothing.
func (h *Handle) TryWriteAt(p []byte, off int64) bool {
	h.m.mu.Lock()
	defer h.m.mu.Unlock()
	return h.write(OpTry, p, off, dirty) == nil
}

// StartReadAt declines.
func (*Handle) StartReadAt([]byte, int64, func(error, *sched.Batch), *sched.Batch) bool { return false }

// StartWriteAt declines.
func (*Handle) StartWriteAt([]byte, int64, func(error, *sched.Batch), *sched.Batch) bool {
	return false
}

// WriteDurable makes durable the sectors that it touches, and no others.
func (h *Handle) WriteDurable(p []byte, off int64) error {
	m := h.m
	m.mu.Lock()
	defer m.mu.Unlock()
	w := &durableWrite{p, off}
	m.underWay = append(m.underWay, w)
	defer func() { m.underWay = slices.DeleteFunc(m.underWay, func(o *durableWrite) bool { return o == w }) }()
	return h.write(OpWriteDurable, p, off, durable)
}

func (h *Handle) write(op Op, p []byte, off int64, f fate) error {
	live, err := h.admit(op, off, int64(len(p)))
	if err == nil {
		err = h.m.room(off, int64(len(p)), true)
	}
	if err == nil {
		h.m.write(p, off, f)
	} else if live && op != OpTry {
		h.m.writePart(p, off, f)
	}
	return err
}

// Reserve allocates all the pages that a range touches, or none.
func (h *Handle) Reserve(off, n int64) error {
	m := h.m
	m.mu.Lock()
	defer m.mu.Unlock()
	if _, err := h.admit(OpReserve, off, n); err != nil {
		return err
	}
	if err := m.room(off, n, false); err != nil {
		return err
	}
	m.allocated.add(touched(off, n, pageSize))
	return nil
}

// Reserved reports whether a range has its space.
func (h *Handle) Reserved(off, n int64) bool {
	h.m.mu.Lock()
	defer h.m.mu.Unlock()
	pages := touched(off, n, pageSize)
	return h.m.allocated.count(pages) == pages.len()
}

// Zero needs no space, and its cost does not depend on the holes in the range.
func (h *Handle) Zero(off, n int64, punch bool) error {
	m := h.m
	m.mu.Lock()
	defer m.mu.Unlock()
	live, err := h.admit(OpZero, off, n)
	if err == nil {
		m.zero(off, n, punch)
		m.progress++
	} else if live {
		m.zeroPart(off, n, punch)
	}
	return err
}

// Sync covers only what finished before it began. If it fails, all that stays
// readable, but no later Sync saves it from DropCache or a power cut.
func (h *Handle) Sync() error {
	m := h.m
	m.mu.Lock()
	defer m.mu.Unlock()
	seq := m.seq
	live, err := h.admit(OpSync, 0, 0)
	if live {
		m.flush(seq, err == nil)
		m.progress++
	}
	return err
}

// DropCache forgets all but dirty data.
func (h *Handle) DropCache() error {
	h.m.mu.Lock()
	defer h.m.mu.Unlock()
	if err := h.check(0, 0); err != nil {
		return err
	}
	h.m.dropClean()
	return nil
}

// Extent knows holes by the page of 4 KiB. Space that is only reserved is a hole.
func (h *Handle) Extent(off, limit int64) (n int64, hole bool, err error) {
	h.m.mu.Lock()
	defer h.m.mu.Unlock()
	if err := h.check(off, 1); err != nil {
		return 0, false, err
	}
	if limit < 1 {
		return 0, false, fmt.Errorf("simdisk: an extent of at most %d bytes: %w", limit, syscall.EINVAL)
	}
	n, hole = h.m.extent(off, min(limit, h.m.size-off))
	return n, hole, nil
}

// Size returns the number of bytes that can be addressed.
func (h *Handle) Size() (int64, error) {
	h.m.mu.Lock()
	defer h.m.mu.Unlock()
	if err := h.check(0, 0); err != nil {
		return 0, err
	}
	return h.m.size, nil
}

// Grow is durable at once, and needs no space.
func (h *Handle) Grow(size int64) error {
	h.m.mu.Lock()
	defer h.m.mu.Unlock()
	if err := h.check(0, 0); err != nil {
		return err
	}
	h.m.size = max(h.m.size, size)
	return nil
}

// SectorSize returns [Options.SectorSize].
func (h *Handle) SectorSize() int { return int(h.m.sector) }

// Progress changes when a Sync or Zero ends, and at [Medium.Tick].
func (h *Handle) Progress() uint64 {
	h.m.mu.Lock()
	defer h.m.mu.Unlock()
	return h.m.progress
}

// Close refuses later calls. Those under way go on.
func (h *Handle) Close() error {
	h.m.mu.Lock()
	defer h.m.mu.Unlock()
	h.closed = true
	return nil
}
