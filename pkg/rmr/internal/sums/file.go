package sums

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/knockout"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/store"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// ErrUnreadable means that the disk can read neither copy of a page. Nothing has changed.
var ErrUnreadable = errors.New("its table of checksums is unreadable")

// Disk is the part of a node's disk that a table needs.
type Disk interface {
	ReadAt(p []byte, off int64) error
	StartReadAt(p []byte, off int64, done func(error, *sched.Batch), b *sched.Batch) bool
	WriteAt(p []byte, off int64) error
	WriteDurable(p []byte, off int64) error
	Reserve(off, n int64) error
	Zero(off, n int64, punch bool) error
	Extent(off, limit int64) (n int64, hole bool, err error)
}

// file is a table's place on its disk. Its methods expect the lock to be held, and release
// it during I/O.
type file struct {
	mon   *sched.Monitor
	disk  Disk
	codec store.SumCodec
	place store.SumPlace
	// next is where the table is moving to, if anywhere. Every write goes there too.
	next store.SumPlace

	users     int    // calls to the disk under way
	exclusive bool   // a move waits for those, or has the file to itself
	held      int    // calls that wait for it to end
	moved     uint64 // counts the steps of moves
}

// use runs f without the lock, and keeps the table's places as they are meanwhile.
func (f *file) use(call func(place, next store.SumPlace) error) error {
	f.awaitTurn()
	f.users++
	defer func() {
		f.users--
		if f.exclusive {
			f.mon.Broadcast()
		}
	}()
	return f.unlocked(call)
}

func (f *file) awaitTurn() {
	if !f.exclusive {
		return
	}
	f.held++
	f.mon.Until(func() bool { return !f.exclusive })
	f.held--
	f.mon.Broadcast()
}

// useAlone is use with nobody else at the disk. The calls that its last turn has held up
// go first, or they would wait for all steps of a move.
func (f *file) useAlone(call func(place, next store.SumPlace) error) error {
	f.mon.Until(func() bool { return f.held == 0 })
	f.exclusive = true
	defer func() {
		f.exclusive = false
		f.mon.Broadcast()
	}()
	f.mon.Until(func() bool { return f.users == 0 })
	return f.unlocked(call)
}

func (f *file) unlocked(call func(place, next store.SumPlace) error) error {
	place, next := f.place, f.next
	f.mon.Unlock()
	defer f.mon.Lock()
	return call(place, next)
}

// change calls f for each place that the table has.
func (f *file) change(call func(store.SumPlace) error) error {
	return f.use(func(place, next store.SumPlace) error {
		if err := call(place); err != nil {
			return err
		}
		if next.Pages == 0 {
			return nil
		}
		return call(next)
	})
}

func (f *file) read(copies []byte, page int64) error {
	return f.use(func(place, _ store.SumPlace) error { return readPage(f.disk, copies, place, page) })
}

// readPage fills a copy that cannot be read with bytes that fail its check.
func readPage(d Disk, copies []byte, place store.SumPlace, page int64) error {
	err := d.ReadAt(copies, place.CopyOffset(page, 0))
	if knockout.Off(knockout.TableHasTwoCopies) {
		copy(copies[store.PageCopySize:], copies)
	}
	if err == nil {
		return nil
	}
	failures := 0
	for which := range 2 {
		one := copies[which*store.PageCopySize:][:store.PageCopySize]
		if err := d.ReadAt(one, place.CopyOffset(page, which)); err != nil {
			failures++
			for i := range one {
				one[i] = 0xff
			}
		}
	}
	if failures == 2 {
		return fmt.Errorf("%w: %w", ErrUnreadable, err)
	}
	return nil
}

// write writes the copies one by one, so that a write which the disk loses or misplaces
// spoils only one.
//
// A full copy-on-write disk reserves nothing, although it has taken the data that the page
// describes. A durable write may use the space that is kept back for metadata. Without that
// the member could neither stop in order nor finish a resync.
func (f *file) write(one []byte, page int64, durable bool) error {
	return f.change(func(place store.SumPlace) error {
		err := f.disk.Reserve(place.CopyOffset(page, 0), store.PageSize)
		full := errors.Is(err, syscall.ENOSPC)
		if err != nil && !full {
			return err
		}
		write := f.disk.WriteAt
		if durable || full {
			write = f.disk.WriteDurable
		}
		if err := write(one, place.CopyOffset(page, 0)); err != nil {
			return err
		}
		return write(one, place.CopyOffset(page, 1))
	})
}

func (f *file) punch(page int64) error {
	return f.change(func(place store.SumPlace) error { return f.disk.Zero(place.CopyOffset(page, 0), store.PageSize, true) })
}

func (f *file) reserve(page int64) error {
	return f.change(func(place store.SumPlace) error { return f.disk.Reserve(place.CopyOffset(page, 0), store.PageSize) })
}

// holeAt returns how many of some pages lie in a hole.
func (f *file) holeAt(page, pages int64) (inHole int64) {
	if pages <= 0 {
		return 0
	}
	_ = f.use(func(place, _ store.SumPlace) error {
		inHole = pagesInHole(f.disk, place, page, pages)
		return nil
	})
	return inHole
}

// pagesInHole takes an error for data, which the caller then reads.
func pagesInHole(d Disk, place store.SumPlace, page, pages int64) int64 {
	// Data is soon seen to begin, and takes long to measure.
	if _, hole, err := d.Extent(place.CopyOffset(page, 0), 1); err != nil || !hole {
		return 0
	}
	n, hole, err := d.Extent(place.CopyOffset(page, 0), pages*store.PageSize)
	if err != nil || !hole {
		return 0
	}
	return n / store.PageSize
}
