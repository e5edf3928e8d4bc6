package rmr

import (
	"context"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// SetMinCopies sets the least number of members that a write must reach.
func (p *Pool) SetMinCopies(ctx context.Context, copies int) error {
	return p.control.Settings.SetMinCopies(ctx, copies)
}

// SetSyncRate limits the bytes that each member resyncs in a second, or with 0
// lifts the limit. A chunk that a write is waiting for is fetched regardless.
func (p *Pool) SetSyncRate(ctx context.Context, bytesPerSecond int64) error {
	if bytesPerSecond < 0 || bytesPerSecond > 1<<50 {
		return p.errorf("sync rate %d: use a number of bytes a second, or 0 for no limit", bytesPerSecond)
	}
	return p.control.Settings.SetSync(ctx, func(s *wire.SyncSettings) { s.Rate = bytesPerSecond })
}

// SetSyncDepth sets how many chunks each member resyncs at once: at most 32, or 0 for the default.
func (p *Pool) SetSyncDepth(ctx context.Context, chunks int) error {
	if chunks < 0 || chunks > wire.MaxSyncDepth {
		return p.errorf("sync depth %d: use 1 to %d, or 0 for the default", chunks, wire.MaxSyncDepth)
	}
	return p.control.Settings.SetSync(ctx, func(s *wire.SyncSettings) { s.Depth = chunks })
}

// PauseSync stops or resumes resync. A chunk that a write is waiting for is fetched regardless.
// After a crash, the members that have missed no write also go on until a second copy is complete.
func (p *Pool) PauseSync(ctx context.Context, paused bool) error {
	return p.control.Settings.SetSync(ctx, func(s *wire.SyncSettings) { s.Paused = paused })
}

// Grow enlarges the pool. The new part reads as zeros. Members that are out
// follow when they join. The copies that snapshots have in the way are moved first.
func (p *Pool) Grow(ctx context.Context, size int64) error {
	if size <= 0 {
		return p.errorf("it cannot shrink to %d bytes", size)
	}
	return p.snapshots.Sizer.Grow(ctx, size)
}
