package gateway

import (
	"context"
	"errors"

	"github.com/rmr-nbd/rmr/internal/control"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

// The calls for snapshots, none of which a gateway of release 1 knows. A string is a snapshot's name.
const (
	CreateSnapshot  = control.Method[string, control.None]("snapshot create")
	ListSnapshots   = control.Method[control.None, []rmr.SnapshotInfo]("snapshot list")
	DeleteSnapshot  = control.Method[string, control.None]("snapshot delete")
	SetSnapshots    = control.Method[SnapshotSettings, control.None]("snapshot set")
	Rollback        = control.Method[string, control.None]("snapshot rollback")
	AbandonRollback = control.Method[control.None, control.None]("snapshot abandon")
	AttachSnapshot  = control.Method[string, AttachedSnapshot]("snapshot attach")

	PrepareSnapshot      = control.Method[string, control.None]("snapshot prepare")
	CreateFrozenSnapshot = control.Method[FrozenSnapshot, control.None]("snapshot create frozen")
)

// SnapshotSettings changes the settings that are not nil.
type SnapshotSettings struct {
	Space *int64
	Full  *rmr.SnapshotPolicy
}

// snapshotCommands answers the calls for one pool's snapshots.
type snapshotCommands struct {
	*volume
	creating chan struct{} // holds a token while a snapshot is being taken
}

func registerSnapshotCommands(v *volume, mux *control.Mux) {
	s := &snapshotCommands{volume: v, creating: make(chan struct{}, 1)}
	handle(v, mux, CreateSnapshot, serving(v, s.create))
	handle(v, mux, PrepareSnapshot, serving(v, s.prepare))
	CreateFrozenSnapshot.Handle(mux, s.createFrozen)
	answer(v, mux, ListSnapshots, s.list)
	handle(v, mux, DeleteSnapshot, serving(v, s.delete))
	handle(v, mux, Rollback, s.rollback)
	handle(v, mux, AbandonRollback, serving(v, s.abandonRollback))
	answer(v, mux, AttachSnapshot, s.attachDevice)
	handle(v, mux, SetSnapshots, s.set)
	CloneSnapshot.Handle(mux, v.cloneSnapshot)
}

// create returns when the snapshot's export exists.
func (s *snapshotCommands) create(ctx context.Context, name string) error {
	if err := s.oneCreation(ctx, func() error { return s.pool.Present().CreateSnapshot(ctx, name) }); err != nil {
		return err
	}
	return s.snapshots.update(ctx)
}

// oneCreation runs f while no other call takes a snapshot. So one that deletes its own snapshot
// again, by name, cannot hit that of another.
func (s *snapshotCommands) oneCreation(ctx context.Context, f func() error) error {
	select {
	case s.creating <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	defer func() { <-s.creating }()
	return f()
}

// list needs no members once the index has been read.
func (s *snapshotCommands) list(ctx context.Context, _ none) ([]rmr.SnapshotInfo, error) {
	status := Status{Status: s.pool.Status()}
	if status.Snapshots == nil || status.Ended() {
		if err := s.awaitServing(ctx); err != nil {
			return nil, err
		}
	}
	return s.pool.Present().Snapshots(ctx)
}

func (s *snapshotCommands) delete(ctx context.Context, name string) error {
	if err := s.snapshotDevices.checkDetached(ctx, name); err != nil {
		return err
	}
	if err := s.pool.Present().DeleteSnapshot(ctx, name); err != nil {
		return err
	}
	return s.snapshots.update(ctx)
}

func (s *snapshotCommands) attachDevice(ctx context.Context, name string) (AttachedSnapshot, error) {
	if s.config.holdsOnly() {
		return AttachedSnapshot{}, errors.New("no gateway serves it, and a snapshot's device needs one; start `rmr-nbd serve` first")
	}
	if s.config.Migratable {
		return AttachedSnapshot{}, errNoSnapshotDevice
	}
	if err := s.awaitServing(ctx); err != nil {
		return AttachedSnapshot{}, err
	}
	return s.snapshotDevices.attach(ctx, name)
}

// set begins with the space, which the pool may refuse, so that a refusal changes nothing.
// A pool that waits because its index is damaged takes the policy first, since that is the way out.
func (s *snapshotCommands) set(ctx context.Context, settings SnapshotSettings) error {
	damaged := func(status Status) bool { return status.SnapshotIndexDamaged && settings.Full != nil }
	if err := s.awaitServingOr(ctx, damaged); err != nil {
		return err
	}
	if damaged(Status{Status: s.pool.Status()}) {
		if err := s.pool.Present().SetSnapshotPolicy(ctx, *settings.Full); err != nil {
			return err
		}
		settings.Full = nil
	}
	if err := setStored(ctx, s.volume, onPresent(s.volume, (*rmr.Pool).SetSnapshotSpace), settings.Space); err != nil {
		return err
	}
	if settings.Full == nil {
		return nil
	}
	return s.pool.Present().SetSnapshotPolicy(ctx, *settings.Full)
}

// poolStatus is the pool's own status, with the command that rmr's hint about a damaged index or a stuck rollback means.
func (v *volume) poolStatus() rmr.Status {
	s := v.pool.Status()
	if s.SnapshotIndexDamaged {
		s.Reason += ": rmr-nbd set " + s.Pool + " --snapshot-full " + string(rmr.DropOldest)
	}
	if (Status{Status: s}).rollbackIsStuck() {
		s.Reason += ": " + v.abandonCommand()
	}
	return s
}
