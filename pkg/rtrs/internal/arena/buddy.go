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

func (b *buddy) holds(p []byte) bool {
	// If p starts before b.mem, the difference wraps round and is too large.
	offset := pages.Address(p) - pages.Address(b.mem)
	return len(p) <= len(b.mem) && offset <= uintptr(len(b.mem)-len(p))
}

// fullRank is a node's rank when all under it is free.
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
		node *= 2 // the left child
		if b.tree[node] < rank {
			node++ // the right one
		}
	}
	b.set(node, 0)
	at := b.offset(node)
	return b.mem[at : at+n : at+n]
}

// free finds the block by going up from its first page, to the node that is
// marked as taken.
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

// set gives a node its rank, and mends those above it. Two halves that are
// wholly free merge.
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
