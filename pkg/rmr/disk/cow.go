package disk

// On a copy-on-write file system every write needs new space, so allocating ahead
// promises nothing. Three things stand in for that promise.
//
//   - A margin. Reserve refuses while less than that is free, which leaves room
//     for the writes under way and for the caller's metadata.
//   - A refusal. The free space that statfs shows is late and inexact, and others
//     take it too. A write that meets ENOSPC before its first byte says so, and
//     its caller need not take the disk for failed.
//   - A ballast of nameless files, which go away with the process. A piece is given
//     up for metadata, or to finish a write that has begun. Reserve then refuses
//     until the ballast is whole again.

import (
	"crypto/rand"
	"errors"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const (
	freeMargin    = 16 << 20
	ballastPieces = 4
	ballastPiece  = 2 << 20
	// fullFor is how long the file system counts as full after it has said so itself.
	fullFor = time.Second
)

// urgency says whether a write may use up the ballast.
type urgency bool

const (
	mayWait  urgency = false
	mustLand urgency = true
)

// refusal is the error of a write that found no space and has changed nothing.
type refusal struct{ error }

func (r refusal) Unwrap() error { return r.error }

// Unchanged marks the error for callers that know this package by interfaces alone.
func (refusal) Unchanged() bool { return true }

func isRefusal(err error) bool {
	_, ok := errors.AsType[refusal](err)
	return ok
}

// copyOnWrite keeps a file on such a file system from running out of space half-way.
type copyOnWrite struct {
	fs     fileSystem
	folder int // where the ballast goes, or -1

	// turn keeps writes from queueing in the kernel, where each would use up a piece
	// of the ballast. btrfs takes buffered writes to a file one at a time anyway.
	turn sync.Mutex
	full atomic.Bool

	mu      sync.Mutex
	ballast []int
	fullAt  time.Time
}

func newCopyOnWrite(fs fileSystem, path string) *copyOnWrite {
	c := &copyOnWrite{fs: fs, folder: -1}
	if path, err := filepath.EvalSymlinks(path); err == nil {
		c.folder, _ = openPath(filepath.Dir(path), unix.O_PATH|unix.O_DIRECTORY)
	}
	c.full.Store(true)
	_ = c.refill() // if there is no room, Reserve says so
	return c
}

func (c *copyOnWrite) close() {
	if c == nil {
		return
	}
	for _, piece := range c.ballast {
		_ = unix.Close(piece)
	}
	if c.folder >= 0 {
		_ = unix.Close(c.folder)
	}
}

// admit says whether n bytes may be written to the file.
func (c *copyOnWrite) admit(fd int, n int64) error {
	full := c.full.Load()
	needed := freeMargin + n
	if full {
		needed += ballastPieces * ballastPiece
	}
	free, err := freeSpace(fd)
	switch {
	case err != nil:
		return err
	case free < needed:
		return unix.ENOSPC
	case full:
		return c.refill()
	}
	return nil
}

// refill makes the ballast whole. A folder that takes no nameless files, as one
// that belongs to another user, leaves the file with the margin alone.
func (c *copyOnWrite) refill() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.fullAt) < fullFor {
		return unix.ENOSPC
	}
	for len(c.ballast) < ballastPieces {
		piece, err := c.newPiece()
		if outOfSpace(err) {
			c.fullAt = time.Now()
			return err
		}
		if err != nil {
			break
		}
		c.ballast = append(c.ballast, piece)
	}
	c.full.Store(false)
	return nil
}

func (c *copyOnWrite) newPiece() (int, error) {
	piece, err := unix.Openat(c.folder, ".", unix.O_RDWR|unix.O_TMPFILE|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return -1, err
	}
	if err := c.weigh(piece); err != nil {
		_ = unix.Close(piece)
		return -1, err
	}
	return piece, nil
}

func (c *copyOnWrite) weigh(piece int) error {
	if c.fs != zfs {
		return uninterrupted(func() error { return unix.Fallocate(piece, 0, 0, ballastPiece) })
	}
	// ZFS only pretends to allocate, and compresses anything but noise.
	noise := make([]byte, ballastPiece)
	_, _ = rand.Read(noise)
	_, err := writeWith(unix.Pwrite, piece, noise, 0)
	return err
}

func (c *copyOnWrite) noteFull() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.full.Store(true)
	c.fullAt = time.Now()
}

// dropPiece reports whether there was a piece to give up.
func (c *copyOnWrite) dropPiece() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	last := len(c.ballast) - 1
	if last < 0 {
		return false
	}
	_ = unix.Close(c.ballast[last])
	c.ballast = c.ballast[:last]
	return true
}

// writeCopy is a write to a copy-on-write file. If space runs out, its error is a
// refusal unless the ballast could not finish what had begun.
func (x *dataIO) writeCopy(p []byte, off int64, u urgency) error {
	c := x.cow
	if c.fs == btrfs && !x.direct {
		c.turn.Lock()
		defer c.turn.Unlock()
	}
	if u == mayWait && c.full.Load() {
		return refusal{unix.ENOSPC}
	}
	begun := false
	for {
		changed, err := x.attemptWrite(p, off)
		if !x.fileSystemIsFull(err) {
			return err
		}
		c.noteFull()
		begun = begun || changed
		if !begun && u == mayWait {
			return refusal{err}
		}
		dropped := c.dropPiece()
		if !dropped && begun {
			return err
		}
		if !dropped {
			return refusal{err}
		}
	}
}

// attemptWrite reports whether it may have changed the file. A direct write that
// fails does not say how far it came.
func (x *dataIO) attemptWrite(p []byte, off int64) (changed bool, err error) {
	if x.direct {
		return true, x.write(x.fd, p, off)
	}
	n, err := x.writeCounting(x.fd, p, off)
	return n > 0, err
}

// fileSystemIsFull tells a lack of space in the file system from one in a thin
// device below it. A direct write can meet either, and the second is a failure.
func (x *dataIO) fileSystemIsFull(writeErr error) bool {
	if !x.direct || !errors.Is(writeErr, unix.ENOSPC) {
		return outOfSpace(writeErr)
	}
	free, err := freeSpace(x.fd)
	return err == nil && free < freeMargin
}
