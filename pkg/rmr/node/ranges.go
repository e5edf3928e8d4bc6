package node

import (
	"cmp"
	"iter"

	"github.com/rmr-nbd/rmr/pkg/bitmap"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// dirtyRanges lists the runs of a map, as far as they lie within the pool. During a
// resync the own map still has what is fetched but not yet durable.
func dirtyRanges(meta *metadata, member int) *wire.Ranges {
	poolSize := cmp.Or(meta.view().Size, meta.shape.Size)
	result := &wire.Ranges{Member: member}
	for run := range setRanges(meta.mapFor(member), meta.shift, poolSize) {
		if len(result.Runs) < wire.MaxRanges {
			result.Runs = append(result.Runs, run)
		} else {
			result.Omitted += run.Length
		}
	}
	return result
}

// setRanges yields the runs of set chunks, in bytes, up to size.
func setRanges(b *bitmap.Bitmap, shift int, size int64) iter.Seq[wire.Range] {
	return func(yield func(wire.Range) bool) {
		for from := b.NextSet(0); from < b.Len() && from<<shift < size; {
			to := b.NextClear(from)
			offset := from << shift
			if !yield(wire.Range{Offset: offset, Length: min(to<<shift, size) - offset}) {
				return
			}
			from = b.NextSet(to)
		}
	}
}
