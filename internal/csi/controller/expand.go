package controller

import (
	"context"

	spec "github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/rmr-nbd/rmr/internal/csi"
	"github.com/rmr-nbd/rmr/internal/gateway"
)

// ControllerExpandVolume grows a pool, in use or not. A volume that is large enough stays as it is.
func (c *Controller) ControllerExpandVolume(ctx context.Context, r *spec.ControllerExpandVolumeRequest) (*spec.ControllerExpandVolumeResponse, error) {
	sizes, err := parseRange(r.GetCapacityRange())
	if err != nil {
		return nil, err
	}
	if sizes == (sizeRange{}) {
		return nil, csi.Invalidf("the capacity range is missing")
	}
	if capability := r.GetVolumeCapability(); capability != nil {
		if _, err := csi.ParseAccess(capability); err != nil {
			return nil, err
		}
	}
	id, err := csi.ParseVolumeID(r.GetVolumeId())
	if err != nil {
		return nil, err
	}
	answer := &spec.ControllerExpandVolumeResponse{NodeExpansionRequired: true}
	err = c.withVolume(ctx, id, func(v volume) error {
		if err := v.checkReady(); err != nil {
			return err
		}
		return c.withHolder(ctx, v, func(h *holder) (err error) {
			answer.CapacityBytes, err = h.expand(ctx, sizes)
			return err
		})
	})
	if err != nil {
		return nil, err
	}
	return answer, nil
}

// expand takes each step also if the pool has its size, since an earlier call may have stopped after that.
func (h *holder) expand(ctx context.Context, sizes sizeRange) (bytes int64, err error) {
	bytes = h.Size
	if sizes.required > bytes {
		bytes, err = sizes.choose(bytes, bytes)
		if err != nil {
			return 0, err
		}
	}
	if err := command(ctx, h, gateway.Grow, bytes); err != nil {
		return 0, err
	}
	return bytes, h.growBudget(ctx, bytes)
}
