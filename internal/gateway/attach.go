package gateway

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/rmr-nbd/rmr/internal/gateway/device"
	"github.com/rmr-nbd/rmr/pkg/nbd"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

const (
	// exitPatience is how long a predecessor that was just killed gets to go away.
	exitPatience   = 2 * time.Second
	detachPatience = 10 * time.Second
	minResend      = 5 * time.Second
)

// attached is a kernel device that this gateway serves.
type attached struct {
	*nbd.Attachment
	device device.Device
}

// checkDevice looks for a device to resume, and for reasons why attaching would fail.
func (v *volume) checkDevice(ctx context.Context) error {
	if v.config.IgnoreDevices {
		return nil
	}
	want := v.config.Device
	d, err := device.Find(v.config.Name)
	if err != nil {
		return err
	}
	if want == "" {
		// Its users could later be resumed on data that has changed, or with
		// the evidence gone that their writes were lost.
		if d != nil && !v.isAnothers(d) {
			return fmt.Errorf("%s waits for its gateway; resume it with `rmr-nbd serve %s --device auto`, or run `rmr-nbd detach %[2]s`", d.Path(), d.Pool)
		}
		return nil
	}
	if err := device.CheckDriver(); err != nil {
		return err
	}
	if err := device.CheckFree(want, v.config.Name); err != nil {
		return err
	}
	if d == nil {
		return nil
	}
	began := time.Now()
	for v.isAnothers(d) {
		if time.Since(began) > exitPatience || ctx.Err() != nil {
			return fmt.Errorf("%w: %s serves it as %s; stop that gateway first", rmr.ErrHeld, v.rivalName(ctx), d.Path())
		}
		pause(ctx)
	}
	if want != device.Auto && want != d.Path() {
		return fmt.Errorf("it is still attached as %s; resume that with --device auto, or run `rmr-nbd detach %s` first", d.Path(), d.Pool)
	}
	v.orphan = d
	v.resuming.Store(true)
	return nil
}

// chooseAttachment follows checkDevice. Without a number, rmr draws one that no device has.
func (v *volume) chooseAttachment(recovering bool) uint64 {
	switch {
	case v.orphan != nil:
		return cmp.Or(v.orphan.Attachment(), v.config.Attachment)
	case v.config.Device != "":
		return cmp.Or(v.config.Attachment, device.NewAttachment())
	case v.config.holdsOnly() && !recovering && !v.config.IgnoreDevices:
		// A command writes nothing, so a device whose gateway hangs can still be resumed afterwards.
		// The members must judge the command as they would that device, or it would make a stale one look good.
		if d, _ := device.Find(v.config.Name); d != nil {
			v.standsIn = true
			return d.Attachment()
		}
	}
	return 0
}

// prepareNewDevice refuses a device that has appeared while the pool waited. Attaching
// would resume it, although the members have not been asked whether that is safe.
func (v *volume) prepareNewDevice() error {
	d, err := device.Find(v.config.Name)
	if err != nil {
		return err
	}
	if d != nil {
		return fmt.Errorf("another gateway on this host has attached %s meanwhile; unmount it, run `rmr-nbd detach %s`, and start again", d.Path(), d.Pool)
	}
	if err := device.RecordAttachment(v.config.Name, v.attachment); err != nil {
		v.log.Warn().Err(err).Msg("cannot record the device's number, so only this host's name will identify it after a restart")
	}
	return nil
}

func (v *volume) rivalName(ctx context.Context) string {
	r, err := Find(ctx, v.config.Name, rmr.ID{})
	if err == nil && r.Status.Holder != "" {
		return r.Status.Holder
	}
	return "another process on this host"
}

func (v *volume) attach(id rmr.ID) error {
	if v.orphan == nil {
		if err := v.prepareNewDevice(); err != nil {
			return err
		}
	}
	c := nbd.AttachConfig{ID: device.Identifier(v.config.Name, id), Grace: v.config.Grace, Timeout: v.resend}
	if v.config.Device != device.Auto {
		c.Path = v.config.Device
	}
	a, err := v.export.Attach(c)
	if err != nil && v.orphan != nil {
		return fmt.Errorf("%w; if %s has failed, unmount it and run `rmr-nbd detach %s`", err, v.orphan.Path(), v.config.Name)
	}
	if err != nil {
		return err
	}
	k := &attached{a, device.Device{KernelDevice: a.Device(), Pool: v.config.Name, PoolID: id}}
	if err := k.device.Link(); err != nil {
		v.log.Error().Err(err).Msg("the device has no stable name")
	}
	v.kernel.Store(k)
	v.log.Info().Str("device", k.device.Path()).Str("link", device.LinkPath(v.config.Name)).Bool("resumed", a.Resumed()).Msg("serving the device")
	return nil
}

// awaitOrphansPool returns once a member of the device's own pool has answered,
// or ctx ends. It fails if the members have another pool of that name instead,
// which rmr would wait out for ever.
func (v *volume) awaitOrphansPool(ctx context.Context) error {
	for ctx.Err() == nil {
		soon, cancel := context.WithTimeout(ctx, time.Second)
		_ = v.pool.Wait(soon)
		cancel()
		if v.pool.Status().Size > 0 {
			break
		}
		s, _ := v.client.Survey(ctx, v.config.Name, v.config.Members)
		if s.ID != (rmr.ID{}) && s.ID != v.orphan.PoolID && v.pool.Status().Size == 0 {
			return fmt.Errorf("%s belongs to another pool of this name (%s, and these members have %s); "+
				"give that pool's members, or run `rmr-nbd detach %s`", v.orphan.Path(), v.orphan.PoolID, s.ID, v.config.Name)
		}
	}
	return nil
}

// untilDetached returns a context that also ends when the device is detached,
// unless the pool has sockets to serve. It outlasts the devices of snapshots.
func (v *volume) untilDetached(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	k := v.kernel.Load()
	if k == nil {
		return ctx, cancel
	}
	go func() {
		// The attachment ends only once its requests have, which in a waiting
		// pool they do not; so the kernel is asked as well.
		for k.Err() == nil && k.device.Attached() {
			select {
			case <-ctx.Done():
				return
			case <-k.Done():
				if k.Err() == nil {
					return
				}
			case <-nextSecond():
			}
		}
		k.device.Unlink()
		v.log.Info().Str("device", k.device.Path()).Msg("the device was detached")
		if len(v.config.Listen) > 0 {
			v.kernel.Store(nil)
			return
		}
		// `detach` waits while the status names the device, and so until a gateway that exits has gone.
		closed := v.devices.closeIfEmpty()
		if !closed {
			v.kernel.Store(nil)
			v.devices.awaitNone(ctx)
		}
		cancel()
	}()
	return ctx, cancel
}

// failDevice turns the device's I/O into errors at once, and for good: its
// users have cached what the pool may no longer hold, so nobody may resume it.
func (v *volume) failDevice() {
	k := v.kernel.Swap(nil)
	if k == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), detachPatience)
	defer cancel()
	select {
	case <-k.Done():
	case <-ctx.Done():
	}
	if k.Err() != nil {
		return
	}
	log := v.log.With().Str("device", k.device.Path()).Logger()
	if err := k.device.Detach(ctx, true); err != nil {
		log.Error().Err(err).Msg("cannot fail the device; unmount and detach it before serving the pool again")
		return
	}
	log.Error().Msg("the device now fails all I/O; unmount it")
}

// nextSecond ticks when the clock's second changes, so that a gateway wakes once for all its devices.
func nextSecond() <-chan time.Time {
	return time.After(time.Second - time.Duration(time.Now().Nanosecond()))
}
