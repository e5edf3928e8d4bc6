package controller

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rmr-nbd/rmr/internal/control"
	"github.com/rmr-nbd/rmr/internal/csi"
	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

const (
	// temporaryPrefix and the name of a new pool make that of the snapshot from which it is cloned.
	temporaryPrefix = "for-csi-clone."
	// cleanupPatience is how long a controller that stops goes on deleting a temporary snapshot.
	cleanupPatience = 3 * time.Second
)

// createCopy has the source's gateway fill a new pool, so that the data of a volume in use takes no detour.
func (c *Controller) createCopy(ctx context.Context, o order, nodes []rmr.NodeStatus, progress control.Progress) (made rmr.CreateConfig, err error) {
	origin, err := c.finder.find(ctx, o.source.volume)
	if err != nil {
		return made, err
	}
	clone := func(h *holder, snapshot string) error {
		if h.isHere() && h.Shared {
			return fmt.Errorf("volume %s is shared by %s, whose I/O would wait for the whole copy; it starts once one of them uses the volume, or all are unpublished",
				h.id(), strings.Join(h.Assignees, ", "))
		}
		made, err = c.planCopy(ctx, o, nodes, h, snapshot)
		if err != nil {
			return err
		}
		return h.clone(ctx, snapshot, made, progress)
	}
	if o.source.isVolume() {
		if _, err := o.sizeForCopyOf(origin.Size); err != nil {
			return made, err
		}
		err = c.withTemporarySnapshot(ctx, origin, temporaryPrefix+o.pool, clone)
		return made, err
	}
	if origin.hasNoSnapshots() {
		return made, origin.noSuchSnapshot(o.source.snapshot)
	}
	err = c.withHolder(ctx, origin, func(h *holder) error { return clone(h, o.source.snapshot) })
	return made, err
}

func (c *Controller) planCopy(ctx context.Context, o order, nodes []rmr.NodeStatus, h *holder, name string) (rmr.CreateConfig, error) {
	snapshot, err := h.snapshot(ctx, name)
	if err != nil {
		return rmr.CreateConfig{}, err
	}
	if snapshot.State != rmr.SnapshotReady {
		return rmr.CreateConfig{}, status.Errorf(codes.FailedPrecondition, "snapshot %s is %s, and may hold wrong data; restore another, or salvage it with rmr-nbd",
			csi.SnapshotID{Volume: h.id(), Name: name}, snapshot.State)
	}
	bytes, err := o.sizeForCopyOf(snapshot.Size)
	if err != nil {
		return rmr.CreateConfig{}, err
	}
	return c.placer.place(c.log, o, bytes, nodes)
}

func (o order) sizeForCopyOf(sourceSize int64) (int64, error) {
	bytes, err := o.sizes.choose(o.least, sourceSize)
	if err != nil {
		return 0, err
	}
	if bytes < sourceSize {
		return 0, status.Errorf(codes.OutOfRange, "%d bytes cannot hold %s, which has %d; ask for at least that", bytes, o.source, sourceSize)
	}
	return bytes, nil
}

func (h *holder) clone(ctx context.Context, snapshot string, pool rmr.CreateConfig, progress control.Progress) error {
	if !h.isHere() {
		pool.Members = forOtherHosts(pool.Members...)
		pool.Witness = forOtherHosts(pool.Witness)[0]
	}
	_, err := gateway.CloneSnapshot.Call(ctx, h.socket, gateway.CloneRequest{Snapshot: snapshot, Pool: pool}, progress)
	return err
}

// withTemporarySnapshot runs f on a new snapshot of a volume, and fails unless that is gone again.
// One that a crash leaves behind is replaced by the repeated call, or else removed by the sweeper.
func (c *Controller) withTemporarySnapshot(ctx context.Context, origin volume, name string, f func(*holder, string) error) error {
	if err := origin.checkReady(); err != nil {
		return err
	}
	err := c.withHolder(ctx, origin, func(h *holder) error {
		if err := h.prepareForSnapshots(ctx); err != nil {
			return err
		}
		if err := h.dropSnapshot(ctx, name); err != nil {
			return err
		}
		if err := command(ctx, h, gateway.CreateSnapshot, name); err != nil {
			return err
		}
		return f(h, name)
	})
	// The pool may have moved to another gateway, which is one reason for a clone to fail.
	cleanup, cancel := outlasting(ctx, cleanupPatience)
	defer cancel()
	left := c.withHolder(cleanup, origin, func(h *holder) error { return h.dropSnapshot(cleanup, name) })
	if left != nil {
		c.snapshotNames.markUnread(origin.id())
	}
	return cmp.Or(left, err)
}

// outlasting returns a context that ends some time after ctx.
func outlasting(ctx context.Context, by time.Duration) (context.Context, context.CancelFunc) {
	later, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(by, cancel) })
	return later, func() {
		stop()
		cancel()
	}
}
