package snapshot

// The index lies behind the cells, and has two halves. One holds the log, and the next
// checkpoint begins a new log in the other. Whatever needs more cells or a larger index
// moves the index to fresh space at the end.

import (
	"sort"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/snapindex"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

const (
	// usualGrain is that of a pool whose chunks are no smaller.
	usualGrain = 16 << 10
	// defaultShare makes the default budget a quarter of the pool.
	defaultShare = 4
	// reserveBlocks of the log are kept for the records that free space.
	reserveBlocks = 8
)

// half returns one half of an index.
func half(index wire.Range, which int64) wire.Range {
	length := index.Length / 2
	return wire.Range{Offset: index.Offset + which*length, Length: length}
}

// indexLength lets each half hold the largest checkpoint twice over. There is an entry for each
// cell at worst, and more than as many for grains of zeros.
func indexLength(l *wire.SnapshotLayout) int64 {
	sections := divUp(l.PoolSize, l.Grain*snapindex.SectionGrains)
	entries := 2*l.Space/l.Grain + 4*sections + snapindex.MaxSnapshots
	halfBlocks := 2 * (snapindex.CheckpointBlocks(entries) + reserveBlocks)
	return 2 * halfBlocks * snapindex.BlockSize
}

// markerLimit is the number of entries that the index can take beside one for each cell.
func markerLimit(l *wire.SnapshotLayout) int64 {
	halfBlocks := l.Index.Length / 2 / snapindex.BlockSize
	return snapindex.CheckpointEntries(halfBlocks/2-reserveBlocks) - l.Space/l.Grain
}

func cellArea(l *wire.SnapshotLayout) run {
	return run{From: divUp(l.PoolSize, l.Grain), To: l.Index.Offset / l.Grain}
}

// laidOut returns the layout for a pool's size and a budget. It keeps the index where it is, if it can.
func laidOut(l wire.SnapshotLayout, poolSize, space int64) wire.SnapshotLayout {
	l.PoolSize = poolSize
	l.Space = divUp(space, l.Grain) * l.Grain
	cellsEnd := cellArea(&l).From*l.Grain + l.Space
	length := max(indexLength(&l), l.Index.Length)
	if l.Index.Offset < cellsEnd || l.Index.Length < length {
		l.Index = wire.Range{Offset: max(cellsEnd, divUp(l.Index.End(), l.Grain)*l.Grain), Length: length}
	}
	return l
}

// largestSpace returns the largest budget, up to wanted, with which all fits within limit bytes, or 0.
func largestSpace(l wire.SnapshotLayout, poolSize, wanted, limit int64) int64 {
	cells := sort.Search(int(divUp(wanted, l.Grain)), func(fewer int) bool {
		return laidOut(l, poolSize, int64(fewer+1)*l.Grain).Index.End() > limit
	})
	return int64(cells) * l.Grain
}
