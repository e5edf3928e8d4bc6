package node

import (
	"context"
	"slices"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rmr-nbd/rmr/internal/csi"
)

// publication is a request to publish a volume, which has passed its checks.
type publication struct {
	id                  csi.VolumeID
	stagingPath, target string
	block, readOnly     bool
	exclusive           bool // no other pod may have the volume
}

// NodePublishVolume mounts the staged file system, or the device's node, where a pod finds it.
func (s *Service) NodePublishVolume(ctx context.Context, request *spec.NodePublishVolumeRequest) (*spec.NodePublishVolumeResponse, error) {
	want, err := parsePublication(request)
	if err != nil {
		return nil, err
	}
	err = s.operations.do(ctx, want.id.Pool, func(ctx context.Context) error { return s.publish(ctx, want) })
	if err != nil {
		return nil, err
	}
	return new(spec.NodePublishVolumeResponse), nil
}

func parsePublication(request *spec.NodePublishVolumeRequest) (p publication, err error) {
	p.target, err = parsePath("target path", request.GetTargetPath())
	if err != nil {
		return p, err
	}
	access, options, err := parseCapability(request.GetVolumeCapability())
	if err != nil {
		return p, err
	}
	p.block = access.Block
	p.readOnly = request.GetReadonly() || access.ReadOnly || options.readOnly()
	p.exclusive = request.GetVolumeCapability().GetAccessMode().GetMode() == spec.VolumeCapability_AccessMode_SINGLE_NODE_SINGLE_WRITER
	p.id, err = csi.ParseVolumeID(request.GetVolumeId())
	if err != nil {
		return p, err
	}
	if request.GetStagingTargetPath() == "" {
		return p, status.Error(codes.FailedPrecondition, "the staging path is missing; stage the volume first")
	}
	p.stagingPath, err = parsePath("staging path", request.GetStagingTargetPath())
	return p, err
}

func (s *Service) publish(ctx context.Context, want publication) error {
	r, err := s.staged(want.id, codes.FailedPrecondition)
	if err != nil {
		return err
	}
	v, err := s.lookup(r)
	if err != nil {
		return err
	}
	table, err := readMounts()
	if err != nil {
		return err
	}
	if err := v.checkPublication(want, table); err != nil {
		return err
	}
	if table.at(want.target) != nil {
		return nil
	}
	if err := makeMountPoint(want.target, v.Block); err != nil {
		return err
	}
	needsLoop := v.Block && want.readOnly && !v.device.ReadOnly
	r.Targets[want.target] = want.readOnly
	r.HasLoop = r.HasLoop || needsLoop
	if err := s.records.write(r); err != nil {
		return err
	}
	source := v.StagingPath
	switch {
	case needsLoop:
		source, err = s.tools.attachLoop(ctx, v.device.Path())
	case v.Block:
		// This does not hold the device open. The kubelet does, so that no other volume gets its number.
		source = v.device.Path()
	}
	if err != nil {
		return err
	}
	return bind(source, want.target, want.readOnly)
}

// checkPublication passes a target that is free, or at which the volume is published in just this way.
func (v volume) checkPublication(want publication, table mountTable) error {
	published := v.publications(table)
	isRepeat := slices.Contains(published, want.target)
	switch {
	case want.stagingPath != v.StagingPath:
		return status.Errorf(codes.FailedPrecondition, "the volume is staged at %s, and not at %s", v.StagingPath, want.stagingPath)
	case isRepeat && (want.block != v.Block || want.readOnly != v.Targets[want.target]):
		return status.Errorf(codes.AlreadyExists, "the volume is published at %s already, with other access; unpublish it first", want.target)
	case isRepeat:
		return nil
	case table.at(want.target) != nil:
		return status.Errorf(codes.AlreadyExists, "something else is mounted at %s already; unmount it, or give another path", want.target)
	case want.block != v.Block:
		return status.Error(codes.FailedPrecondition, "the volume is staged with another volumeMode; unstage it first")
	case !v.Block && !isOn(table.at(v.StagingPath), v.device):
		return status.Errorf(codes.FailedPrecondition, "the volume is no longer mounted at %s; stage it again", v.StagingPath)
	case want.exclusive && len(published) > 0:
		return status.Errorf(codes.FailedPrecondition, "the volume is for a single pod, and is published at %s already", published[0])
	}
	return nil
}

// NodeUnpublishVolume undoes NodePublishVolume. It needs neither the pool nor the device,
// and cancels an operation that waits for them, so that the pod can end.
func (s *Service) NodeUnpublishVolume(ctx context.Context, request *spec.NodeUnpublishVolumeRequest) (*spec.NodeUnpublishVolumeResponse, error) {
	target, err := parsePath("target path", request.GetTargetPath())
	if err != nil {
		return nil, err
	}
	id, err := csi.ParseVolumeID(request.GetVolumeId())
	if err != nil {
		return nil, err
	}
	err = s.operations.doUrgently(ctx, id.Pool, func(ctx context.Context) error { return s.unpublish(ctx, id, target) })
	if err != nil {
		return nil, err
	}
	return new(spec.NodeUnpublishVolumeResponse), nil
}

func (s *Service) unpublish(ctx context.Context, id csi.VolumeID, target string) error {
	r, err := s.records.of(id)
	if err != nil {
		return err
	}
	if r == nil || !r.hasTarget(target) {
		return s.unpublishUnrecorded(ctx, id, target)
	}
	if err := s.removeTarget(ctx, target); err != nil {
		return err
	}
	delete(r.Targets, target)
	if err := s.records.write(r); err != nil {
		// A full disk must not keep pods from being evicted, and a target that is not mounted does no harm.
		s.log.Warn().Err(err).Str("pool", r.Pool).Msg("the record keeps a path at which the volume is no longer published")
	}
	return nil
}

func (r *record) hasTarget(target string) bool {
	_, has := r.Targets[target]
	return has
}

// unpublishUnrecorded leaves alone a mount that is not the volume's.
func (s *Service) unpublishUnrecorded(ctx context.Context, id csi.VolumeID, target string) error {
	m, err := mountAt(target)
	if err != nil {
		return err
	}
	if m == nil {
		return removeMountPoint(target)
	}
	r, err := recordOfMount(id, target)
	if err != nil {
		return err
	}
	if r == nil {
		return nil
	}
	return s.removeTarget(ctx, target)
}

func (s *Service) removeTarget(ctx context.Context, target string) error {
	if err := s.tools.unmount(ctx, target); err != nil {
		return err
	}
	return removeMountPoint(target)
}
