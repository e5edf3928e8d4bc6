// Package arena holds the payload memory of an endpoint, in a few large
// segments that RDMA can register once. It must not know who sends from it.
package arena

import (
	"sync"
	"sync/atomic"

	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/pages"
)

const (
	// MaxAlloc is the largest block.
	MaxAlloc = 32 << 20
	// Size bounds all blocks together.
	Size = 128 << 20
)

// segmentSizes add up to Size. They start small because RDMA pins a whole
// segment, and a light load should pin little.
var segmentSizes = [...]int{4 << 20, 4 << 20, 8 << 20, 16 << 20, 32 << 20, 32 << 20, 32 << 20}

// Arena hands out mapped memory, lowest address first so that few pages are
// touched. It is unmapped once it is closed and empty.
type Arena struct {
	mu     sync.Mutex
	closed bool
	live   int
	mapped [len(segmentSizes)]atomic.Pointer[buddy]
}

// Alloc returns n page-aligned bytes, or nil if there is no room.
func (a *Arena) Alloc(n int) []byte {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.closed {
		return nil
	}
	for i, size := range segmentSizes {
		if n > size {
			continue
		}
		b, err := a.mapSegment(i)
		if err != nil {
			return nil
		}
		p := b.alloc(n)
		if p != nil {
			a.live++
			return p
		}
	}
	return nil
}

// mapSegment maps a segment on its first use. It needs a.mu.
func (a *Arena) mapSegment(i int) (*buddy, error) {
	if b := a.mapped[i].Load(); b != nil {
		return b, nil
	}
	mem, err := pages.Map(segmentSizes[i])
	if err != nil {
		return nil, err
	}
	b := newBuddy(mem)
	a.mapped[i].Store(b)
	return b, nil
}

// Free takes back the block that starts at p. It ignores other memory.
func (a *Arena) Free(p []byte) {
	a.mu.Lock()
	defer a.mu.Unlock()
	i, mem, ok := a.Segment(p)
	if !ok {
		return
	}
	offset := int(pages.Address(p) - pages.Address(mem))
	a.mapped[i].Load().free(offset)
	a.live--
	a.unmapIfDone()
}

// Segment returns the segment that holds all of p, if there is one. It takes no
// lock, since RDMA asks for each payload that it sends.
func (a *Arena) Segment(p []byte) (index int, mem []byte, ok bool) {
	for i := range a.mapped {
		b := a.mapped[i].Load()
		if b != nil && b.holds(p) {
			return i, b.mem, true
		}
	}
	return 0, nil, false
}

// Close leaves the blocks valid until they are freed.
func (a *Arena) Close() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.closed = true
	a.unmapIfDone()
}

func (a *Arena) unmapIfDone() {
	if !a.closed || a.live > 0 {
		return
	}
	for i := range a.mapped {
		b := a.mapped[i].Swap(nil)
		if b != nil {
			pages.Unmap(b.mem)
		}
	}
}
