package gateway

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr"
)

// existencePatience is how long a command waits for a member before it asks whether the pool exists.
const existencePatience = 200 * time.Millisecond

// run returns nil after a stop or a detach.
func (v *volume) run(ctx context.Context, usable func()) error {
	serving, end := context.WithCancel(ctx)
	defer end()
	go func() {
		_ = v.pool.Ended(serving)
		end()
	}()
	go v.flushWhenIdle(serving)
	if v.snapshotDevices.resumes {
		v.snapshotDevices.resumeAll(serving)
	}
	go v.expireInherited(serving)

	err := v.serve(serving, usable)
	if ctx.Err() != nil {
		err = nil
	}
	return v.shutDown(err)
}

// serve returns when ctx ends, or when nothing is left to serve.
func (v *volume) serve(ctx context.Context, usable func()) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	// A device's time-out suits the limits only once they are known.
	restoreLimits := v.pool.Present().WaiveLimits()
	if v.device.orphan != nil {
		if err := v.resumeOrphan(ctx, stop, usable); err != nil {
			return err
		}
	}
	if v.config.holdsOnly() {
		if err := v.checkExists(ctx); err != nil {
			return err
		}
	}
	if err := v.pool.Wait(ctx); err != nil {
		return nil //nolint:nilerr // shutDown asks the pool why it ended.
	}
	s := v.pool.Status()
	if v.device.orphan == nil {
		if err := v.offer(s.ID, s.Size, s.BlockSize); err != nil {
			return err
		}
		v.stopWhenDetached(ctx, stop)
	}
	v.limits.start(ctx)
	restoreLimits()
	if err := v.fit(ctx); err != nil && ctx.Err() == nil {
		v.log.Error().Err(err).Msg("clients do not see the pool's full size; run grow again")
	}
	v.startSnapshotExports(ctx)
	if ctx.Err() != nil {
		return nil //nolint:nilerr // Exports may be missing, so inherited connections are left for the next gateway.
	}
	if err := v.admitClients(ctx, s.ID); err != nil {
		return err
	}
	usable()
	<-ctx.Done()
	return nil
}

// resumeOrphan serves the device before the pool is assembled, since its grace period is running.
func (v *volume) resumeOrphan(ctx context.Context, stop, usable func()) error {
	orphan := v.device.orphan
	err := v.offer(orphan.PoolID, orphan.Size, orphan.BlockSize)
	v.device.resuming.Store(false)
	if err != nil {
		return err
	}
	if !v.config.standsBy() {
		usable()
	}
	v.stopWhenDetached(ctx, stop)
	return v.awaitOrphansPool(ctx)
}

// awaitOrphansPool returns once a member of the device's own pool has answered,
// or ctx ends. It fails if the members have another pool of that name instead,
// which rmr would wait out for ever.
func (v *volume) awaitOrphansPool(ctx context.Context) error {
	orphan := v.device.orphan
	for ctx.Err() == nil {
		soon, cancel := context.WithTimeout(ctx, time.Second)
		_ = v.pool.Wait(soon)
		cancel()
		if v.pool.Status().Size > 0 {
			break
		}
		s, _ := v.client.Survey(ctx, v.config.Name, v.config.Members)
		if s.ID != (rmr.ID{}) && s.ID != orphan.PoolID && v.pool.Status().Size == 0 {
			return fmt.Errorf("%s belongs to another pool of this name (%s, and these members have %s); "+
				"give that pool's members, or run `rmr-nbd detach %s`", orphan.Path(), orphan.PoolID, s.ID, v.config.Name)
		}
	}
	return nil
}

// checkExists keeps a command from waiting for a pool that the members do not have.
// A gateway that serves does wait, since their disks may yet appear.
func (v *volume) checkExists(ctx context.Context) error {
	soon, cancel := context.WithTimeout(ctx, existencePatience)
	defer cancel()
	_ = v.pool.Wait(soon)
	if v.pool.Status().Size > 0 {
		return nil
	}
	_, err := v.client.Survey(ctx, v.config.Name, v.config.Members)
	if errors.Is(err, rmr.ErrNoPool) {
		return err
	}
	return nil
}

// admitClients resumes the inherited connections, and opens the sockets. The pool serves, and its exports exist.
func (v *volume) admitClients(ctx context.Context, id rmr.ID) error {
	v.conns.resume(id, v.pool.Present().Succession().Predecessor, v.exports())
	v.export.arriving.Store(false)
	if v.migration != nil && v.config.Device != "" {
		v.device.recordTimeline(ctx, v.pool)
	}
	// A migratable gateway fences none that is alive.
	displace := !v.config.Migratable && v.rivals.haveLost(ctx, id, v.front)
	if err := v.front.listen(ctx, displace, v.config.SocketGroup); err != nil {
		return err
	}
	for _, a := range v.front.bound() {
		v.log.Info().Stringer("address", a).Str("uri", a.URI(v.config.Name)).Bool("read_only", v.config.ReadOnly).Msg("serving NBD")
	}
	v.lifecycle.offered.Store(true)
	return nil
}

// stopWhenDetached calls stop once the device is detached, unless the pool has sockets to serve. It waits for the devices of snapshots.
func (v *volume) stopWhenDetached(ctx context.Context, stop func()) {
	k := v.device.served.Load()
	if k == nil {
		return
	}
	go func() {
		detached := v.device.awaitDetach(ctx, k)
		if !detached {
			return
		}
		if len(v.config.Listen) > 0 {
			v.device.served.Store(nil)
			return
		}
		// `detach` waits while the status names the device, and so until a gateway that exits has gone.
		closed := v.snapshotDevices.closeIfEmpty()
		if !closed {
			v.device.served.Store(nil)
			v.snapshotDevices.awaitNone(ctx)
		}
		stop()
	}()
}
