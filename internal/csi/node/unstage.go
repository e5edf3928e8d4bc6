package node

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rmr-nbd/rmr/internal/csi"
	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/internal/gateway/device"
)

// stallPeriod is how often an unstaging looks whether the pool serves.
const stallPeriod = 250 * time.Millisecond

var (
	errStalled  = errors.New("the pool does not serve")
	errUnserved = errors.New("the device has not been resumed")
)

// NodeUnstageVolume unmounts the volume, flushes it and removes its device.
func (s *Service) NodeUnstageVolume(ctx context.Context, request *spec.NodeUnstageVolumeRequest) (*spec.NodeUnstageVolumeResponse, error) {
	path, err := parsePath("staging path", request.GetStagingTargetPath())
	if err != nil {
		return nil, err
	}
	id, err := csi.ParseVolumeID(request.GetVolumeId())
	if err != nil {
		return nil, err
	}
	err = s.operations.doUrgently(ctx, id.Pool, func(ctx context.Context) error { return s.unstage(ctx, id, path) })
	if err != nil {
		return nil, err
	}
	return new(spec.NodeUnstageVolumeResponse), nil
}

func (s *Service) unstage(ctx context.Context, id csi.VolumeID, path string) error {
	r, err := s.records.of(id)
	if err != nil {
		return err
	}
	if r == nil {
		r, err = recordOfMount(id, path)
	}
	if err != nil {
		return err
	}
	if r == nil || r.StagingPath != path {
		return nil
	}
	if err := checkUnpublished(r); err != nil {
		return err
	}
	return s.release(ctx, r)
}

// recordOfMount stands in for a record that was lost with the state folder.
// It returns nil unless the volume's file system is mounted at the path.
func recordOfMount(id csi.VolumeID, path string) (*record, error) {
	d, err := device.Find(id.Pool)
	if err != nil {
		return nil, err
	}
	if d == nil || d.PoolID != id.ID {
		return nil, nil
	}
	m, err := mountAt(path)
	if err != nil {
		return nil, err
	}
	if !isOn(m, d) {
		return nil, nil
	}
	return &record{Pool: id.Pool, ID: id.ID, Attachment: d.Attachment(), mode: mode{StagingPath: path}, Staged: true}, nil
}

func checkUnpublished(r *record) error {
	table, err := readMounts()
	if err != nil {
		return err
	}
	if targets := r.publications(table); len(targets) > 0 {
		return status.Errorf(codes.FailedPrecondition, "the volume is still published at %s; unpublish it first", slices.Min(targets))
	}
	return nil
}

// release undoes a staging, however far that has come. It waits for as long as the pool serves,
// since it may have much to write. Otherwise it ends by force, which loses what was never flushed.
func (s *Service) release(ctx context.Context, r *record) error {
	err := s.removeDeviceInOrder(ctx, r)
	if errors.Is(err, errStalled) {
		s.log.Error().Str("pool", r.Pool).Msg("the pool does not serve, so its device is removed by force; writes that were never flushed are lost")
		err = s.removeDeviceByForce(ctx, r)
	}
	if err != nil {
		return err
	}
	// The device is gone, so a repeat could not mend what fails here.
	if err := ignoring(gateway.ErrNotServed, s.gateway.Remove(ctx, r.Pool, true)); err != nil {
		s.log.Warn().Err(err).Str("pool", r.Pool).Msg("the pool was not let go in order")
	}
	return s.records.remove(r.Pool)
}

// removeDeviceInOrder fails with errStalled once the pool has not served for the unstage time-out.
func (s *Service) removeDeviceInOrder(ctx context.Context, r *record) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() {
		s.awaitStall(ctx, r.Pool)
		cancel(errStalled)
	}()
	for {
		err := s.unmountAndDetach(ctx, r)
		if err == nil {
			return nil
		}
		if s.serves(r.Pool) && !errors.Is(err, errUnserved) {
			return err
		}
		// The device may be busy with a program that waits for the pool.
		if err := sleep(ctx, shortestResumePause); err != nil {
			return err
		}
	}
}

func (s *Service) unmountAndDetach(ctx context.Context, r *record) error {
	resumeErr := s.resume(r) // Its keeper cannot while this operation runs.
	if err := s.unmountStaged(ctx, r); err != nil {
		return err
	}
	if !gateway.Final(resumeErr) {
		if err := s.checkServed(r); err != nil {
			return err
		}
	}
	return s.detach(ctx, r, false)
}

// checkServed refuses a device that would be detached without a flush.
// It asks the gateway, since the device also looks served during an attempt to resume it that fails.
func (s *Service) checkServed(r *record) error {
	d, err := r.findDevice()
	if err != nil {
		return err
	}
	if d == nil {
		return nil
	}
	served, err := s.gateway.Lookup(r.Pool)
	if err != nil || served.Status().Gateway.Device == "" || !d.Served() {
		return errUnserved
	}
	return nil
}

// removeDeviceByForce fails the device's I/O first, which ends every wait for it.
func (s *Service) removeDeviceByForce(ctx context.Context, r *record) error {
	if err := s.detach(ctx, r, true); err != nil {
		return err
	}
	return s.unmountStaged(ctx, r)
}

// unmountStaged removes what lies on the volume's device. Whatever else is mounted at its staging path stays.
func (s *Service) unmountStaged(ctx context.Context, r *record) error {
	d, err := r.findDevice()
	if err != nil {
		return err
	}
	if d == nil {
		return nil // A device that is mounted does not go away.
	}
	if r.HasLoop {
		return s.tools.detachLoop(ctx, d.Path())
	}
	m, err := mountAt(r.StagingPath)
	if err != nil {
		return err
	}
	if !isOn(m, d) {
		return nil
	}
	return s.tools.unmount(ctx, r.StagingPath)
}

func (s *Service) detach(ctx context.Context, r *record, force bool) error {
	d, err := r.findDevice()
	if err != nil {
		return err
	}
	if d == nil {
		return nil
	}
	command := slices.Concat(s.config.DetachCommand, []string{"--force=" + strconv.FormatBool(force), r.Pool})
	return s.tools.run(ctx, command[0], command[1:]...)
}

// Detach flushes and removes a pool's device, if it has one. The plugin calls it in another process; see [Config.DetachCommand].
func Detach(ctx context.Context, pool string, force bool) error {
	d, err := device.Find(pool)
	if err != nil {
		return err
	}
	if d == nil {
		return nil
	}
	err = d.Detach(ctx, force)
	if !d.Attached() {
		return nil // A device that has failed goes by itself, with its last user.
	}
	return err
}

func (s *Service) serves(pool string) bool {
	served, err := s.gateway.Lookup(pool)
	return err == nil && served.Status().Serving()
}

// awaitStall returns once the pool has not served for the unstage time-out, or ctx ends.
func (s *Service) awaitStall(ctx context.Context, pool string) {
	lastServed := time.Now()
	for time.Since(lastServed) < s.config.UnstageTimeout {
		if err := sleep(ctx, stallPeriod); err != nil {
			return
		}
		if s.serves(pool) {
			lastServed = time.Now()
		}
	}
}
