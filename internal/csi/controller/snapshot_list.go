package controller

import (
	"context"
	"slices"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rmr-nbd/rmr/internal/csi"
)

// ListSnapshots lists the driver's snapshots, also those of deleted volumes. Only a pool's
// gateway knows them, so it fails if one cannot be asked.
func (c *Controller) ListSnapshots(ctx context.Context, r *spec.ListSnapshotsRequest) (*spec.ListSnapshotsResponse, error) {
	p, err := parsePage(r)
	if err != nil {
		return nil, err
	}
	all, err := c.snapshotsAskedFor(ctx, r.GetSourceVolumeId(), r.GetSnapshotId())
	if err != nil {
		return nil, err
	}
	snapshots, next := cut(p, all, (*spec.Snapshot).GetSnapshotId)
	answer := &spec.ListSnapshotsResponse{NextToken: next}
	for _, s := range snapshots {
		answer.Entries = append(answer.Entries, &spec.ListSnapshotsResponse_Entry{Snapshot: s})
	}
	return answer, nil
}

// GetSnapshot describes one snapshot.
func (c *Controller) GetSnapshot(ctx context.Context, r *spec.GetSnapshotRequest) (*spec.GetSnapshotResponse, error) {
	id, err := csi.ParseSnapshotID(r.GetSnapshotId())
	if err != nil {
		return nil, err
	}
	found, err := c.snapshotsAskedFor(ctx, "", id.String())
	if err != nil {
		return nil, err
	}
	if len(found) == 0 {
		return nil, status.Errorf(codes.NotFound, "there is no snapshot %s", id)
	}
	return &spec.GetSnapshotResponse{Snapshot: found[0]}, nil
}

// snapshotsAskedFor returns those that match both ids, of which an empty one matches all.
func (c *Controller) snapshotsAskedFor(ctx context.Context, volumeID, snapshotID string) ([]*spec.Snapshot, error) {
	volumes, err := c.volumesAskedFor(ctx, volumeID, snapshotID)
	if err != nil {
		return nil, unlessNotFound(err)
	}
	lists := make([][]*spec.Snapshot, len(volumes))
	err = c.each(volumes, func(i int, v volume) (err error) {
		lists[i], err = c.snapshotsOf(ctx, v)
		return err
	})
	if err != nil {
		return nil, unavailable(err)
	}
	return slices.DeleteFunc(slices.Concat(lists...), func(s *spec.Snapshot) bool {
		return volumeID != "" && s.GetSourceVolumeId() != volumeID || snapshotID != "" && s.GetSnapshotId() != snapshotID
	}), nil
}

func (c *Controller) volumesAskedFor(ctx context.Context, volumeID, snapshotID string) (volumes []volume, err error) {
	var id csi.SnapshotID
	switch {
	case snapshotID != "":
		id, err = csi.ParseSnapshotID(snapshotID)
	case volumeID != "":
		id.Volume, err = csi.ParseVolumeID(volumeID)
	default:
		return c.finder.list(ctx)
	}
	if err != nil {
		return nil, err
	}
	v, err := c.finder.find(ctx, id.Volume)
	return []volume{v}, err
}

func (c *Controller) snapshotsOf(ctx context.Context, v volume) (snapshots []*spec.Snapshot, err error) {
	if v.hasNoSnapshots() {
		return nil, nil
	}
	err = c.withHolder(ctx, v, func(h *holder) error {
		all, err := h.snapshots(ctx)
		for _, s := range all {
			if csi.IsSnapshotName(s.Name) {
				snapshots = append(snapshots, describeSnapshot(v.id(), s))
			}
		}
		return err
	})
	return snapshots, err
}
