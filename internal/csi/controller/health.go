package controller

import (
	"context"
	"slices"
	"time"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rmr-nbd/rmr/internal/csi"
)

// ControllerGetVolumeHealth says what is wrong with a volume. It never holds the pool.
func (c *Controller) ControllerGetVolumeHealth(ctx context.Context, r *spec.ControllerGetVolumeHealthRequest) (*spec.ControllerGetVolumeHealthResponse, error) {
	v, err := c.finder.findReady(ctx, r.GetVolumeId())
	if status.Code(err) == codes.Unavailable && ctx.Err() == nil {
		return &spec.ControllerGetVolumeHealthResponse{VolumeHealth: unreachable(r.GetVolumeId(), err)}, nil
	}
	if err != nil {
		return nil, err
	}
	return &spec.ControllerGetVolumeHealthResponse{VolumeHealth: c.health(ctx, v)}, nil
}

// ControllerListVolumeHealth leaves out the volumes that are healthy, so a page can be empty and still have a successor.
func (c *Controller) ControllerListVolumeHealth(ctx context.Context, r *spec.ControllerListVolumeHealthRequest) (*spec.ControllerListVolumeHealthResponse, error) {
	volumes, next, err := c.pageOfVolumes(ctx, r)
	if err != nil {
		return nil, err
	}
	all := make([]*spec.VolumeHealth, len(volumes))
	err = c.each(volumes, func(i int, listed volume) error {
		v, err := c.finder.survey(ctx, listed.Pool, listed.nodes)
		if err != nil {
			all[i] = unreachable(listed.id().String(), err)
			return ctx.Err()
		}
		all[i] = c.health(ctx, v)
		return nil
	})
	if err != nil {
		return nil, unavailable(err)
	}
	unhealthy := slices.DeleteFunc(all, func(h *spec.VolumeHealth) bool { return len(h.GetHealthStatuses()) == 0 })
	return &spec.ControllerListVolumeHealthResponse{Entries: unhealthy, NextToken: next}, nil
}

func unreachable(volumeID string, cause error) *spec.VolumeHealth {
	return &spec.VolumeHealth{VolumeId: volumeID, HealthStatuses: []*spec.VolumeHealth_VolumeHealthEntry{
		{Status: spec.VolumeHealthErrorType_INACCESSIBLE, Reason: "NoMemberAnswers", Message: status.Convert(cause).Message()},
	}}
}

// health prefers the word of the holder, which alone knows of slow members and of the snapshots.
func (c *Controller) health(ctx context.Context, v volume) *spec.VolumeHealth {
	s := c.client.Refine(ctx, v.Status, v.nodes)
	return &spec.VolumeHealth{VolumeId: v.id().String(), HealthStatuses: csi.HealthProblems(s.Status, time.Now())}
}
