package node

import (
	"slices"
	"sync"

	"github.com/rs/zerolog"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// badBlocks counts a store's bad blocks for the operator, and lists a few. It has a lock of its own.
type badBlocks struct {
	log zerolog.Logger

	mu            sync.Mutex
	found, mended uint64
	offsets       []int64 // of blocks that are bad still
}

// noteFound logs ever more rarely, so that a dying disk does not flood the log.
func (b *badBlocks) noteFound(off int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.found++
	if b.found&(b.found-1) == 0 {
		b.log.Error().Int64("offset", off).Uint64("bad_blocks", b.found).Msg("a block does not match its checksum")
	}
}

func (b *badBlocks) list(off int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.offsets) < wire.MaxListedBad && !slices.Contains(b.offsets, off) {
		b.offsets = append(b.offsets, off)
	}
}

func (b *badBlocks) noteMended(off int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.mended++
	b.offsets = slices.DeleteFunc(b.offsets, func(other int64) bool { return other == off })
}

func (b *badBlocks) report() wire.Sums {
	b.mu.Lock()
	defer b.mu.Unlock()
	report := wire.Sums{Found: b.found, Mended: b.mended}
	report.Listed = copy(report.Bad[:], b.offsets)
	return report
}

func (b *badBlocks) resetCounts() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.found = 0
	b.mended = 0
}
