package nbd

import (
	"math/bits"
	"sync"
)

const (
	minBuffer = 1 << 10
	classes   = 16 // up to MaxPayload
)

// class returns the least c for which minBuffer<<c holds n bytes.
func class(n int) int { return bits.Len(uint(max(n, 1)-1) / minBuffer) }

// buffers keeps payload memory for reuse, up to a limit.
type buffers struct {
	mu    sync.Mutex
	limit int
	idle  int // bytes in free
	lent  int
	free  [classes][][]byte
}

func (p *buffers) get(n int) []byte {
	c := class(n)
	p.mu.Lock()
	p.lent += minBuffer << c
	if len(p.free[c]) > 0 {
		defer p.mu.Unlock()
		return p.pop(c)
	}
	// Sizes that are no longer asked for make room.
	for other := classes - 1; other >= 0; other-- {
		for p.idle+p.lent > p.limit && len(p.free[other]) > 0 {
			p.pop(other)
		}
	}
	p.mu.Unlock()
	return make([]byte, minBuffer<<c)
}

func (p *buffers) pop(c int) []byte {
	last := len(p.free[c]) - 1
	buf := p.free[c][last]
	p.free[c][last] = nil
	p.free[c] = p.free[c][:last]
	p.idle -= len(buf)
	return buf
}

func (p *buffers) put(buf []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.lent -= len(buf)
	if p.idle+len(buf) <= p.limit {
		c := class(len(buf))
		p.free[c] = append(p.free[c], buf)
		p.idle += len(buf)
	}
}
