package node

// These find the data among the holes of a store, so that nobody need read the holes. They are
// called without the lock, with offsets at the start of a block.

import (
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/store"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/sums"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// nextRun skips the hole at off, as far as the table expects zeros, and returns the blocks that
// follow. They are at most a piece, and may take in holes. Without any, it returns no bytes at end.
func (c *checkedData) nextRun(off, end int64) wire.Range {
	hole := c.holeAt(off, end-off)
	if off+hole == end {
		return wire.Range{Offset: end}
	}
	start := off + hole - hole%store.SumBlock
	limit := min(end-start, wire.MaxPiece)
	n, _, err := c.raw.extent(start, limit)
	if err != nil {
		n = limit // whoever reads it meets the error, if it lasts
	}
	return wire.Range{Offset: start, Length: min(int64(blocksIn(n))*store.SumBlock, limit)}
}

// withoutOuterHoles returns the blocks of a range from its first run to its last.
func (c *checkedData) withoutOuterHoles(off, end int64) (blocks sums.Span) {
	for at := off; at < end; {
		run := c.nextRun(at, end)
		if run.Length == 0 {
			break
		}
		found := sums.SpanOf(run.Offset, run.Length)
		if blocks.Len() == 0 {
			blocks.From = found.From
		}
		blocks.To = found.To
		at = run.Offset + run.Length
	}
	return blocks
}
