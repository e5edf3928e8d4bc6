package store

// The last map is committed far more often than the others, and its bits are set in long runs.
// With a bit for each chunk, a few scattered changes would rewrite many pages. So a store may
// keep it with one bit for each run of 2^CoarseShift chunks, which is set if any of theirs is.
// The caller still sees a bit for each chunk, and finds whole runs set when the store is opened.

import (
	"fmt"

	"github.com/rmr-nbd/rmr/pkg/bitmap"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/knockout"
)

const (
	// CoarseMap is the map that [Header.CoarseShift] applies to.
	CoarseMap = NumMaps - 1

	maxCoarseShift = 29
)

func (h Header) checkCoarseShift() error {
	if h.CoarseShift < 0 || h.CoarseShift > maxCoarseShift || h.CoarseShift > 0 && !h.Checksums {
		return fmt.Errorf("format %d cannot keep a map with a bit for each 2^%d chunks", h.version(), h.CoarseShift)
	}
	return nil
}

// coarsening ties the map that the caller sees to the one that is committed.
type coarsening struct {
	shift        int
	fine, coarse *bitmap.Bitmap // the same map if shift is 0
	stamp        uint64         // of fine, when coarse last followed it
}

func newCoarsening(coarse *bitmap.Bitmap, shift int) coarsening {
	if shift == 0 {
		return coarsening{fine: coarse, coarse: coarse}
	}
	return coarsening{shift: shift, fine: bitmap.New(coarse.Len()), coarse: coarse}
}

// expand follows the reading of the coarse map. It drops the bits that stand for no chunk,
// which a damaged sector sets.
func (c *coarsening) expand() {
	if c.shift == 0 {
		return
	}
	runs := divUp(c.fine.Len(), 1<<c.shift)
	c.coarse.Clear(runs, bitmap.MaxLen)
	for from := c.coarse.NextSet(0); from < runs; {
		to := c.coarse.NextClear(from)
		end := to << c.shift
		if knockout.Off(knockout.IntentCoversRegion) {
			end--
		}
		c.fine.Set(from<<c.shift, end)
		from = c.coarse.NextSet(to)
	}
	c.stamp = c.fine.Stamp()
}

// follow brings the coarse map up to date, before a snapshot is taken of it.
func (c *coarsening) follow() {
	if c.shift == 0 {
		return
	}
	for page := range c.fine.Changed(c.stamp) {
		first := page * bitmap.PageBits
		end := min(first+bitmap.PageBits, c.fine.Len())
		for run := first >> c.shift; run<<c.shift < end; run++ {
			if c.fine.Any(run<<c.shift, (run+1)<<c.shift) {
				c.coarse.Set(run, run+1)
			} else {
				c.coarse.Clear(run, run+1)
			}
		}
	}
	c.stamp = c.fine.Stamp()
}
