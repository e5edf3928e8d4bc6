package gateway

// A command that has frozen a file system takes its snapshot in two calls. The first does all that
// is slow or may be refused, before the freeze. The second is made while the file system is frozen.

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/rmr-nbd/rmr/internal/control"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

// FrozenSnapshot asks for a snapshot that is kept only if it is taken before Deadline, and before the caller hangs up.
type FrozenSnapshot struct {
	Name     string
	Deadline time.Time
}

// prepare makes room for the pool's first snapshot.
func (s *snapshotCommands) prepare(ctx context.Context, name string) error {
	if err := s.checkUnused(ctx, name); err != nil {
		return err
	}
	if s.pool.Status().SnapshotSpace > 0 {
		return nil
	}
	return s.pool.Present().SetSnapshotSpace(ctx, 0)
}

func (s *snapshotCommands) checkUnused(ctx context.Context, name string) error {
	_, err := s.pool.Present().OpenSnapshot(ctx, name)
	if errors.Is(err, rmr.ErrNoSnapshot) {
		return nil
	}
	if err != nil {
		return err
	}
	return fmt.Errorf("snapshot %s %w; choose another name, or delete it first", name, rmr.ErrSnapshotExists)
}

// createFrozen answers without waiting for the log, which may lie on the frozen file system.
func (s *snapshotCommands) createFrozen(ctx context.Context, request FrozenSnapshot, _ control.Progress) (none, error) {
	ctx, cancel := context.WithDeadline(ctx, request.Deadline)
	defer cancel()
	err := s.oneCreation(ctx, func() error { return s.createInTime(ctx, request.Name) })
	go s.log.Info().Str("command", string(CreateFrozenSnapshot)).Str("request", request.Name).Err(err).Msg("took a command")
	return none{}, s.explain(err)
}

// createInTime deletes a snapshot that may have been taken after ctx ended, when the file system was thawed.
func (s *snapshotCommands) createInTime(ctx context.Context, name string) error {
	if err := s.checkUnused(ctx, name); err != nil {
		return err
	}
	err := s.pool.Present().CreateSnapshot(ctx, name)
	if err == nil {
		err = s.snapshots.update(ctx)
	}
	if ctx.Err() == nil {
		return err
	}
	// The pool goes on with a snapshot that it has begun, and deletes it after that.
	err = s.pool.Present().DeleteSnapshot(context.WithoutCancel(ctx), name)
	if err != nil && !errors.Is(err, rmr.ErrNoSnapshot) {
		return fmt.Errorf("snapshot %s was not taken in time, and cannot be deleted: %w", name, err)
	}
	return fmt.Errorf("snapshot %s was not taken in time: %w", name, ctx.Err())
}
