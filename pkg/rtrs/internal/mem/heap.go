package mem

import (
	"math/bits"
	"sync"

	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/pages"
)

// heap recycles the page-aligned memory of a Net, so that a short
// simulation allocates little and maps nothing.
type heap struct {
	mu   sync.Mutex
	free map[int][][]byte // by length
}

func (h *heap) get(n int) []byte {
	h.mu.Lock()
	defer h.mu.Unlock()
	list := h.free[n]
	if len(list) > 0 {
		h.free[n] = list[:len(list)-1]
		return list[len(list)-1]
	}
	p := make([]byte, n+pages.Size)
	skip := int(-pages.Address(p) % uintptr(pages.Size))
	return p[skip : skip+n : skip+n]
}

func (h *heap) put(p []byte) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.free == nil {
		h.free = map[int][][]byte{}
	}
	h.free[len(p)] = append(h.free[len(p)], p)
}

// Arena stands in for an endpoint's mapped arena.
type Arena struct {
	heap  *heap
	limit int

	mu     sync.Mutex
	closed bool
	used   int
	blocks map[*byte][]byte
}

// NewArena returns an arena that hands out at most limit bytes.
func (h *Host) NewArena(limit int) *Arena { return &Arena{heap: &h.net.heap, limit: limit} }

func (a *Arena) Alloc(n int) []byte {
	size := pages.Size << bits.Len(uint((n-1)/pages.Size))
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.closed || a.used+size > a.limit {
		return nil
	}
	if a.blocks == nil {
		a.blocks = map[*byte][]byte{}
	}
	p := a.heap.get(size)
	a.blocks[&p[0]] = p
	a.used += size
	return p[:n:n]
}

func (a *Arena) Free(p []byte) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if block, ok := a.blocks[&p[0]]; ok {
		delete(a.blocks, &p[0])
		a.used -= len(block)
		a.heap.put(block)
	}
}

func (a *Arena) Close() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.closed = true
}
