package tcp

import (
	"fmt"
	"slices"
	"sync"

	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/pages"
	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/transport"
)

// bufferPool holds a server connection's landing buffers. It hands out the one
// used last, so a light load touches few pages, and maps each by itself, so each
// can go back to the system by itself. The permits and the limit on the send
// queue bound their number.
type bufferPool struct {
	size int

	mu     sync.Mutex
	free   []*transport.Buffer
	unused int // the bottom of free that has not been reached since the last trim
	closed bool
}

// get returns a buffer with one reference.
func (p *bufferPool) get() (*transport.Buffer, error) {
	b := p.takeFree()
	if b == nil {
		mem, err := pages.Map(p.size)
		if err != nil {
			return nil, fmt.Errorf("cannot map a buffer of %d bytes: %w; free memory, or lower the queue depth", p.size, err)
		}
		b = &transport.Buffer{Mem: mem, Free: p.put}
	}
	b.Retain()
	return b, nil
}

// takeFree returns nil if no buffer is free.
func (p *bufferPool) takeFree() *transport.Buffer {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.free) == 0 {
		return nil
	}
	last := len(p.free) - 1
	b := p.free[last]
	p.free = p.free[:last]
	p.unused = min(p.unused, last)
	return b
}

func (p *bufferPool) put(b *transport.Buffer) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		pages.Unmap(b.Mem)
	} else {
		p.free = append(p.free, b)
	}
}

func (p *bufferPool) trim() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.unmap(p.unused)
}

func (p *bufferPool) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	p.unmap(len(p.free))
}

func (p *bufferPool) unmap(n int) {
	for _, b := range p.free[:n] {
		pages.Unmap(b.Mem)
	}
	p.free = slices.Delete(p.free, 0, n)
	p.unused = len(p.free)
}
