package controller

import (
	"context"
	"slices"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/rmr-nbd/rmr/internal/csi"
	"github.com/rmr-nbd/rmr/internal/placement"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

// GetCapacity says what would still fit if every volume were full. Volumes are thin, so
// CreateVolume makes more if it is asked to. The answer is the same for every topology.
func (c *Controller) GetCapacity(ctx context.Context, r *spec.GetCapacityRequest) (*spec.GetCapacityResponse, error) {
	wanted, err := parseClass(r.GetParameters())
	if err != nil {
		return nil, err
	}
	nodes, err := c.finder.inventory(ctx)
	if err != nil {
		return nil, err
	}
	total, largest := capacity(wanted, nodes)
	if slices.ContainsFunc(r.GetVolumeCapabilities(), isUnsupported) {
		total, largest = 0, 0
	}
	return &spec.GetCapacityResponse{
		AvailableCapacity: total, MaximumVolumeSize: wrapperspb.Int64(largest), MinimumVolumeSize: wrapperspb.Int64(minSize),
	}, nil
}

// isUnsupported overlooks a capability without an access mode, which is what the provisioner asks with.
func isUnsupported(capability *spec.VolumeCapability) bool {
	_, err := csi.ParseAccess(capability)
	return err != nil && capability.GetAccessMode().GetMode() != spec.VolumeCapability_AccessMode_UNKNOWN
}

// capacity returns the size of all volumes of a class that the nodes have room for, and of the largest.
func capacity(c class, nodes []rmr.NodeStatus) (total, largest int64) {
	var rooms []int64
	var sum int64
	for _, n := range c.allowed(nodes) {
		if placement.HasPlace(n) {
			room := max(n.Room(), 0)
			rooms = append(rooms, room)
			sum += room
		}
	}
	lacksWitness := c.witness == placement.NeedsWitness && len(rooms) <= c.copies
	if len(rooms) < c.copies || lacksWitness {
		return 0, 0
	}
	slices.Sort(rooms)
	slices.Reverse(rooms)
	// A node takes at most one copy of anything. So without the i largest nodes, the rest must hold all but i of the copies.
	total = sum
	for i, room := range rooms[:c.copies] {
		total = min(total, sum/int64(c.copies-i))
		sum -= room
	}
	return total, min(rooms[c.copies-1], maxSize) / sizeUnit * sizeUnit
}
