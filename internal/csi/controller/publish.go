package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rmr-nbd/rmr/internal/csi"
	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

// publication is one host's right to a volume.
type publication struct {
	host     string
	shared   bool
	readOnly bool
}

// ControllerPublishVolume assigns a pool to a host.
func (c *Controller) ControllerPublishVolume(ctx context.Context, r *spec.ControllerPublishVolumeRequest) (*spec.ControllerPublishVolumeResponse, error) {
	id, p, err := parsePublication(r)
	if err != nil {
		return nil, err
	}
	told := csi.PublishContext{Shared: p.shared, ReadOnly: p.readOnly}
	err = c.withVolume(ctx, id, func(v volume) error {
		told.Members = forOtherHosts(gateway.Status{Status: v.Status}.MemberAddrs()...)
		return c.publish(ctx, v, p)
	})
	if err != nil {
		return nil, err
	}
	return &spec.ControllerPublishVolumeResponse{PublishContext: told.Map()}, nil
}

// parsePublication reports a field that is missing before it says that something does not exist.
func parsePublication(r *spec.ControllerPublishVolumeRequest) (id csi.VolumeID, p publication, err error) {
	access, err := csi.ParseAccess(r.GetVolumeCapability())
	if err != nil {
		return id, p, err
	}
	if err := csi.Required("node id", r.GetNodeId()); err != nil {
		return id, p, err
	}
	id, err = csi.ParseVolumeID(r.GetVolumeId())
	if err != nil {
		return id, p, err
	}
	host, err := csi.ParseNodeID(r.GetNodeId())
	return id, publication{host: host, shared: access.Shared, readOnly: access.ReadOnly || r.GetReadonly()}, err
}

func (c *Controller) publish(ctx context.Context, v volume, p publication) error {
	if err := v.checkReady(); err != nil {
		return err
	}
	// Another host's gateway may be dead or frozen, and the refusal need not wait for it.
	if err := p.checkBeside(v); err != nil {
		return err
	}
	err := c.withHolder(ctx, v, func(h *holder) error {
		if p.shared && h.isHere() && c.creations.readsFrom(h.id()) {
			return fmt.Errorf("volume %s is being copied, and a host that shared it would wait with its I/O; try again when that is done", h.id())
		}
		return h.assign(ctx, p)
	})
	if !errors.Is(err, rmr.ErrHeld) || p.shared {
		return err
	}
	if owner := c.absentOwner(ctx, v); owner == p.host {
		return nil
	}
	return err
}

// absentOwner is for a pool that the controller has been refused with [rmr.ErrHeld]. If it has no gateway,
// it is being kept for a host that has served it, as while a node plugin restarts. Nobody can change
// the assignment then, but it is committed, and so answers a call that would change nothing.
//
// absentOwner returns that host, or "" if the pool is shared or the members do not make this certain.
func (c *Controller) absentOwner(ctx context.Context, v volume) string {
	now, err := c.finder.survey(ctx, v.Pool, v.nodes)
	isNewest := err == nil && now.ID == v.ID && len(now.Needed) == 0
	if !isNewest || now.Holder != "" || now.Shared || len(now.Assignees) == 0 {
		return ""
	}
	return now.Assignees[0]
}

// checkBeside says why a volume's publications leave no room for this one.
func (p publication) checkBeside(v volume) error {
	isRepeat := slices.Contains(v.Assignees, p.host)
	switch {
	case isRepeat && v.Shared != p.shared:
		return status.Errorf(codes.AlreadyExists, "volume %s is published to %s with another access mode; unpublish it first", v.id(), p.host)
	case isRepeat && v.isReadOnlyFor(p.host) != p.readOnly:
		return status.Errorf(codes.AlreadyExists, "volume %s is published to %s with readonly set to %t; unpublish it first", v.id(), p.host, !p.readOnly)
	case isRepeat, len(v.Assignees) == 0, v.Shared && p.shared:
		return nil
	}
	return status.Errorf(codes.FailedPrecondition, "volume %s is published to %s; unpublish it there first", v.id(), strings.Join(v.Assignees, ", "))
}

func (v volume) isReadOnlyFor(host string) bool {
	return slices.Contains(strings.Fields(v.Properties[readersProperty]), digest(host))
}

// assign records the readers first. One that is left over means nothing, since its host is not assigned.
func (h *holder) assign(ctx context.Context, p publication) error {
	if err := cmp.Or(h.checkReady(), p.checkBeside(h.volume)); err != nil {
		return err
	}
	var readers []string
	for _, host := range h.Assignees {
		if h.isReadOnlyFor(host) {
			readers = append(readers, digest(host))
		}
	}
	if p.readOnly && !slices.Contains(h.Assignees, p.host) {
		readers = append(readers, digest(p.host))
	}
	if text := strings.Join(readers, " "); text != h.Properties[readersProperty] {
		if err := h.setProperty(ctx, readersProperty, text); err != nil {
			return err
		}
	}
	err := command(ctx, h, gateway.Assign, gateway.Assignment{Host: p.host, Shared: p.shared})
	if csi.Is(err, rmr.ErrAssigned) {
		return status.Error(codes.FailedPrecondition, err.Error())
	}
	return err
}

// ControllerUnpublishVolume takes a pool from a host, or from all. Once it has
// returned, that host acknowledges no write, and cannot stage the volume again.
func (c *Controller) ControllerUnpublishVolume(ctx context.Context, r *spec.ControllerUnpublishVolumeRequest) (*spec.ControllerUnpublishVolumeResponse, error) {
	id, err := csi.ParseVolumeID(r.GetVolumeId())
	var host string
	if err == nil && r.GetNodeId() != "" {
		host, err = csi.ParseNodeID(r.GetNodeId())
	}
	if err == nil {
		err = c.withVolume(ctx, id, func(v volume) error { return c.unpublish(ctx, v, host) })
	}
	if err := unlessNotFound(err); err != nil {
		return nil, err
	}
	return &spec.ControllerUnpublishVolumeResponse{}, nil
}

// unpublish does not go by the members' word that the host is not assigned, since that may not be committed.
func (c *Controller) unpublish(ctx context.Context, v volume, host string) error {
	if v.state() == stateDeleting {
		return nil
	}
	if host == "" {
		return c.unpublishAll(ctx, v)
	}
	err := c.evicting(ctx, v, host, func(h *holder) error { return command(ctx, h, gateway.Unassign, host) })
	if !errors.Is(err, rmr.ErrHeld) {
		return err
	}
	if owner := c.absentOwner(ctx, v); owner != "" && owner != host {
		return nil
	}
	return err
}

// unpublishAll passes over a host that fails at first, since the pool may be kept for a later one.
func (c *Controller) unpublishAll(ctx context.Context, v volume) error {
	for _, host := range v.Assignees {
		_ = c.unpublish(ctx, v, host) // Whoever is left is unassigned below.
	}
	return c.withHolder(ctx, v, func(h *holder) error {
		for _, host := range h.Assignees {
			if err := command(ctx, h, gateway.Unassign, host); err != nil {
				return err
			}
		}
		return nil
	})
}
