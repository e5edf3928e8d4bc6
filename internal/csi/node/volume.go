package node

import (
	"context"
	"errors"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rmr-nbd/rmr/internal/csi"
	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/internal/gateway/device"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

const (
	// servePatience is how long a call waits for a pool that does not serve.
	servePatience = 30 * time.Second
	// existencePatience is how long it waits before it asks whether the pool exists.
	existencePatience = time.Second
)

// volume is one whose device the plugin serves. It is kept for one call.
type volume struct {
	*record
	served gateway.Served
	device *device.Device
}

// lostError says why a volume's device will not work again until the volume is staged anew.
type lostError struct{ cause string }

func (e lostError) Error() string {
	return "the volume's device on this node has failed: " + e.cause + "; delete the pods that use it here"
}

// GRPCStatus gives the error its code.
func (e lostError) GRPCStatus() *status.Status {
	return status.New(codes.FailedPrecondition, e.Error())
}

// lookup fails with a [lostError] unless the gateway serves the volume, or waits to. It never waits itself.
func (s *Service) lookup(r *record) (volume, error) {
	served, err := s.gateway.Lookup(r.Pool)
	if err != nil {
		return volume{}, lostError{"it is not served"}
	}
	if pool := served.Status(); pool.Ended() {
		return volume{}, lostError{pool.Summary()}
	}
	d, err := r.findDevice()
	if err != nil {
		return volume{}, err
	}
	if d == nil || served.HasEnded() {
		return volume{}, lostError{"it has been detached"}
	}
	return volume{r, served, d}, nil
}

// staged returns the record of a volume that is staged, and otherwise fails with that code.
func (s *Service) staged(id csi.VolumeID, otherwise codes.Code) (*record, error) {
	r, err := s.records.of(id)
	if err != nil {
		return nil, err
	}
	if r == nil || !r.Staged {
		return nil, status.Errorf(otherwise, "the volume %s is not staged on this node", id)
	}
	return r, nil
}

// serve has the gateway attach or resume the volume's device in the background.
func (s *Service) serve(r *record) error {
	return s.gateway.Add(s.life, gateway.PoolConfig{
		Name: r.Pool, ID: r.ID, Members: r.Members, Assignee: s.config.NodeID, Migratable: r.Shared,
		Device: device.Auto, Attachment: r.Attachment, Grace: s.config.Grace,
		ReadOnly: r.Block && r.ReadOnly, // A read-only file system may have to replay its journal.
	})
}

// awaitDevice waits until a new device can be used.
func (s *Service) awaitDevice(ctx context.Context, r *record) error {
	err := s.awaitFor(ctx, r, existencePatience)
	if !errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	if err := s.checkExists(ctx, r); err != nil {
		return err
	}
	err = s.awaitFor(ctx, r, servePatience)
	if errors.Is(err, context.DeadlineExceeded) {
		return status.Error(codes.Unavailable, err.Error())
	}
	return err
}

func (s *Service) awaitFor(ctx context.Context, r *record, patience time.Duration) error {
	soon, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	_, err := s.gateway.Await(soon, r.Pool)
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// checkExists fails only if the members say that they do not have the pool, for which a gateway would wait.
func (s *Service) checkExists(ctx context.Context, r *record) error {
	served, err := s.gateway.Lookup(r.Pool)
	if err != nil {
		return err
	}
	found, err := served.Survey(ctx)
	if errors.Is(err, rmr.ErrNoPool) {
		return err
	}
	if found.ID != (rmr.ID{}) && found.ID != r.ID {
		return status.Errorf(codes.NotFound, "the volume no longer exists: pool %s has the id %s now, and not %s", r.Pool, found.ID, r.ID)
	}
	return nil
}

// confirm fails with a [lostError] if the members no longer let this host serve the volume. A plugin that was
// frozen or cut off learns that only from a request. A shared volume gets none, which would take it from another host.
func (v volume) confirm(ctx context.Context) error {
	if v.Shared {
		return nil
	}
	soon, cancel := context.WithTimeout(ctx, servePatience)
	defer cancel()
	err := untilDone(soon, func() error {
		_, err := v.served.Pool().ReadAt(make([]byte, v.device.BlockSize), 0)
		return err
	})
	switch {
	case gateway.Final(err):
		return lostError{err.Error()}
	case errors.Is(err, context.DeadlineExceeded):
		return status.Error(codes.Unavailable, v.served.Status().Summary())
	}
	return context.Cause(ctx) // Any other failure is that of this one block.
}
