package disk

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// maxProbes is the most blocks that Extent looks at one by one.
const maxProbes = 256

// Extent reports whether the byte at off lies in a hole, and for how many bytes
// that stays so: at least 1, and at most limit or what is left of the disk. A hole
// reads as zeros, and may be reserved. A device has no holes, and a file on ZFS
// may show none while it is being written.
func (d *Disk) Extent(off, limit int64) (n int64, hole bool, err error) {
	if limit < 1 {
		return 0, false, d.failAt("look for holes in", off, limit, unix.EINVAL)
	}
	err = d.begin(off, 1, false)
	if err == nil {
		rest := max(1, d.size.Load()-off)
		n, hole, err = d.holes.extent(off, min(limit, rest))
		d.leave()
	}
	return n, hole, d.failAt("look for holes in", off, limit, err)
}

// holeFinder tells holes from data.
type holeFinder struct {
	*file
	filled blockSet    // known not to be holes
	seeks  *seekRation // nil unless it is on ZFS
}

// noteWrite follows a write, whether that has succeeded or not.
func (h *holeFinder) noteWrite(off, n int64) { h.seeks.noteChange(off, n) }

// noteZeroing follows a zeroing that may have left holes.
func (h *holeFinder) noteZeroing(off, n int64) {
	h.seeks.noteChange(off, n)
	h.filled.remove(h.blocks(off, n))
}

func (h *holeFinder) isFilled(off, n int64) bool {
	length, hole, err := h.extent(off, n)
	return err == nil && !hole && length == n
}

func (h *holeFinder) extent(off, limit int64) (n int64, hole bool, err error) {
	switch {
	case h.device:
		return limit, false, nil
	case h.fs == ramfs:
		n, hole = h.extentInCache(off, limit)
	case h.seeks != nil:
		n, hole, err = h.extentSparingly(off, limit)
	default:
		n, hole, err = h.extentBySeeking(off, limit)
	}
	if errors.Is(err, unix.EINVAL) || unsupported(err) {
		return limit, false, nil // the file system cannot tell
	}
	if hole {
		err = h.checkLength() // what has been cut off looks like a hole too
	}
	if err != nil {
		return 0, false, err
	}
	return n, hole, nil
}

// extentBySeeking avoids SEEK_HOLE, which knows no limit and walks every page or
// extent up to the next hole, while SEEK_DATA on data answers at once. So a short
// range is probed block by block, and what a long walk has found is remembered.
func (h *holeFinder) extentBySeeking(off, limit int64) (n int64, hole bool, err error) {
	from, to := h.blocks(off, limit)
	for {
		at, version := h.filled.firstMissing(from, to)
		if at == to {
			return limit, false, nil
		}
		pos := max(off, at*h.block)
		data, err := h.seek(pos, unix.SEEK_DATA, off+limit)
		switch {
		case err != nil:
			return 0, false, err
		case data > pos && pos == off:
			return min(limit, data-off), true, nil
		case data > pos:
			return pos - off, false, nil
		}
		from = at + 1
		if to-at > maxProbes {
			end, err := h.seek(pos, unix.SEEK_HOLE, pos)
			if err != nil {
				return 0, false, err
			}
			from = max(from, end/h.block)
		}
		h.filled.add(at, from, version)
	}
}

// extentInCache is for ramfs, which shows no holes to lseek, and fills those that
// are read. It never evicts a page, so a page that is not cached is a hole.
func (h *holeFinder) extentInCache(off, limit int64) (n int64, hole bool) {
	page := int64(os.Getpagesize())
	start := roundDown(off, page)
	pages := (roundUp(off+limit, page) - start) / page
	for ; pages > 0; pages /= 2 {
		var stat unix.Cachestat_t
		err := unix.Cachestat(uint(h.fd), &unix.CachestatRange{Off: uint64(start), Len: uint64(pages * page)}, &stat, 0)
		if err != nil {
			break
		}
		if stat.Cache == 0 || stat.Cache == uint64(pages) {
			return min(limit, start+pages*page-off), stat.Cache == 0
		}
	}
	return limit, false
}
