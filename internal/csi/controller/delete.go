package controller

import (
	"context"
	"errors"
	"slices"
	"strings"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rmr-nbd/rmr/internal/csi"
	"github.com/rmr-nbd/rmr/internal/gateway/hold"
	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

var errChanged = errors.New("it has changed meanwhile, and is not deleted; try again")

// DeleteVolume deletes a pool from all its members or, if it has snapshots, retires it until the last is deleted.
func (c *Controller) DeleteVolume(ctx context.Context, r *spec.DeleteVolumeRequest) (*spec.DeleteVolumeResponse, error) {
	id, err := csi.ParseVolumeID(r.GetVolumeId())
	if err == nil {
		err = c.withVolume(ctx, id, func(v volume) error { return c.deleteVolume(ctx, v) })
	}
	if err := unlessNotFound(err); err != nil {
		return nil, err
	}
	return &spec.DeleteVolumeResponse{}, nil
}

func (c *Controller) deleteVolume(ctx context.Context, v volume) error {
	if err := v.checkUnpublished(); err != nil {
		return err
	}
	if err := c.creations.checkUnread(source{volume: v.id()}); err != nil {
		return err
	}
	if v.state() == stateDeleting || !v.canHaveSnapshots() {
		return c.destroy(ctx, v)
	}
	// A second controller may be deleting the last snapshot. Each first writes and then looks, so one of them sees both changes.
	return c.changeAndDeleteIfUnneeded(ctx, v, func(h *holder) error {
		if err := h.checkUnpublished(); err != nil {
			return err
		}
		if h.state() != stateReady {
			return nil
		}
		return h.setState(ctx, stateRetired)
	})
}

func (v volume) checkUnpublished() error {
	if len(v.Assignees) == 0 {
		return nil
	}
	return status.Errorf(codes.FailedPrecondition, "volume %s is published to %s; unpublish it first", v.id(), strings.Join(v.Assignees, ", "))
}

// changeAndDeleteIfUnneeded makes a change, and then deletes the pool if it is retired and no snapshot needs it.
func (c *Controller) changeAndDeleteIfUnneeded(ctx context.Context, v volume, change func(*holder) error) error {
	err := c.withHolder(ctx, v, func(h *holder) error {
		if err := change(h); err != nil {
			return err
		}
		err := h.markDeletingIfUnneeded(ctx)
		v = h.volume
		return err
	})
	if err != nil || v.state() != stateDeleting {
		return err
	}
	return c.destroy(ctx, v)
}

func (h *holder) markDeletingIfUnneeded(ctx context.Context) error {
	if err := h.refresh(ctx); err != nil {
		return err
	}
	if h.state() != stateRetired {
		return nil
	}
	snapshots, err := h.snapshots(ctx)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(snapshots, func(s rmr.SnapshotInfo) bool { return csi.IsSnapshotName(s.Name) }) {
		return nil
	}
	if err := h.setState(ctx, stateDeleting); err != nil {
		return err
	}
	return h.refresh(ctx)
}

// destroy deletes a pool from all its members, or from none if one does not answer. What the caller
// has seen of it may have been the word of a stale member, so all members must agree with that.
func (c *Controller) destroy(ctx context.Context, v volume) error {
	isAsSeen := func(now rmr.Status) error {
		fresh := volume{Status: now}
		if fresh.ID != v.ID || fresh.state() != v.state() || fresh.canHaveSnapshots() != v.canHaveSnapshots() {
			return errChanged
		}
		return nil
	}
	err := hold.WhileHeld(ctx, func() error { return c.client.DeleteIf(ctx, v.Pool, v.nodes, isAsSeen) })
	if err != nil && !errors.Is(err, rmr.ErrNoPool) {
		return err
	}
	c.snapshotNames.forgetVolume(v.id())
	return nil
}

// removeRemains deletes whatever has a name and is not wanted: the pools whose creation or
// deletion was cut short, and stores that were never finished.
func (c *Controller) removeRemains(ctx context.Context, name string, seen searchResult) error {
	for _, v := range seen.pools {
		if v.state() != stateCreating && v.state() != stateDeleting {
			continue
		}
		if err := c.destroy(ctx, v); err != nil {
			return err
		}
	}
	showsNoPool := func(now rmr.Status) error {
		if now.ID != (rmr.ID{}) {
			return errChanged
		}
		return nil
	}
	for _, s := range seen.strays {
		err := c.client.DeleteIf(ctx, name, [][]rtrs.Addr{s.node}, showsNoPool)
		if err != nil && !errors.Is(err, rmr.ErrNoPool) {
			return err
		}
	}
	return nil
}
