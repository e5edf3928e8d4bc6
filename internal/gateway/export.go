package gateway

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/rmr-nbd/rmr/internal/gateway/storage"
	"github.com/rmr-nbd/rmr/pkg/nbd"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

// liveExport is the NBD export of a pool itself, and not of a snapshot.
type liveExport struct {
	adapter *storage.Adapter // set by open
	idle    chan struct{}    // gets a token when the last client leaves

	changing sync.Mutex                 // held while the export is made and given its device, or resized
	current  atomic.Pointer[nbd.Export] // nil until it is made

	// rmr ends a migratable pool that was recovered under its clients. So these count the clients that no export has.
	arriving atomic.Bool // until the inherited clients have been resumed or closed
	leaving  atomic.Bool // before the export gives its clients up, perhaps for a successor
}

// get returns nil until the export is made.
func (e *liveExport) get() *nbd.Export { return e.current.Load() }

// hasClients looks in the order in which clients move, so that it misses none.
func (e *liveExport) hasClients() bool {
	if e.arriving.Load() {
		return true
	}
	if export := e.get(); export != nil && export.InUse() {
		return true
	}
	return e.leaving.Load()
}

func (e *liveExport) grow(pool servedPool) error {
	e.changing.Lock()
	defer e.changing.Unlock()
	export := e.get()
	if export == nil {
		return nil
	}
	return export.Grow(pool.Status().Size)
}

// offer makes the export and, if one is wanted, the device.
func (v *volume) offer(id rmr.ID, size int64, blockSize int) error {
	c := exportConfig(v.config.Name, size, blockSize)
	c.ReadOnly = v.config.ReadOnly
	if !c.ReadOnly {
		c.OnIdle = func() { signal(v.export.idle) }
	}
	v.export.changing.Lock()
	defer v.export.changing.Unlock()
	export, err := nbd.AddExport(v.front.server, c, v.export.adapter)
	if err != nil {
		return err
	}
	v.export.current.Store(export)
	v.blockage.add(export)
	if v.config.Device == "" {
		return nil
	}
	return v.device.attach(export, id)
}

func exportConfig(name string, size int64, blockSize int) nbd.ExportConfig {
	c := nbd.ExportConfig{Name: name, Size: size, BlockSize: blockSize}
	if blockSize == 512 {
		c.Alignment = 1 // Lets tools copy an image of any length. A larger block must be announced.
	}
	return c
}

// fit passes the pool's size on to the export and the device.
func (v *volume) fit(ctx context.Context) error {
	if err := v.export.grow(v.pool); err != nil {
		return err
	}
	k := v.device.served.Load()
	if k == nil {
		return nil
	}
	// The driver holds up the host's other devices until this one's requests are answered.
	restoreLimits := v.pool.Present().WaiveLimits()
	defer restoreLimits()
	return k.Resize(ctx)
}

// flushWhenIdle flushes after the last client has gone. Otherwise a power cut
// on the members would fail the pool for writes that nobody counts on.
func (v *volume) flushWhenIdle(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-v.export.idle:
			if v.pool.Status().Standby {
				continue // It has written nothing since a hand-over, and a flush would fetch the pool back.
			}
			if err := v.pool.Present().Flush(); err != nil && ctx.Err() == nil && !errors.Is(err, rmr.ErrClosed) {
				v.log.Warn().Err(err).Msg("cannot flush after the last client left")
			}
		}
	}
}
