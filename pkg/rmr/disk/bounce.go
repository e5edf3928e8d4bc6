package disk

import (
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
func (f *file) aligned(p []byte, off int64) bool {
	return !f.direct || len(p) == 0 || (off|int64(len(p)))&(f.sector-1) == 0 && address(p)&(f.memAlign-1) == 0
}

// window returns the whole sectors that hold the first n bytes of a request: they
// begin at start, and the request begins skip bytes into them.
func (f *file) window(buf *bounce, off int64, length int) (sectors []byte, start int64, skip, n int) {
	start = roundDown(off, f.sector)
	skip = int(off - start)
	n = min(length, len(buf.b)-skip)
	return buf.b[:roundUp(int64(skip+n), f.sector)], start, skip, n
}

func (f *file) bounceFor(p []byte, off int64) *bounce {
	return getBounce(roundUp(off+int64(len(p)), f.sector) - roundDown(off, f.sector))
}

func (x *dataIO) readBounced(p []byte, off int64) error {
	buf := x.bounceFor(p, off)
	defer buf.free()
	for len(p) > 0 {
		sectors, start, skip, n := x.window(buf, off, len(p))
		if err := x.readAtLeast(x.fd, sectors, start, skip+n); err != nil {
			return err
		}
		copy(p, sectors[skip:skip+n])
		p = p[n:]
		off += int64(n)
	}
	return nil
}

// writeBounced extends a file that ends in the middle of the last sector written.
func (x *dataIO) writeBounced(fd int, p []byte, off int64) error {
	buf := x.bounceFor(p, off)
	defer buf.free()
	for len(p) > 0 {
		sectors, start, skip, n := x.window(buf, off, len(p))
		last := len(sectors) - int(x.sector)
		if skip > 0 {
			if err := x.readSector(sectors, start); err != nil {
				return err
			}
		}
		if skip+n < len(sectors) && (last > 0 || skip == 0) {
			if err := x.readSector(sectors[last:], start+int64(last)); err != nil {
				return err
			}
		}
		copy(sectors[skip:], p[:n])
		if err := x.writeAll(fd, sectors, start); err != nil {
			return err
		}
		p = p[n:]
		off += int64(n)
	}
	return nil
}

func (x *dataIO) readSector(p []byte, off int64) error {
	return x.readAtLeast(x.fd, p[:x.sector], off, int(min(x.sector, x.size.Load()-off)))
}
