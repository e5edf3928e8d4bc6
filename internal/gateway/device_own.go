package gateway

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/rmr-nbd/rmr/internal/gateway/device"
	"github.com/rmr-nbd/rmr/pkg/nbd"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

const (
	detachPatience = 10 * time.Second
	minResend      = 5 * time.Second
)

// ownDevice is the kernel device of a pool itself, and not of a snapshot. A volume
// without one has an ownDevice all the same, which is never attached.
type ownDevice struct {
	config PoolConfig
	resend time.Duration // the kernel's time-out, which a slow pool must not always exceed
	log    zerolog.Logger

	deviceClaim
	resuming atomic.Bool              // from the claim until the attempt to resume the orphan is over
	served   atomic.Pointer[attached] // nil unless this gateway serves the device
}

// attached is a kernel device that this gateway serves.
type attached struct {
	*nbd.Attachment
	device device.Device
}

// claim comes before the pool is opened.
func (o *ownDevice) claim(c deviceClaim) {
	o.deviceClaim = c
	o.resuming.Store(c.orphan != nil)
}

// path is empty unless this gateway serves the device.
func (o *ownDevice) path() string {
	k := o.served.Load()
	if k == nil {
		return ""
	}
	return k.device.Path()
}

// prepareNew refuses a device that has appeared while the pool waited. Attaching
// would resume it, although the members have not been asked whether that is safe.
func (o *ownDevice) prepareNew() error {
	d, err := device.Find(o.config.Name)
	if err != nil {
		return err
	}
	if d != nil {
		return fmt.Errorf("another gateway on this host has attached %s meanwhile; unmount it, run `rmr-nbd detach %s`, and start again", d.Path(), d.Pool)
	}
	if err := device.RecordAttachment(o.config.Name, o.attachment); err != nil {
		o.log.Warn().Err(err).Msg("cannot record the device's number, so only this host's name will identify it after a restart")
	}
	return nil
}

// attach gives the export its device, or resumes the orphan on it.
func (o *ownDevice) attach(export *nbd.Export, id rmr.ID) error {
	if o.orphan == nil {
		if err := o.prepareNew(); err != nil {
			return err
		}
	}
	c := nbd.AttachConfig{ID: device.Identifier(o.config.Name, id), Grace: o.config.Grace, Timeout: o.resend}
	if o.config.Device != device.Auto {
		c.Path = o.config.Device
	}
	a, err := export.Attach(c)
	if err != nil && o.orphan != nil {
		return fmt.Errorf("%w; if %s has failed, unmount it and run `rmr-nbd detach %s`", err, o.orphan.Path(), o.config.Name)
	}
	if err != nil {
		return err
	}
	k := &attached{a, device.Device{KernelDevice: a.Device(), Pool: o.config.Name, PoolID: id}}
	if err := k.device.Link(); err != nil {
		o.log.Error().Err(err).Msg("the device has no stable name")
	}
	o.served.Store(k)
	o.log.Info().Str("device", k.device.Path()).Str("link", device.LinkPath(o.config.Name)).Bool("resumed", a.Resumed()).Msg("serving the device")
	return nil
}

// awaitDetach reports whether the device was detached before ctx or its export ended. It then removes the link.
func (o *ownDevice) awaitDetach(ctx context.Context, k *attached) (detached bool) {
	// The attachment ends only once its requests have, which in a waiting
	// pool they do not; so the kernel is asked as well.
	for k.Err() == nil && k.device.Attached() {
		select {
		case <-ctx.Done():
			return false
		case <-k.Done():
			if k.Err() == nil {
				return false
			}
		case <-nextSecond():
		}
	}
	k.device.Unlink()
	o.log.Info().Str("device", k.device.Path()).Msg("the device was detached")
	return true
}

// fail turns the device's I/O into errors at once, and for good: its
// users have cached what the pool may no longer hold, so nobody may resume it.
func (o *ownDevice) fail() {
	k := o.served.Swap(nil)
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
	log := o.log.With().Str("device", k.device.Path()).Logger()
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

// detach removes the device that this gateway serves, or has served until the volume ended.
func (o *ownDevice) detach(ctx context.Context, force bool, hasEnded func() bool) error {
	k := o.served.Load()
	if k == nil {
		return nil
	}
	d, err := device.Find(o.config.Name)
	if err != nil {
		return err
	}
	if d == nil || d.Path() != k.device.Path() || d.PoolID != k.device.PoolID {
		return nil
	}
	if hasEnded() && d.Served() {
		return nil // Another gateway has resumed it.
	}
	return d.Detach(ctx, force)
}

// recordTimeline keeps the device's timeline for the gateway that will resume it, until ctx ends.
// It changes only if this gateway makes a recovery that loses nothing.
func (o *ownDevice) recordTimeline(ctx context.Context, pool servedPool) {
	recorded := pool.Present().Succession().Timeline
	o.recordOrLog(recorded)
	go func() {
		for range time.Tick(time.Second) {
			timeline := pool.Present().Succession().Timeline
			if ctx.Err() != nil || o.served.Load() == nil {
				return
			}
			if timeline != recorded {
				o.recordOrLog(timeline)
				recorded = timeline
			}
		}
	}()
}

func (o *ownDevice) recordOrLog(timeline uint64) {
	if err := device.RecordTimeline(o.config.Name, timeline); err != nil {
		o.log.Warn().Err(err).Msg("cannot record the device's timeline, so it may fail at a restart if the pool was ever recovered")
	}
}
