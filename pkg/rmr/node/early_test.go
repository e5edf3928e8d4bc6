package node

import (
	"slices"
	"testing"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

func TestPiecesAroundEarlyWrites(t *testing.T) {
	const block = wire.HashBlock
	blocks := func(from, to int64) wire.Range { return wire.Range{Offset: from * block, Length: (to - from) * block} }
	for name, test := range map[string]struct {
		written writtenRanges
		want    []wire.Range
	}{
		"none":           {nil, []wire.Range{blocks(64, 96), blocks(96, 128)}},
		"in the middle":  {writtenRanges{blocks(70, 71)}, []wire.Range{blocks(64, 70), blocks(71, 103), blocks(103, 128)}},
		"over both ends": {writtenRanges{blocks(60, 100), blocks(120, 200)}, []wire.Range{blocks(100, 120)}},
		"one in another": {writtenRanges{blocks(65, 127), blocks(66, 67)}, []wire.Range{blocks(64, 65), blocks(127, 128)}},
		"everything":     {writtenRanges{blocks(64, 128)}, nil},
	} {
		var got []wire.Range
		for off, n := range test.written.piecesAround(64*block, 128*block) {
			got = append(got, wire.Range{Offset: off, Length: n})
		}
		if !slices.Equal(got, test.want) {
			t.Errorf("%s: got %v, want %v", name, got, test.want)
		}
	}
}
