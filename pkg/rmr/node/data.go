package node

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/store"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

var errNoSpace = wire.Refuse(wire.NoSpace, "no space left for the store")

// dataArea is the pool's data on a disk, addressed by the pool's offsets. It checks
// nothing; see checkedData. Its methods are called without
// the lock, and are those of [Disk] unless they say more.
type dataArea struct{ disk Disk }

func (a dataArea) read(p []byte, off int64) error { return a.disk.ReadAt(p, store.DataOffset+off) }

func (a dataArea) tryRead(p []byte, off int64) bool { return a.disk.TryReadAt(p, store.DataOffset+off) }

func (a dataArea) startRead(p []byte, off int64, done func(error, *sched.Batch), b *sched.Batch) bool {
	return a.disk.StartReadAt(p, store.DataOffset+off, done, b)
}

// readOrLocate names the first block that fails, so that an operator can overwrite it.
func (a dataArea) readOrLocate(p []byte, off int64) error {
	if err := a.read(p, off); err == nil {
		return nil
	}
	for at := 0; at < len(p); at += wire.HashBlock {
		block := p[at:min(at+wire.HashBlock, len(p))]
		if err := a.read(block, off+int64(at)); err != nil {
			return fmt.Errorf("%d bytes at pool offset %d: %w", len(block), off+int64(at), err)
		}
	}
	return nil
}

// reserve returns errNoSpace if there is no room. Nothing has changed then.
func (a dataArea) reserve(off, n int64) error {
	err := a.disk.Reserve(store.DataOffset+off, n)
	if errors.Is(err, syscall.ENOSPC) {
		return errNoSpace
	}
	return err
}

// write reserves the whole range before it changes a byte. After errNoSpace, nothing has changed.
func (a dataArea) write(p []byte, off int64, durable bool) error {
	if err := a.reserve(off, int64(len(p))); err != nil {
		return err
	}
	var err error
	if durable {
		err = a.disk.WriteDurable(p, store.DataOffset+off)
	} else {
		err = a.disk.WriteAt(p, store.DataOffset+off)
	}
	if err != nil && refusedForSpace(err) {
		return errNoSpace
	}
	return err
}

func (a dataArea) tryWrite(p []byte, off int64) bool {
	return a.disk.TryWriteAt(p, store.DataOffset+off)
}

func (a dataArea) startWrite(p []byte, off int64, done func(error, *sched.Batch), b *sched.Batch) bool {
	return a.disk.StartWriteAt(p, store.DataOffset+off, done, b)
}

// zero zeroes a range, which it first reserves.
func (a dataArea) zero(off, n int64) error {
	if err := a.reserve(off, n); err != nil {
		return err
	}
	return a.disk.Zero(store.DataOffset+off, n, false)
}

// punch zeroes a range, and gives its space back.
func (a dataArea) punch(off, n int64) error { return a.disk.Zero(store.DataOffset+off, n, true) }

func (a dataArea) extent(off, limit int64) (n int64, hole bool, err error) {
	return a.disk.Extent(store.DataOffset+off, limit)
}

// holeAt returns the length of the hole at off, or 0.
func (a dataArea) holeAt(off, limit int64) int64 {
	// Data is soon seen to begin, and takes long to measure.
	if _, hole, err := a.extent(off, 1); err != nil || !hole {
		return 0
	}
	if n, hole, err := a.extent(off, limit); err == nil && hole {
		return n
	}
	return 0
}
