package gateway

import (
	"cmp"
	"context"
	"fmt"

	"github.com/rmr-nbd/rmr/internal/control"
	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// CloneSnapshot has a pool's holder make a new pool of one of its snapshots, with its own keys.
// If the caller leaves before the clone is whole, the holder deletes it.
const CloneSnapshot = control.Method[CloneRequest, Cloned]("snapshot clone")

// maxCloneMembers is the most members that a pool has. It is checked here, before any is dialled.
const maxCloneMembers = 4

// CloneRequest names a snapshot, and describes the pool that is to hold its data.
type CloneRequest struct {
	Snapshot string
	// Pool is like the origin in the sizes that are 0. Without members it is on the origin's nodes.
	Pool rmr.CreateConfig
}

// Cloned describes a clone that is whole.
type Cloned struct {
	Pool  rmr.CreateConfig // with what it has taken from the origin
	Copy  rmr.CopyResult
	Rooms []rmr.Room // of its members, if they could be asked
}

// CloneOf makes a pool of source, which is a snapshot of origin. pool is as in [CloneRequest].
func (c *Client) CloneOf(ctx context.Context, origin Status, source rmr.CopySource, pool rmr.CreateConfig, progress control.Progress) (Cloned, error) {
	pool.Size = cmp.Or(pool.Size, source.Size())
	pool.ChunkSize = cmp.Or(pool.ChunkSize, origin.ChunkSize)
	pool.BlockSize = cmp.Or(pool.BlockSize, origin.BlockSize)
	if len(pool.Members) == 0 {
		var err error
		pool.Members, pool.Witness, err = nodesForClone(origin)
		if err != nil {
			return Cloned{}, err
		}
	}
	result, err := c.Clone(ctx, source, pool, progress)
	if err != nil {
		return Cloned{}, err
	}
	rooms, _ := c.Rooms(ctx, pool.Name, pool.Members) // The clone is whole all the same.
	return Cloned{Pool: pool, Copy: result, Rooms: rooms}, nil
}

// nodesForClone keeps the node of the origin's witness, which may have no room, from getting data.
func nodesForClone(origin Status) (members [][]rtrs.Addr, witness []rtrs.Addr, err error) {
	for _, m := range origin.Members {
		paths, err := rtrs.ParsePaths(m.Address)
		if err != nil {
			return nil, nil, fmt.Errorf("pool %s: member %d: %w; name the clone's members with --member", origin.Pool, m.ID, err)
		}
		if m.Witness {
			witness = paths
		} else {
			members = append(members, paths)
		}
	}
	if len(members) != 2 {
		return members, nil, nil // A new pool gets a witness only beside two members.
	}
	return members, witness, nil
}

// check refuses what no command sends. rmr checks the rest before it changes a node.
func (r CloneRequest) check() error {
	if err := cmp.Or(rmr.CheckSnapshotName(r.Snapshot), rmr.CheckName(r.Pool.Name)); err != nil {
		return err
	}
	members := len(r.Pool.Members)
	if members > maxCloneMembers {
		return fmt.Errorf("pool %s: %d members: a pool has at most %d", r.Pool.Name, members, maxCloneMembers)
	}
	if members == 0 && r.Pool.Witness != nil {
		return fmt.Errorf("pool %s: a witness is named, and no member; name both or neither", r.Pool.Name)
	}
	return nil
}

func (v *volume) cloneSnapshot(ctx context.Context, request CloneRequest, progress control.Progress) (Cloned, error) {
	if err := request.check(); err != nil {
		return Cloned{}, err
	}
	if err := v.awaitServing(ctx); err != nil {
		return Cloned{}, v.explain(err)
	}
	source, err := v.pool.Present().SnapshotData(ctx, request.Snapshot)
	if err != nil {
		return Cloned{}, v.explain(err)
	}
	var cloned Cloned
	err = v.client.clones.run(ctx, request.Pool.Name, func(ctx context.Context, client *Client) (err error) {
		cloned, err = client.CloneOf(ctx, v.status(), source, request.Pool, progress)
		return err
	})
	v.log.Info().Str("command", string(CloneSnapshot)).Str("snapshot", request.Snapshot).Str("clone", request.Pool.Name).Err(err).Msg("took a command")
	if err != nil && v.lifecycle.stopping.Load() {
		return Cloned{}, v.explain(err)
	}
	return cloned, err // An error names the new pool.
}
