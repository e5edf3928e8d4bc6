package arena

import (
	"math/bits"

	"github.com/rmr-nbd/rmr/pkg/rtrs/internal/pages"
)

// buddy divides one segment into blocks of 2^k pages.
type buddy struct {
	mem []byte
	// tree is a binary heap with the root at 1. A node holds the rank of the
	// largest free block under it: 0 for none, k+1 for 2^k pages.
	tree []uint8
}

func newBuddy(mem []byte) *buddy {
	b := &buddy{mem: mem, tree: make([]uint8, 2*len(mem)/pages.Size)}
	for i := 1; i < len(b.tree); i++ {
		b.tree[i] = b.fullRank(i)
	}
	return b
}

func (b *buddy) fullRank(node int) uint8 {
	return uint8(bits.Len(uint(len(b.tree))) - bits.Len(uint(node)))
}

func (b *buddy) offset(node int) int {
	return (node<<(b.fullRank(node)-1) - len(b.tree)/2) * pages.Size
}

func (b *buddy) alloc(n int) []byte {
	rank := uint8(bits.Len(uint((n-1)/pages.Size))) + 1
	if b.tree[1] < rank {
		return nil
	}
	node := 1
	for range b.fullRank(1) - rank {
		if node *= 2; b.tree[node] < rank {
			node++
		}
	}
	b.set(node, 0)
	at := b.offset(node)
	return b.mem[at : at+n : at+n]
}

func (b *buddy) free(offset int) {
	node := len(b.tree)/2 + offset/pages.Size
	for node > 0 && b.tree[node] != 0 {
		node /= 2
	}
	if node == 0 || b.offset(node) != offset {
		panic("rtrs: Free of memory that is already free, or not the start of what Alloc returned")
	}
	b.set(node, b.fullRank(node))
}

func (b *buddy) set(node int, rank uint8) {
	b.tree[node] = rank
	for full := b.fullRank(node); node > 1; full++ {
		left, right := b.tree[node&^1], b.tree[node|1]
		node /= 2
		if left == full && right == full {
			b.tree[node] = full + 1
		} else {
			b.tree[node] = max(left, right)
		}
	}
}
