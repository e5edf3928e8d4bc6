package controller

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"syscall"
	"time"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/rmr-nbd/rmr/internal/csi"
	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

// namesPatience is how long a new snapshot waits, after a start, to learn the names that are taken.
const namesPatience = 5 * time.Second

// CreateSnapshot takes a snapshot of a pool, in use or not. It holds what a power cut would leave.
func (c *Controller) CreateSnapshot(ctx context.Context, r *spec.CreateSnapshotRequest) (*spec.CreateSnapshotResponse, error) {
	source, badSource := csi.ParseVolumeID(r.GetSourceVolumeId())
	if err := cmp.Or(csi.CheckName(r.GetName()), checkNoParameters(r.GetParameters()), badSource); err != nil {
		return nil, err
	}
	id := csi.SnapshotID{Volume: source, Name: csi.SnapshotName(r.GetName())}
	release, err := c.busy.Claim("snapshot " + id.Name)
	if err != nil {
		return nil, err
	}
	defer release()
	c.sweeper.awaitFirstRound(ctx, namesPatience)
	if owner, isTaken := c.snapshotNames.owner(id.Name); isTaken && owner != source {
		return nil, status.Errorf(codes.AlreadyExists, "snapshot %q exists already, of another volume, %s; choose another name", r.GetName(), owner)
	}
	var taken rmr.SnapshotInfo
	err = c.withVolume(ctx, source, func(v volume) error {
		if err := v.checkReady(); err != nil && v.hasNoSnapshots() {
			return err
		}
		return c.withHolder(ctx, v, func(h *holder) (err error) {
			taken, err = h.takeSnapshot(ctx, id.Name)
			if csi.Is(err, syscall.ENOSPC) {
				return status.Error(codes.ResourceExhausted, err.Error())
			}
			return err
		})
	})
	if err != nil {
		return nil, err
	}
	c.snapshotNames.add(id)
	return &spec.CreateSnapshotResponse{Snapshot: describeSnapshot(source, taken)}, nil
}

func checkNoParameters(given map[string]string) error {
	for key := range given {
		if !strings.HasPrefix(key, sidecarPrefix) {
			return csi.Invalidf("the parameter %.60q is unknown: a snapshot has none, and its space is set by the volume's StorageClass", key)
		}
	}
	return nil
}

// takeSnapshot returns the snapshot of that name if there is one, even if the volume has since been deleted.
func (h *holder) takeSnapshot(ctx context.Context, name string) (rmr.SnapshotInfo, error) {
	all, err := h.snapshots(ctx)
	if err != nil {
		return rmr.SnapshotInfo{}, err
	}
	if s, exists := named(all, name); exists {
		return s, nil
	}
	if err := h.checkReady(); err != nil {
		return rmr.SnapshotInfo{}, err
	}
	if len(all) >= rmr.MaxSnapshots {
		return rmr.SnapshotInfo{}, status.Errorf(codes.ResourceExhausted, "volume %s has %d snapshots, which is the most; delete one first", h.id(), len(all))
	}
	if err := h.prepareForSnapshots(ctx); err != nil {
		return rmr.SnapshotInfo{}, err
	}
	if err := command(ctx, h, gateway.CreateSnapshot, name); err != nil {
		return rmr.SnapshotInfo{}, err
	}
	return h.snapshot(ctx, name)
}

func named(all []rmr.SnapshotInfo, name string) (s rmr.SnapshotInfo, exists bool) {
	i := slices.IndexFunc(all, func(s rmr.SnapshotInfo) bool { return s.Name == name })
	if i < 0 {
		return rmr.SnapshotInfo{}, false
	}
	return all[i], true
}

// snapshot fails with the code NotFound if the pool has none of that name.
func (h *holder) snapshot(ctx context.Context, name string) (rmr.SnapshotInfo, error) {
	all, err := h.snapshots(ctx)
	if err != nil {
		return rmr.SnapshotInfo{}, err
	}
	s, exists := named(all, name)
	if !exists {
		return rmr.SnapshotInfo{}, h.noSuchSnapshot(name)
	}
	return s, nil
}

func (v volume) noSuchSnapshot(name string) error {
	id := csi.SnapshotID{Volume: v.id(), Name: name}
	if v.Snapshots != nil && v.Snapshots.Dropped > 0 {
		return status.Errorf(codes.NotFound, "there is no snapshot %s; its volume has dropped snapshots, last at %s, as snapshotFull: %s allows",
			id, v.Snapshots.LastDropped.UTC().Format(time.RFC3339), rmr.DropOldest)
	}
	return status.Errorf(codes.NotFound, "there is no snapshot %s", id)
}

// hasNoSnapshots reports whether the members' word is enough to rule them out.
func (v volume) hasNoSnapshots() bool {
	return v.state() == stateDeleting || !v.canHaveSnapshots() && len(v.Needed) == 0
}

func describeSnapshot(of csi.VolumeID, s rmr.SnapshotInfo) *spec.Snapshot {
	return &spec.Snapshot{
		SnapshotId: csi.SnapshotID{Volume: of, Name: s.Name}.String(), SourceVolumeId: of.String(),
		SizeBytes: s.Size, CreationTime: timestamppb.New(s.Created), ReadyToUse: s.State == rmr.SnapshotReady,
	}
}

// DeleteSnapshot deletes a snapshot, and with the last one the pool of a volume that has been deleted.
func (c *Controller) DeleteSnapshot(ctx context.Context, r *spec.DeleteSnapshotRequest) (*spec.DeleteSnapshotResponse, error) {
	id, err := csi.ParseSnapshotID(r.GetSnapshotId())
	if err == nil {
		err = c.creations.checkUnread(source{volume: id.Volume, snapshot: id.Name})
	}
	if err == nil {
		err = c.withVolume(ctx, id.Volume, func(v volume) error { return c.deleteSnapshot(ctx, v, id.Name) })
	}
	if err := unlessNotFound(err); err != nil {
		return nil, err
	}
	c.snapshotNames.remove(id)
	return &spec.DeleteSnapshotResponse{}, nil
}

func (c *Controller) deleteSnapshot(ctx context.Context, v volume, name string) error {
	if v.state() == stateDeleting {
		return c.destroy(ctx, v)
	}
	return c.changeAndDeleteIfUnneeded(ctx, v, func(h *holder) error { return h.dropSnapshot(ctx, name) })
}
