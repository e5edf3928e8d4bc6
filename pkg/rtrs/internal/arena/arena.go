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

func (a *Arena) Alloc(n int) []byte {
	a.mu.Lock()
	defer a.mu.Unlock()
	for i, size := range segmentSizes {
		if n > size || a.closed {
			continue
		}
		b := a.mapped[i].Load()
		if b == nil {
			mem, err := pages.Map(size)
			if err != nil {
				return nil
			}
			b = newBuddy(mem)
			a.mapped[i].Store(b)
		}
		if p := b.alloc(n); p != nil {
			a.live++
			return p
		}
	}
	return nil
}

func (a *Arena) Free(p []byte) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if i, mem, ok := a.Segment(p); ok {
		a.mapped[i].Load().free(int(pages.Address(p) - pages.Address(mem)))
		a.live--
		a.unmapIfDone()
	}
}

func (a *Arena) Segment(p []byte) (index int, mem []byte, ok bool) {
	for i := range a.mapped {
		if b := a.mapped[i].Load(); b != nil && len(p) <= len(b.mem) &&
			pages.Address(p)-pages.Address(b.mem) <= uintptr(len(b.mem)-len(p)) {
			return i, b.mem, true
		}
	}
	return 0, nil, false
}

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
		if b := a.mapped[i].Swap(nil); b != nil {
			pages.Unmap(b.mem)
		}
	}
}
