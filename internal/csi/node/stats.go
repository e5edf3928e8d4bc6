package node

// The calls in this file change nothing and do no I/O, so they answer while an operation or the pool waits.

import (
	"context"
	"errors"
	"os"
	"time"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rmr-nbd/rmr/internal/csi"
	"github.com/rmr-nbd/rmr/internal/gateway"
)

// volumeAt fails with the code NotFound unless the volume is staged or published at the path.
func (s *Service) volumeAt(id csi.VolumeID, path string) (volume, error) {
	r, err := s.staged(id, codes.NotFound)
	if err != nil {
		return volume{}, err
	}
	resolved, err := parsePath("volume path", path)
	if err != nil || resolved != r.StagingPath && !r.hasTarget(resolved) {
		return volume{}, status.Errorf(codes.NotFound, "the volume is neither staged nor published at %.200q", path)
	}
	return s.lookup(r)
}

// NodeGetVolumeStats gives the use of a file system, or the size of a raw block volume.
func (s *Service) NodeGetVolumeStats(_ context.Context, request *spec.NodeGetVolumeStatsRequest) (*spec.NodeGetVolumeStatsResponse, error) {
	if err := csi.Required("volume path", request.GetVolumePath()); err != nil {
		return nil, err
	}
	id, err := csi.ParseVolumeID(request.GetVolumeId())
	if err != nil {
		return nil, err
	}
	v, err := s.volumeAt(id, request.GetVolumePath())
	if err != nil {
		return nil, err
	}
	usage, err := v.usage()
	if err != nil {
		return nil, err
	}
	return &spec.NodeGetVolumeStatsResponse{Usage: usage}, nil
}

func (v volume) usage() ([]*spec.VolumeUsage, error) {
	if v.Block {
		return []*spec.VolumeUsage{{Unit: spec.VolumeUsage_BYTES, Total: v.device.Size}}, nil
	}
	m, err := mountAt(v.StagingPath)
	if err != nil {
		return nil, err
	}
	if !isOn(m, v.device) {
		return nil, status.Errorf(codes.NotFound, "the volume is no longer mounted at %s", v.StagingPath)
	}
	var fs unix.Statfs_t
	if err := unix.Statfs(v.StagingPath, &fs); err != nil {
		return nil, &os.PathError{Op: "statfs", Path: v.StagingPath, Err: err}
	}
	bytes := func(blocks uint64) int64 { return int64(blocks) * fs.Bsize }
	return []*spec.VolumeUsage{
		{Unit: spec.VolumeUsage_BYTES, Total: bytes(fs.Blocks), Used: bytes(fs.Blocks - fs.Bfree), Available: bytes(fs.Bavail)},
		{Unit: spec.VolumeUsage_INODES, Total: int64(fs.Files), Used: int64(fs.Files - fs.Ffree), Available: int64(fs.Ffree)},
	}, nil
}

// NodeGetVolumeHealth says what is wrong with a volume, as this host sees it.
func (s *Service) NodeGetVolumeHealth(_ context.Context, request *spec.NodeGetVolumeHealthRequest) (*spec.NodeGetVolumeHealthResponse, error) {
	id, err := csi.ParseVolumeID(request.GetVolumeId())
	if err != nil {
		return nil, err
	}
	r, err := s.staged(id, codes.NotFound)
	if err != nil {
		return nil, err
	}
	health := &spec.VolumeHealth{VolumeId: id.String()}
	v, err := s.lookup(r)
	switch {
	case errors.As(err, new(lostError)):
		health.HealthStatuses = inaccessible("DeviceFailed", err.Error())
	case err != nil:
		return nil, err
	default:
		health.HealthStatuses = problemsOf(v.served.Status())
	}
	return &spec.NodeGetVolumeHealthResponse{VolumeHealth: health}, nil
}

func problemsOf(pool gateway.Status) []*spec.VolumeHealth_VolumeHealthEntry {
	switch {
	case pool.Serving():
		return csi.HealthProblems(pool.Status, time.Now())
	case pool.Standby:
		return nil // The host that has the shared volume knows.
	}
	return inaccessible("PoolWaiting", pool.Summary())
}

func inaccessible(reason, message string) []*spec.VolumeHealth_VolumeHealthEntry {
	return []*spec.VolumeHealth_VolumeHealthEntry{{Status: spec.VolumeHealthErrorType_INACCESSIBLE, Reason: reason, Message: message}}
}
