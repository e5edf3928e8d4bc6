package datapath

import (
	"slices"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

const bins = 64

// index finds the pieces near an offset. The pool is cut into stripes of wire.MaxPiece, which
// take the bins in turn. A piece is in the bins of its first and its last byte, unless it is wide.
type index struct {
	bins [bins][]*slot
	wide []*slot
}

// isWide reports whether a piece may touch more than two stripes.
func isWide(piece span) bool { return piece.len() > wire.MaxPiece }

// binsOf returns the same bin twice for a piece within one stripe.
func (x *index) binsOf(piece span) (first, last *[]*slot) {
	if isWide(piece) {
		return &x.wide, &x.wide
	}
	lastByte := max(piece.from, piece.to-1)
	return &x.bins[piece.from/wire.MaxPiece%bins], &x.bins[lastByte/wire.MaxPiece%bins]
}

func (x *index) add(s *slot) {
	first, last := x.binsOf(s.span)
	*first = append(*first, s)
	if last != first {
		*last = append(*last, s)
	}
}

func (x *index) remove(s *slot) {
	first, last := x.binsOf(s.span)
	*first = without(*first, s)
	if last != first {
		*last = without(*last, s)
	}
}

// without does not keep the order.
func without(bin []*slot, s *slot) []*slot {
	last := len(bin) - 1
	bin[slices.Index(bin, s)] = bin[last]
	return bin[:last]
}
