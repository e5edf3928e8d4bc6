package controller

// The calls that describe volumes, and change nothing.

import (
	"context"
	"slices"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/status"

	"github.com/rmr-nbd/rmr/internal/csi"
)

// ListVolumes lists the volumes of which any member answers.
func (c *Controller) ListVolumes(ctx context.Context, r *spec.ListVolumesRequest) (*spec.ListVolumesResponse, error) {
	volumes, next, err := c.pageOfVolumes(ctx, r)
	if err != nil {
		return nil, err
	}
	answer := &spec.ListVolumesResponse{NextToken: next}
	for _, v := range volumes {
		answer.Entries = append(answer.Entries, &spec.ListVolumesResponse_Entry{
			Volume: describe(v.id(), v.Size, v.Properties),
			Status: &spec.ListVolumesResponse_VolumeStatus{PublishedNodeIds: v.nodeIDs()},
		})
	}
	return answer, nil
}

func (c *Controller) pageOfVolumes(ctx context.Context, r pageRequest) (volumes []volume, next string, err error) {
	p, err := parsePage(r)
	if err != nil {
		return nil, "", err
	}
	all, err := c.finder.list(ctx)
	if err != nil {
		return nil, "", err
	}
	ready := slices.DeleteFunc(all, func(v volume) bool { return v.state() != stateReady })
	volumes, next = cut(p, ready, func(v volume) string { return v.id().String() })
	return volumes, next, nil
}

func (v volume) nodeIDs() (ids []string) {
	for _, host := range v.Assignees {
		ids = append(ids, csi.NodeID(host))
	}
	return ids
}

// ControllerGetVolume describes one volume.
func (c *Controller) ControllerGetVolume(ctx context.Context, r *spec.ControllerGetVolumeRequest) (*spec.ControllerGetVolumeResponse, error) {
	v, err := c.finder.findReady(ctx, r.GetVolumeId())
	if err != nil {
		return nil, err
	}
	return &spec.ControllerGetVolumeResponse{
		Volume: describe(v.id(), v.Size, v.Properties),
		Status: &spec.ControllerGetVolumeResponse_VolumeStatus{PublishedNodeIds: v.nodeIDs()},
	}, nil
}

// ValidateVolumeCapabilities says whether a volume can be used in some ways, and has some parameters.
func (c *Controller) ValidateVolumeCapabilities(ctx context.Context, r *spec.ValidateVolumeCapabilitiesRequest) (*spec.ValidateVolumeCapabilitiesResponse, error) {
	if len(r.GetVolumeCapabilities()) == 0 {
		return nil, csi.Invalidf("the volume capabilities are missing")
	}
	v, err := c.finder.findReady(ctx, r.GetVolumeId())
	if err != nil {
		return nil, err
	}
	if objection := v.validate(r); objection != nil {
		return &spec.ValidateVolumeCapabilitiesResponse{Message: status.Convert(objection).Message()}, nil
	}
	return &spec.ValidateVolumeCapabilitiesResponse{Confirmed: &spec.ValidateVolumeCapabilitiesResponse_Confirmed{
		VolumeContext: r.GetVolumeContext(), VolumeCapabilities: r.GetVolumeCapabilities(), Parameters: r.GetParameters(),
	}}, nil
}

func (v volume) validate(r *spec.ValidateVolumeCapabilitiesRequest) error {
	accesses, err := parseAccesses(r.GetVolumeCapabilities())
	if err != nil {
		return err
	}
	if least := leastFor(accesses); v.Size < least {
		return csi.Invalidf("the volume has %d bytes, and that file system needs %d", v.Size, least)
	}
	if _, err := csi.ParseVolumeContext(r.GetVolumeContext()); err != nil {
		return err
	}
	if len(r.GetMutableParameters()) > 0 {
		return csi.Invalidf("this driver has no mutable parameters")
	}
	if len(r.GetParameters()) == 0 {
		return nil
	}
	asked, err := parseClass(r.GetParameters())
	if err != nil {
		return err
	}
	if asked.digest() != v.Properties[classProperty] {
		return csi.Invalidf("the volume was made with other parameters")
	}
	return nil
}
