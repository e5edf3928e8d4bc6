package gateway

import (
	"context"
	"errors"
	"fmt"

	"github.com/rmr-nbd/rmr/pkg/nbd"
)

// rollback refuses while a client is attached, whose cache would no longer match the pool.
func (s *snapshotCommands) rollback(ctx context.Context, name string) error {
	if s.config.ReadOnly {
		return errors.New("its gateway is read-only; stop that, and run the command again")
	}
	release, err := s.reserve(ctx, "it is being rolled back to snapshot "+name)
	if errors.Is(err, nbd.ErrInUse) {
		return fmt.Errorf("cannot roll back: %w; %s", err, s.howToFreeExport())
	}
	if err != nil {
		return err
	}
	defer release()
	// The rollback goes on if the caller hangs up, and may not have begun by then. So the reservation
	// must last. After an error the pool itself makes all requests wait until it has finished.
	err = s.pool.Present().Rollback(context.WithoutCancel(ctx), name)
	if err != nil && s.status().rollbackIsStuck() {
		return fmt.Errorf("%w: %s", err, s.abandonCommand())
	}
	return err
}

func (s *snapshotCommands) abandonRollback(ctx context.Context, _ none) error {
	return s.pool.Present().AbandonRollback(ctx)
}

func (v *volume) abandonCommand() string { return "rmr-nbd snapshot abandon " + v.config.Name }

func (s *snapshotCommands) howToFreeExport() string {
	if s.device.served.Load() != nil {
		return fmt.Sprintf("unmount it, run `rmr-nbd detach %s`, and then run the command again", s.config.Name)
	}
	return "stop or disconnect what uses the pool, and then run the command again"
}
