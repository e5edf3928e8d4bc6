package node

import (
	"context"
	"errors"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rmr-nbd/rmr/internal/csi"
	"github.com/rmr-nbd/rmr/internal/gateway/device"
)

// staging is a request to stage a volume, which has passed its checks.
type staging struct {
	record
	fsType  string // or "" for any
	options mountOptions
}

// NodeStageVolume attaches the volume's device. Unless it is a raw block volume, it also mounts its file system.
func (s *Service) NodeStageVolume(ctx context.Context, request *spec.NodeStageVolumeRequest) (*spec.NodeStageVolumeResponse, error) {
	want, err := parseStaging(request)
	if err != nil {
		return nil, err
	}
	err = s.operations.do(ctx, want.Pool, func(ctx context.Context) error { return s.stage(ctx, want) })
	if err != nil {
		return nil, err
	}
	return new(spec.NodeStageVolumeResponse), nil
}

func parseStaging(request *spec.NodeStageVolumeRequest) (staging, error) {
	path, err := parsePath("staging path", request.GetStagingTargetPath())
	if err != nil {
		return staging{}, err
	}
	access, options, err := parseCapability(request.GetVolumeCapability())
	if err != nil {
		return staging{}, err
	}
	id, err := csi.ParseVolumeID(request.GetVolumeId())
	if err != nil {
		return staging{}, err
	}
	volumeContext, err := csi.ParseVolumeContext(request.GetVolumeContext())
	if err != nil {
		return staging{}, err
	}
	published, err := csi.ParsePublishContext(request.GetPublishContext())
	if err != nil {
		return staging{}, err
	}
	if published.Shared && !access.Block {
		return staging{}, status.Error(codes.FailedPrecondition, "the volume is published for several nodes, so it cannot be mounted; use volumeMode: Block")
	}
	r := record{Pool: id.Pool, ID: id.ID, Members: volumeContext.Over(published.Members), Transport: volumeContext.Transport}
	r.mode = mode{
		StagingPath: path, Block: access.Block, Shared: published.Shared,
		ReadOnly: access.ReadOnly || published.ReadOnly || options.readOnly(),
	}
	return staging{record: r, fsType: access.FSType, options: options}, nil
}

func parseCapability(capability *spec.VolumeCapability) (csi.Access, mountOptions, error) {
	access, err := csi.ParseAccess(capability)
	if err != nil {
		return csi.Access{}, nil, err
	}
	options, err := parseMountOptions(access.MountFlags)
	return access, options, err
}

func (s *Service) stage(ctx context.Context, want staging) error {
	have, err := s.records.read(want.Pool)
	switch {
	case err != nil:
		return err
	case have == nil:
		return s.stageAnew(ctx, want)
	case have.ID != want.ID:
		return status.Errorf(codes.FailedPrecondition, "an earlier volume with the pool name %s is still staged on this node; unstage it first", want.Pool)
	case !have.Staged:
		return s.startOver(ctx, have, want)
	}
	err = s.stageAgain(ctx, have, want)
	if _, isLost := errors.AsType[lostError](err); !isLost {
		return err
	}
	if inUse := checkUnpublished(have); inUse != nil {
		return err
	}
	return s.startOver(ctx, have, want)
}

// startOver replaces a device that has no user: that of an attempt that was cut short, or one that has failed.
func (s *Service) startOver(ctx context.Context, have *record, want staging) error {
	if err := s.release(ctx, have); err != nil {
		return err
	}
	return s.stageAnew(ctx, want)
}

// stageAgain answers a repeated call.
func (s *Service) stageAgain(ctx context.Context, have *record, want staging) error {
	v, err := s.lookup(have)
	if err != nil {
		return err
	}
	if err := v.confirm(ctx); err != nil {
		return err
	}
	if have.mode != want.mode {
		return status.Errorf(codes.AlreadyExists, "the volume is staged at %s already, with another path or capability; unstage it first", have.StagingPath)
	}
	if v.Block {
		return nil
	}
	m, err := mountAt(v.StagingPath)
	switch {
	case err != nil:
		return err
	case !isOn(m, v.device):
		return s.mountVolume(ctx, v, want)
	case want.fsType != "" && want.fsType != m.FSType:
		return status.Errorf(codes.AlreadyExists, "the volume is staged already, and holds %s and not %s", m.FSType, want.fsType)
	}
	return nil
}

// stageAnew leaves nothing behind if it fails, since the kubelet then does not unstage the volume.
func (s *Service) stageAnew(ctx context.Context, want staging) error {
	if err := checkVacant(want); err != nil {
		return err
	}
	r := &want.record
	r.Attachment = device.NewAttachment()
	if err := s.records.write(r); err != nil {
		return err
	}
	err := s.attachAndPrepare(ctx, r, want)
	if err == nil {
		return nil
	}
	if ctx.Err() != nil {
		return err // What was cancelled is left to NodeUnstageVolume, or to the next plugin.
	}
	if undoErr := s.release(ctx, r); undoErr != nil {
		s.log.Warn().Err(undoErr).Str("pool", r.Pool).Msg("cannot undo a staging that has failed; the next attempt will")
	}
	return err
}

// checkVacant keeps the gateway from resuming a device that is not the plugin's.
func checkVacant(want staging) error {
	if err := device.CheckDriver(); err != nil {
		return status.Error(codes.FailedPrecondition, err.Error())
	}
	d, err := device.Find(want.Pool)
	if err != nil {
		return err
	}
	if d != nil {
		return status.Errorf(codes.FailedPrecondition, "pool %s is attached on this node as %s, which is not the driver's or has failed; "+
			"stop what uses it, and run `rmr-nbd detach %[1]s` there", want.Pool, d.Path())
	}
	if want.Block {
		return nil
	}
	return checkNothingMounted(want.StagingPath)
}

func checkNothingMounted(path string) error {
	m, err := mountAt(path)
	if err != nil {
		return err
	}
	if m != nil {
		return status.Errorf(codes.AlreadyExists, "%s is mounted at %s already; unmount it, or give another path", m.Source, path)
	}
	return nil
}

func (s *Service) attachAndPrepare(ctx context.Context, r *record, want staging) error {
	if err := s.serve(r); err != nil {
		return err
	}
	s.startKeeper(r)
	if err := s.awaitDevice(ctx, r); err != nil {
		return err
	}
	v, err := s.lookup(r)
	if err != nil {
		return err
	}
	if v.Block {
		err = v.forgetMkfs(ctx)
	} else {
		err = s.mountVolume(ctx, v, want)
	}
	if err != nil {
		return err
	}
	r.Staged = true
	return s.records.write(r)
}

func (s *Service) mountVolume(ctx context.Context, v volume, want staging) error {
	if err := checkNothingMounted(v.StagingPath); err != nil {
		return err
	}
	if err := makeMountPoint(v.StagingPath, false); err != nil {
		return err
	}
	fsType, isNew, err := s.ensureFileSystem(ctx, v, want.fsType)
	if err != nil {
		return err
	}
	if err := s.tools.mount(ctx, v.device.Path(), v.StagingPath, fsType, want.options.argument(fsType, v.ReadOnly)); err != nil {
		return err
	}
	if isNew || v.ReadOnly {
		return nil
	}
	// A restored volume can be larger than its snapshot, and the kubelet does not ask to expand it.
	if err := s.tools.growFileSystem(ctx, v.device.Path(), v.StagingPath, fsType); err != nil {
		s.log.Error().Err(err).Str("pool", v.Pool).Msg("the file system is usable, but may not fill its volume; check it")
	}
	return context.Cause(ctx)
}
