package gateway

// rmr ends a migratable pool that was recovered under its clients. This file tells it whether there are
// any, and which timeline those know that have outlived a gateway.

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/rmr-nbd/rmr/internal/gateway/device"
	"github.com/rmr-nbd/rmr/pkg/nbd"
)

// clientWatch knows whether a volume has clients, also while no export has them.
type clientWatch struct {
	export atomic.Pointer[nbd.Export] // nil until there is one
	// arriving is set until the inherited clients have been resumed or closed.
	arriving atomic.Bool
	// leaving is set before the export gives its clients up, perhaps for a successor.
	leaving atomic.Bool
}

// hasClients looks in the order in which clients move, so that it misses none.
func (w *clientWatch) hasClients() bool {
	if w.arriving.Load() {
		return true
	}
	if e := w.export.Load(); e != nil && e.InUse() {
		return true
	}
	return w.leaving.Load()
}

// inheritClients returns the oldest timeline that an earlier gateway's clients know.
func (v *volume) inheritClients() (timeline uint64) {
	p := v.shelf.PeekPool(v.config.Name)
	hasConns := p.Migratable && len(p.Conns) > 0
	v.clients.arriving.Store(hasConns || v.orphan != nil)
	switch {
	case v.orphan == nil:
		return p.Timeline
	case hasConns:
		return min(p.Timeline, v.orphan.Timeline())
	}
	return v.orphan.Timeline()
}

// recordTimeline keeps the device's timeline for the gateway that will resume it, until ctx ends.
// It changes only if this gateway makes a recovery that loses nothing.
func (v *volume) recordTimeline(ctx context.Context) {
	recorded := v.pool.Present().Succession().Timeline
	v.recordOrLog(recorded)
	go func() {
		for range time.Tick(time.Second) {
			timeline := v.pool.Present().Succession().Timeline
			if ctx.Err() != nil || v.kernel.Load() == nil {
				return
			}
			if timeline != recorded {
				v.recordOrLog(timeline)
				recorded = timeline
			}
		}
	}()
}

func (v *volume) recordOrLog(timeline uint64) {
	if err := device.RecordTimeline(v.config.Name, timeline); err != nil {
		v.log.Warn().Err(err).Msg("cannot record the device's timeline, so it may fail at a restart if the pool was ever recovered")
	}
}
