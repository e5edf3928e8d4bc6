package node

import (
	"cmp"
	"errors"
	"fmt"
	"math/bits"
	"sync/atomic"

	"github.com/rmr-nbd/rmr/pkg/bitmap"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/store"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/sums"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// The store's maps. Those for other members lie in between, at their ids.
const (
	ownMap    = 0
	intentMap = store.CoarseMap

	dirtyMaps = 1<<intentMap - 1
	allMaps   = 1<<store.NumMaps - 1
)

// metadata is what a store says of itself, in memory. It is ahead of the disk
// until durability has saved it.
type metadata struct {
	// These never change, and need no lock.
	store *store.Store
	name  string
	pool  wire.ID
	id    wire.ID
	shift int // of the chunk size

	// poolSize is that of the view that it holds. It needs no lock either.
	poolSize atomic.Int64

	shape wire.Shape // with the store's size, which may exceed the pool's
	state wire.State
	self  int      // its id in the view that it holds, or 0
	out   wire.Set // members that miss the writes of that view
	count uint64   // of its mark

	truncated bool // since it last joined, as far as this process knows

	saved        wire.Mark // the mark that the disk shows
	unsavedMarks bool      // the view has marks of members that the disk lacks
}

func loadMetadata(s *store.Store) (*metadata, error) {
	h := s.Header()
	meta := &metadata{
		store: s, name: h.Name, pool: h.Pool, id: h.Store, shift: bits.TrailingZeros(uint(h.ChunkSize)), count: s.Count(),
		shape: wire.Shape{Name: h.Name, Pool: h.Pool, Size: h.Size, ChunkSize: h.ChunkSize, BlockSize: h.BlockSize},
	}
	if err := errors.Join(meta.shape.Check(), wire.Decode(s.State(), &meta.state)); err != nil {
		return nil, fmt.Errorf("%w: %w", store.ErrDamaged, err)
	}
	meta.truncated = s.Lost()
	meta.hold(meta.view())
	meta.saved = meta.mark()
	return meta, nil
}

func (meta *metadata) view() *wire.View { return &meta.state.View }

// hold replaces the view, whole: with the fields that this release does not know.
func (meta *metadata) hold(v *wire.View) {
	meta.state.View = *v
	meta.self = v.Find(meta.id)
	meta.out = v.Data() &^ v.Active
	meta.poolSize.Store(cmp.Or(v.Size, meta.shape.Size))
}

// trustAgain clears all that the state record says against the store.
func (meta *metadata) trustAgain() {
	meta.state.Failed = false
	meta.state.Untrusted = false
	meta.state.Replaced = false
	meta.truncated = false
}

// encodeState returns the state record, and tells the store what goes with it.
func (meta *metadata) encodeState() []byte {
	meta.store.Require(requiredFeatures(meta.view()))
	meta.store.NotePoolSize(meta.view().Snapshots.PoolSize)
	return wire.Encode(&meta.state)
}

func (meta *metadata) mark() wire.Mark { return wire.Mark{View: meta.view().ID, Count: meta.count} }

// complete reports whether the view that it holds counts this member as complete.
func (meta *metadata) complete() bool { return meta.view().Complete.Has(meta.self) }

func (meta *metadata) isWitnessIn(v *wire.View) bool { return v.Witnesses().Has(v.Find(meta.id)) }

// unused reports whether no gateway has ever served from the store or let it join.
func (meta *metadata) unused() bool { return meta.state.Promised == 0 }

func (meta *metadata) own() *bitmap.Bitmap { return meta.store.Map(ownMap) }

func (meta *metadata) intent() *bitmap.Bitmap { return meta.store.Map(intentMap) }

// mapFor returns the map of what another member has missed or, for 0, the own map.
func (meta *metadata) mapFor(member int) *bitmap.Bitmap { return meta.store.Map(member) }

func (meta *metadata) bytesIn(b *bitmap.Bitmap) int64 {
	return min(b.Count()<<meta.shift, meta.shape.Size)
}

func (meta *metadata) chunksOf(off, n int64) span {
	return span{off >> meta.shift, (off+n-1)>>meta.shift + 1}
}

// chunksOfBlocks returns the chunks that some blocks of 4 KiB touch.
func (meta *metadata) chunksOfBlocks(blocks sums.Span) span {
	return meta.chunksOf(blocks.From*store.SumBlock, (blocks.To-blocks.From)*store.SumBlock)
}

// touching returns a test for blocks, which needs no lock as long as nobody changes chunks.
func (meta *metadata) touching(chunks *bitmap.Bitmap) func(sums.Span) bool {
	return func(blocks sums.Span) bool {
		s := meta.chunksOfBlocks(blocks)
		return chunks.Any(s.from, s.to)
	}
}

// noChunks returns an empty map of the store's chunks.
func (meta *metadata) noChunks() *bitmap.Bitmap { return bitmap.New(meta.own().Len()) }

var errRange = wire.Refuse(wire.Invalid, "the range is empty, too long, or beyond the end of the pool")

func (meta *metadata) checkRange(h *wire.Header, limit int64) error {
	if h.Length <= 0 || h.Length > limit || h.Offset+h.Length > meta.shape.Size {
		return errRange
	}
	return nil
}

// span is the chunks [from, to).
type span struct{ from, to int64 }

func (s span) empty() bool { return s.from >= s.to }

func (s span) has(chunk int64) bool { return s.from <= chunk && chunk < s.to }

func (s span) touches(t span) bool { return s.from < t.to && t.from < s.to }
