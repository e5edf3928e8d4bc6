package node

import (
	"cmp"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/store"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// dirtyRanges lists the runs of a map, as far as they lie within the pool. During a
// resync the own map still has what is fetched but not yet durable.
func dirtyRanges(s *store.Store, v *wire.View, member int) *wire.Ranges {
	h := s.Header()
	size := cmp.Or(v.Size, h.Size)
	chunk := int64(h.ChunkSize)
	dirty := s.Map(member)
	result := &wire.Ranges{Member: member}
	for from := dirty.NextSet(0); from < dirty.Len() && from*chunk < size; {
		to := dirty.NextClear(from)
		length := min(to*chunk, size) - from*chunk
		if len(result.Runs) < wire.MaxRanges {
			result.Runs = append(result.Runs, wire.Range{Offset: from * chunk, Length: length})
		} else {
			result.Omitted += length
		}
		from = dirty.NextSet(to)
	}
	return result
}
