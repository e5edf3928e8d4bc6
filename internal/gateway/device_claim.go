package gateway

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/rmr-nbd/rmr/internal/gateway/device"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

// exitPatience is how long a predecessor that was just killed gets to go away.
const exitPatience = 2 * time.Second

// deviceClaim says for which kernel device a volume holds its pool. The members
// judge by it whether that device's users can count on the pool's data. It never changes.
type deviceClaim struct {
	// orphan is what an earlier gateway has left attached, and this one resumes. It may be nil.
	orphan *device.Device
	// attachment is the device's number. With 0, rmr draws one that no device has.
	attachment uint64
	// standsIn says that another gateway serves the device, and that this one only holds the pool for a command.
	standsIn bool
}

// isResumed reports whether the device has had users before this gateway.
func (c deviceClaim) isResumed() bool { return c.orphan != nil || c.standsIn }

// claimDevice looks at this host's devices, and disturbs nobody.
func claimDevice(ctx context.Context, c Config, p PoolConfig) (deviceClaim, error) {
	orphan, err := findOrphan(ctx, p, c.holdings)
	switch {
	case err != nil:
		return deviceClaim{}, err
	case orphan != nil:
		return deviceClaim{orphan: orphan, attachment: cmp.Or(orphan.Attachment(), p.Attachment)}, nil
	case p.Device != "":
		return deviceClaim{attachment: cmp.Or(p.Attachment, device.NewAttachment())}, nil
	case p.holdsOnly() && !c.Recovering && !p.IgnoreDevices:
		// A command writes nothing, so a device whose gateway hangs can still be resumed afterwards.
		// The members must judge the command as they would that device, or it would make a stale one look good.
		if d, _ := device.Find(p.Name); d != nil {
			return deviceClaim{attachment: d.Attachment(), standsIn: true}, nil
		}
	}
	return deviceClaim{}, nil
}

// findOrphan returns the device to resume, or nil. It also looks for reasons why attaching would fail.
func findOrphan(ctx context.Context, p PoolConfig, predecessor Holdings) (*device.Device, error) {
	if p.IgnoreDevices {
		return nil, nil
	}
	d, err := device.Find(p.Name)
	if err != nil {
		return nil, err
	}
	if p.Device == "" {
		// Its users could later be resumed on data that has changed, or with
		// the evidence gone that their writes were lost.
		if d != nil && !predecessor.isAnothers(d) {
			return nil, fmt.Errorf("%s waits for its gateway; resume it with `rmr-nbd serve %s --device auto`, or run `rmr-nbd detach %[2]s`", d.Path(), d.Pool)
		}
		return nil, nil
	}
	if err := device.CheckDriver(); err != nil {
		return nil, err
	}
	if err := device.CheckFree(p.Device, p.Name); err != nil {
		return nil, err
	}
	if d == nil {
		return nil, nil
	}
	if err := awaitUnserved(ctx, d, predecessor); err != nil {
		return nil, err
	}
	if p.Device != device.Auto && p.Device != d.Path() {
		return nil, fmt.Errorf("it is still attached as %s; resume that with --device auto, or run `rmr-nbd detach %s` first", d.Path(), d.Pool)
	}
	return d, nil
}

func awaitUnserved(ctx context.Context, d *device.Device, predecessor Holdings) error {
	began := time.Now()
	for predecessor.isAnothers(d) {
		if time.Since(began) > exitPatience || ctx.Err() != nil {
			return fmt.Errorf("%w: %s serves it as %s; stop that gateway first", rmr.ErrHeld, rivalName(ctx, d.Pool), d.Path())
		}
		pause(ctx)
	}
	return nil
}
