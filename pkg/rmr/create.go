package rmr

import (
	"context"
	"slices"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/survey"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// CreateConfig describes a new pool.
type CreateConfig struct {
	Name string
	// Size is a multiple of BlockSize, and at most 2^29 chunks.
	Size int64
	// ChunkSize is the unit of resync: a power of two from 4 KiB to 1 MiB, 128 KiB by default.
	ChunkSize int
	// BlockSize is 512 or 4096. The default is 512, unless a member's disk has 4096-byte sectors.
	BlockSize int
	// MinCopies is the least number of members that a write must reach. By default
	// it follows the number of members: half of them, rounded up.
	MinCopies int
	// Members holds the paths of one to four nodes. They get the ids 1, 2 and so on.
	Members [][]rtrs.Addr
	// Witness, if set, holds the paths of a third node beside two members. It stores views and no
	// data, so that any two of the three can start the pool.
	Witness []rtrs.Addr
	// Properties are as in [Pool.SetProperty]. The pool never exists without them.
	Properties map[string]string
}

// Create makes a pool that reads as zeros. If it is cut short, running it again finishes it.
func (c *Client) Create(ctx context.Context, cfg CreateConfig) error { return c.create(ctx, cfg, "") }

func (c *Client) create(ctx context.Context, cfg CreateConfig, needs wire.Features) error {
	if err := c.needFullKey(cfg.Name, "create"); err != nil {
		return err
	}
	nodes := cfg.Members
	if cfg.Witness != nil {
		nodes = append(slices.Clip(nodes), cfg.Witness)
	}
	return survey.Create(ctx, c.surveyOf(cfg.Name, nodes), survey.NewPool{
		Size: cfg.Size, ChunkSize: cfg.ChunkSize, BlockSize: cfg.BlockSize, MinCopies: cfg.MinCopies, LastIsWitness: cfg.Witness != nil,
		GatewayNeeds: needs, Properties: cfg.Properties,
	})
}

// Delete removes a pool that is not being served from all its members. Unless
// forced, it changes nothing if one is out of reach, or if the pool is assigned.
func (c *Client) Delete(ctx context.Context, name string, members [][]rtrs.Addr, force bool) error {
	if err := c.needFullKey(name, "delete"); err != nil {
		return err
	}
	return survey.Delete(ctx, c.surveyOf(name, members), force)
}

// DeleteIf is Delete without force, and changes nothing unless check returns nil. check gets what
// the members have just said, so the pool that it judges is the one that is deleted. If no store
// belongs to a finished pool, as after a creation that was cut short, the status has only the name.
//
// It also changes nothing while a member has a store that is not usable, since that would stay.
func (c *Client) DeleteIf(ctx context.Context, name string, members [][]rtrs.Addr, check func(Status) error) error {
	if err := c.needFullKey(name, "delete"); err != nil {
		return err
	}
	return survey.DeleteIf(ctx, c.surveyOf(name, members), func(p *survey.Picture) error {
		if p == nil {
			return check(Status{Pool: name})
		}
		return check(newStatus(name, p))
	})
}
