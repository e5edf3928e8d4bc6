package disk

import (
	"slices"
	"sync"
	"unsafe"
)

const (
	minSector   = 512
	maxSector   = 64 << 10
	smallBounce = 16 << 10
	largeBounce = 256 << 10
)

// bounce is memory that is fit for direct I/O.
type bounce struct {
	b    []byte
	home *sync.Pool
}

var smallBounces, largeBounces sync.Pool

// getBounce returns n bytes, or largeBounce if that is less, with any content.
func getBounce(n int64) *bounce {
	home, size, align := &largeBounces, largeBounce, maxSector
	if n <= smallBounce {
		home, size, align = &smallBounces, smallBounce, smallBounce
	}
	buf, _ := home.Get().(*bounce)
	if buf == nil {
		buf = &bounce{b: alignedBytes(size, align), home: home}
	}
	buf.b = buf.b[:min(n, int64(size))]
	return buf
}

func (buf *bounce) free() { buf.home.Put(buf) }

func alignedBytes(n, align int) []byte {
	raw := make([]byte, n+align)
	return raw[-address(raw)&int64(align-1):][:n]
}

func address(p []byte) int64 { return int64(uintptr(unsafe.Pointer(unsafe.SliceData(p)))) }

// aligned reports whether the kernel takes a request as it is.
func (d *Disk) aligned(p []byte, off int64) bool {
	return !d.direct || len(p) == 0 || (off|int64(len(p)))&(d.sector-1) == 0 && address(p)&(d.memAlign-1) == 0
}

// window returns the whole sectors that hold the first n bytes of a request: they
// begin at start, and the request begins skip bytes into them.
func (d *Disk) window(buf *bounce, off int64, length int) (sectors []byte, start int64, skip, n int) {
	start = roundDown(off, d.sector)
	skip = int(off - start)
	n = min(length, len(buf.b)-skip)
	return buf.b[:roundUp(int64(skip+n), d.sector)], start, skip, n
}

func (d *Disk) bounceFor(p []byte, off int64) *bounce {
	return getBounce(roundUp(off+int64(len(p)), d.sector) - roundDown(off, d.sector))
}

func (d *Disk) readBounced(p []byte, off int64) error {
	buf := d.bounceFor(p, off)
	defer buf.free()
	for len(p) > 0 {
		sectors, start, skip, n := d.window(buf, off, len(p))
		if err := d.readAtLeast(d.fd, sectors, start, skip+n); err != nil {
			return err
		}
		copy(p, sectors[skip:skip+n])
		p = p[n:]
		off += int64(n)
	}
	return nil
}

// writeBounced extends a file that ends in the middle of the last sector written.
func (d *Disk) writeBounced(fd int, p []byte, off int64) error {
	buf := d.bounceFor(p, off)
	defer buf.free()
	for len(p) > 0 {
		sectors, start, skip, n := d.window(buf, off, len(p))
		last := len(sectors) - int(d.sector)
		if skip > 0 {
			if err := d.readSector(sectors, start); err != nil {
				return err
			}
		}
		if skip+n < len(sectors) && (last > 0 || skip == 0) {
			if err := d.readSector(sectors[last:], start+int64(last)); err != nil {
				return err
			}
		}
		copy(sectors[skip:], p[:n])
		if err := d.writeAll(fd, sectors, start); err != nil {
			return err
		}
		p = p[n:]
		off += int64(n)
	}
	return nil
}

func (d *Disk) readSector(p []byte, off int64) error {
	return d.readAtLeast(d.fd, p[:d.sector], off, int(min(d.sector, d.size.Load()-off)))
}

// lockWrite keeps a read-modify-write from undoing another change to its sectors.
func (d *Disk) lockWrite(off, n int64) claim {
	partial := (off|n)&(d.sector-1) != 0
	c := claim{from: roundDown(off, d.sector), to: roundUp(off+n, d.sector), exclusive: partial}
	d.writes.lock(c)
	return c
}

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
