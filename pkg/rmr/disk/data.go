package disk

import (
	"cmp"
	"errors"
	"io"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/rmr-nbd/rmr/pkg/internal/nowait"
)

// dataIO reads and writes by plain system calls, at any offset and from any memory.
type dataIO struct {
	*file
	holes  *holeFinder
	writes rangeLock
	cow    *copyOnWrite // nil unless overwriting needs space

	// The kernel has said that it cannot read, or write, without waiting.
	noTryRead, noTryWrite atomic.Bool
}

func (x *dataIO) read(p []byte, off int64) error {
	var err error
	if x.aligned(p, off) {
		err = x.readAtLeast(x.fd, p, off, len(p))
	} else {
		err = x.readBounced(p, off)
	}
	if err != nil {
		return cmp.Or(x.checkLength(), err)
	}
	return x.checkRead(p, off)
}

// writeCached is a write that need not be durable.
func (x *dataIO) writeCached(p []byte, off int64, u urgency) error {
	if x.cow != nil {
		return x.writeCopy(p, off, u)
	}
	return x.write(x.fd, p, off)
}

func (x *dataIO) write(fd int, p []byte, off int64) error {
	if !x.direct {
		return x.writeAll(fd, p, off)
	}
	held := x.lockWrite(off, int64(len(p)))
	defer x.writes.unlock(held)
	if !x.aligned(p, off) {
		return x.writeBounced(fd, p, off)
	}
	return x.writeAll(fd, p, off)
}

// lockWrite keeps a read-modify-write from undoing another change to its sectors.
func (x *dataIO) lockWrite(off, n int64) claim {
	partial := (off|n)&(x.sector-1) != 0
	c := claim{from: roundDown(off, x.sector), to: roundUp(off+n, x.sector), exclusive: partial}
	x.writes.lock(c)
	return c
}

// neverWaits leaves out a file in memory while a slow call may hold its lock.
func (x *dataIO) neverWaits() bool { return x.inMemory() && x.progress.busy.Load() == 0 }

// readAtLeast zeroes what lies beyond the end of the file, past the first need bytes.
func (x *dataIO) readAtLeast(fd int, p []byte, off int64, need int) error {
	pread := unix.Pread
	if x.neverWaits() {
		pread = nowait.ReadAt
	}
	done := 0
	for done < need {
		n, err := pread(fd, p[done:], off+int64(done))
		switch {
		case err == nil && n == 0:
			return io.ErrUnexpectedEOF
		case err == nil:
			done += n
		case !errors.Is(err, unix.EINTR):
			return err
		}
	}
	clear(p[done:])
	return nil
}

func (x *dataIO) writeAll(fd int, p []byte, off int64) error {
	_, err := x.writeCounting(fd, p, off)
	return err
}

// writeCounting returns how much it has written, also with an error.
func (x *dataIO) writeCounting(fd int, p []byte, off int64) (int, error) {
	if x.neverWaits() {
		return writeWith(nowait.WriteAt, fd, p, off)
	}
	defer x.holes.noteWrite(off, int64(len(p)))
	return writeWith(unix.Pwrite, fd, p, off)
}

func writeWith(pwrite func(int, []byte, int64) (int, error), fd int, p []byte, off int64) (done int, err error) {
	for done < len(p) {
		n, err := pwrite(fd, p[done:], off+int64(done))
		switch {
		case err == nil && n == 0:
			return done, io.ErrShortWrite
		case err == nil:
			done += n
		case !errors.Is(err, unix.EINTR):
			return done, err
		}
	}
	return done, nil
}
