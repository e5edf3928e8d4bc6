package controller

import (
	"context"
	"fmt"
	"slices"
	"strings"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rmr-nbd/rmr/internal/control"
	"github.com/rmr-nbd/rmr/internal/csi"
	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

// CreateVolume makes a pool, or finds the one that an earlier call has made.
func (c *Controller) CreateVolume(ctx context.Context, r *spec.CreateVolumeRequest) (*spec.CreateVolumeResponse, error) {
	o, err := parseOrder(r)
	if err != nil {
		return nil, err
	}
	v, err := c.creations.await(ctx, o, func(ctx context.Context, progress control.Progress) (volume, error) {
		v, err := c.create(ctx, o, progress)
		return v, unavailable(err)
	})
	if err != nil {
		return nil, err
	}
	// The creation that was under way may have been another call's.
	if err := o.checkMetBy(v); err != nil {
		return nil, err
	}
	answer := describe(v.id(), v.Size, v.Properties)
	answer.VolumeContext = csi.VolumeContext{Transport: o.class.transport}.Map()
	return &spec.CreateVolumeResponse{Volume: answer}, nil
}

// create never carries on with what an earlier attempt has left unfinished, but removes it and starts over.
//
// Kubernetes gives up a claim's volume after a final error. So only the checks have codes
// of their own, and they come after the removal and before anything is made.
func (c *Controller) create(ctx context.Context, o order, progress control.Progress) (volume, error) {
	release, err := c.busy.Claim(o.pool)
	if err != nil {
		return volume{}, err
	}
	defer release()
	seen, err := c.finder.search(ctx, o.pool)
	if err != nil {
		return volume{}, err
	}
	for _, v := range seen.pools {
		if v.state() == stateReady {
			return v, c.confirm(ctx, v)
		}
	}
	if err := seen.checkVacant(o); err != nil {
		return volume{}, err
	}
	nodes, err := c.vacate(ctx, o.pool, seen)
	if err != nil {
		return volume{}, err
	}
	defer c.placer.forget(o.pool)
	var made rmr.CreateConfig
	if o.source.isEmpty() {
		made, err = c.createEmpty(ctx, o, nodes)
	} else {
		made, err = c.createCopy(ctx, o, nodes, progress)
	}
	if err != nil {
		return volume{}, err
	}
	return c.finish(ctx, o, made)
}

// confirm makes sure that a volume's state is committed. An earlier call may have got it to only one member,
// without which the pool would be taken for unfinished, and deleted. Only a finished volume is ever assigned.
func (c *Controller) confirm(ctx context.Context, v volume) error {
	if len(v.Assignees) > 0 {
		return nil
	}
	return c.withHolder(ctx, v, func(h *holder) error {
		if h.state() != stateReady {
			return fmt.Errorf("volume %s is %s after all; ask again", h.id(), h.state())
		}
		return nil
	})
}

// checkVacant makes sure that a new pool would not be the second of its name.
func (s searchResult) checkVacant(o order) error {
	for _, v := range s.pools {
		switch v.state() {
		case stateCreating, stateDeleting:
		case stateRetired:
			return status.Errorf(codes.AlreadyExists, "a deleted volume %s stays for its snapshots; delete those, or choose another name", o.pool)
		default:
			return status.Errorf(codes.AlreadyExists, "a pool %s exists already, which this driver has not made; choose another name", o.pool)
		}
	}
	// A volume that an earlier call has finished has a store on as many nodes as it has copies.
	if down := downAmong(s.nodes); len(down) >= o.class.copies {
		return status.Errorf(codes.Unavailable, "volume %s may exist already on the nodes that do not answer: %s; bring them back, or take them off the controller's members",
			o.pool, strings.Join(down, "; "))
	}
	return nil
}

// vacate removes the remains of earlier attempts, and returns the nodes as they are then.
func (c *Controller) vacate(ctx context.Context, name string, seen searchResult) ([]rmr.NodeStatus, error) {
	if len(seen.pools) == 0 && len(seen.strays) == 0 {
		return seen.nodes, nil
	}
	if err := c.removeRemains(ctx, name, seen); err != nil {
		return nil, err
	}
	return c.finder.inventory(ctx)
}

func (c *Controller) createEmpty(ctx context.Context, o order, nodes []rmr.NodeStatus) (rmr.CreateConfig, error) {
	bytes, err := o.sizes.choose(o.least, defaultSize)
	if err != nil {
		return rmr.CreateConfig{}, err
	}
	config, err := c.placer.place(c.log, o, bytes, nodes)
	if err != nil {
		return rmr.CreateConfig{}, err
	}
	return config, c.client.Create(ctx, config)
}

// finish gives a new pool its limits, and then makes it a volume.
func (c *Controller) finish(ctx context.Context, o order, made rmr.CreateConfig) (volume, error) {
	nodes := made.Members
	if made.Witness != nil {
		nodes = append(slices.Clip(nodes), made.Witness)
	}
	v, err := c.finder.survey(ctx, o.pool, nodes)
	if err != nil {
		return volume{}, err
	}
	err = c.withHolder(ctx, v, func(h *holder) error {
		if limits := o.class.limits; limits != (rmr.Limits{}) {
			settings := gateway.LimitSettings{IOPS: &limits.IOPS, Bandwidth: &limits.Bandwidth}
			if err := command(ctx, h, gateway.SetLimits, settings); err != nil {
				return err
			}
		}
		return h.setState(ctx, stateReady)
	})
	return v, err
}
