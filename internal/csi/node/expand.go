package node

import (
	"context"
	"time"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rmr-nbd/rmr/internal/csi"
)

const (
	// growthPatience is how long a host that shares a volume gets to learn that another has grown it.
	growthPatience = 10 * time.Second
	growthPeriod   = 100 * time.Millisecond
)

// NodeExpandVolume passes the size that the controller has given the pool on to the device and the file system.
func (s *Service) NodeExpandVolume(ctx context.Context, request *spec.NodeExpandVolumeRequest) (*spec.NodeExpandVolumeResponse, error) {
	if err := csi.Required("volume path", request.GetVolumePath()); err != nil {
		return nil, err
	}
	id, err := csi.ParseVolumeID(request.GetVolumeId())
	if err != nil {
		return nil, err
	}
	answer := new(spec.NodeExpandVolumeResponse)
	err = s.operations.do(ctx, id.Pool, func(ctx context.Context) error {
		v, err := s.volumeAt(id, request.GetVolumePath())
		if err != nil {
			return err
		}
		answer.CapacityBytes, err = s.expand(ctx, v, request.GetCapacityRange().GetRequiredBytes())
		return err
	})
	if err != nil {
		return nil, err
	}
	return answer, nil
}

func (s *Service) expand(ctx context.Context, v volume, required int64) (size int64, err error) {
	size, err = v.awaitSize(ctx, required)
	if err != nil {
		return 0, err
	}
	if err := v.served.Fit(ctx); err != nil {
		return 0, err
	}
	switch {
	case v.HasLoop:
		return size, s.tools.growLoop(ctx, v.device.Path())
	case v.Block:
		return size, nil
	case v.ReadOnly:
		return 0, status.Error(codes.FailedPrecondition, "the file system is mounted read-only; it grows when the volume is next used with write access")
	}
	m, err := mountAt(v.StagingPath)
	if err != nil {
		return 0, err
	}
	if !isOn(m, v.device) {
		return 0, status.Errorf(codes.FailedPrecondition, "the volume is no longer mounted at %s; stage it again", v.StagingPath)
	}
	return size, s.tools.growFileSystem(ctx, v.device.Path(), v.StagingPath, m.FSType)
}

func (v volume) awaitSize(ctx context.Context, required int64) (int64, error) {
	for began := time.Now(); ; {
		pool := v.served.Status()
		isLate := time.Since(began) > growthPatience
		switch {
		case pool.Size > 0 && pool.Size >= required:
			return pool.Size, nil
		case pool.Serving():
			return 0, status.Errorf(codes.OutOfRange, "the volume has %d bytes and not %d; have the controller expand it first", pool.Size, required)
		case isLate:
			return 0, status.Errorf(codes.Unavailable, "this node has not learnt of a size of %d bytes: %s", required, pool.Summary())
		}
		if err := sleep(ctx, growthPeriod); err != nil {
			return 0, err
		}
	}
}
