package gateway

import (
	"context"
	"fmt"
	"time"

	"github.com/rmr-nbd/rmr/internal/control"
	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// commandPatience is how long a command waits for a pool that does not serve.
const commandPatience = 10 * time.Second

type none = control.None

func (v *volume) handlers() *control.Mux {
	mux := &control.Mux{Log: v.log}
	p := v.pool.Present
	GetStatus.Handle(mux, func(context.Context, none, control.Progress) (Status, error) { return v.status(), nil })
	answer(v, mux, AwaitServing, func(ctx context.Context, _ none) (none, error) { return none{}, v.awaitServing(ctx) })
	answer(v, mux, GetHolderStatus, v.holderStatus)
	answer(v, mux, GetRooms, v.rooms)
	answer(v, mux, forward, v.forward)
	handle(v, mux, ResetStats, v.resetStats)
	handle(v, mux, Set, v.set)
	handle(v, mux, SetLimits, v.limits.set)
	handle(v, mux, Grow, serving(v, v.grow))
	handle(v, mux, PauseSync, serving(v, onPresent(v, (*rmr.Pool).PauseSync)))

	answer(v, mux, WouldOverwrite, askServing(v, (*rmr.Pool).WouldOverwrite))
	answer(v, mux, AddMember, askServing(v, (*rmr.Pool).AddMember))
	answer(v, mux, AddWitness, askServing(v, (*rmr.Pool).AddWitness))
	handle(v, mux, RemoveMember, serving(v, onPresent(v, (*rmr.Pool).RemoveMember)))
	handle(v, mux, ReplaceMember, serving(v, func(ctx context.Context, m MemberPaths) error { return p().ReplaceMember(ctx, m.Member, m.Paths) }))
	handle(v, mux, DisableMember, serving(v, onPresent(v, (*rmr.Pool).DisableMember)))
	handle(v, mux, EnableMember, onPresent(v, (*rmr.Pool).EnableMember))

	handle(v, mux, AddPath, eachPath(func(ctx context.Context, id int, a rtrs.Addr) error { return p().AddPath(ctx, id, a) }))
	handle(v, mux, RemovePath, eachPath(func(ctx context.Context, id int, a rtrs.Addr) error { return p().RemovePath(ctx, id, a) }))
	handle(v, mux, DisconnectPath, eachPath(func(_ context.Context, id int, a rtrs.Addr) error { return p().DisconnectPath(id, a) }))
	handle(v, mux, ReconnectPath, eachPath(func(_ context.Context, id int, a rtrs.Addr) error { return p().ReconnectPath(id, a) }))

	Scrub.Handle(mux, v.scrub)
	answer(v, mux, CheckUpgrade, v.checkUpgrade)
	Upgrade.Handle(mux, v.upgrade)
	answer(v, mux, PlanRecovery, func(ctx context.Context, from int) (string, error) { return p().PlanRecovery(ctx, from) })
	handle(v, mux, Recover, onPresent(v, (*rmr.Pool).Recover))
	registerSnapshotCommands(v, mux)
	registerAssignmentCommands(v, mux)
	copyStreams{v}.register(mux)
	return mux
}

// handle registers a command that has no answer, and leaves a trace of it in the log.
func handle[R any](v *volume, mux *control.Mux, m control.Method[R, none], f func(context.Context, R) error) {
	m.Handle(mux, func(ctx context.Context, request R, _ control.Progress) (none, error) {
		err := f(ctx, request)
		v.log.Info().Str("command", string(m)).Interface("request", request).Err(err).Msg("took a command")
		return none{}, v.explain(err)
	})
}

// answer registers a command that has an answer.
func answer[R, A any](v *volume, mux *control.Mux, m control.Method[R, A], f func(context.Context, R) (A, error)) {
	m.Handle(mux, func(ctx context.Context, request R, _ control.Progress) (A, error) {
		result, err := f(ctx, request)
		return result, v.explain(err)
	})
}

// explain prepares a command's error for its caller.
func (v *volume) explain(err error) error {
	if err != nil && v.lifecycle.stopping.Load() {
		return v.wrap(fmt.Errorf("%w; %w", err, ErrStopping))
	}
	return v.wrap(err)
}

// serving makes a command give up on a pool that waits, where rmr would wait with it.
func serving[R any](v *volume, f func(context.Context, R) error) func(context.Context, R) error {
	return func(ctx context.Context, request R) error {
		if err := v.awaitServing(ctx); err != nil {
			return err
		}
		return f(ctx, request)
	}
}

// askServing is serving, for a pool's method that has an answer.
func askServing[R, A any](v *volume, method func(*rmr.Pool, context.Context, R) (A, error)) func(context.Context, R) (A, error) {
	return func(ctx context.Context, request R) (result A, err error) {
		if err := v.awaitServing(ctx); err != nil {
			return result, err
		}
		return method(v.pool.Present(), ctx, request)
	}
}

func (v *volume) awaitServing(ctx context.Context) error {
	return v.awaitServingOr(ctx, func(Status) bool { return false })
}

// awaitServingOr also takes a pool that waits, if its status will do. One whose rollback is stuck
// always will: freeing space or mending a member is how that gets going again.
func (v *volume) awaitServingOr(ctx context.Context, willDo func(Status) bool) error {
	ctx, cancel := context.WithTimeout(ctx, commandPatience)
	defer cancel()
	for {
		s := Status{Status: v.poolStatus()}
		if s.Serving() || s.rollbackIsStuck() || willDo(s) {
			return nil
		}
		if s.Ended() || ctx.Err() != nil {
			return fmt.Errorf("%s; nothing was changed", s.Summary())
		}
		if v.migration != nil {
			v.migration.takeIfFree()
		}
		pause(ctx)
	}
}

func eachPath(f func(context.Context, int, rtrs.Addr) error) func(context.Context, MemberPaths) error {
	return func(ctx context.Context, m MemberPaths) error {
		for _, path := range m.Paths {
			if err := f(ctx, m.Member, path); err != nil {
				return err
			}
		}
		return nil
	}
}

func (v *volume) resetStats(context.Context, none) error {
	v.pool.Present().ResetStats()
	if v.stats != nil {
		v.stats.Reset()
	}
	return nil
}

func (v *volume) rooms(ctx context.Context, paths []rtrs.Addr) ([]rmr.Room, error) {
	ctx, cancel := context.WithTimeout(ctx, commandPatience)
	defer cancel()
	if len(paths) == 0 {
		return v.client.Rooms(ctx, v.config.Name, v.status().MemberAddrs())
	}
	rooms, err := v.client.Rooms(ctx, v.config.Name, [][]rtrs.Addr{paths})
	if err != nil {
		return nil, err
	}
	return rooms[:1], nil // The other members follow.
}

func (v *volume) grow(ctx context.Context, size int64) error {
	if err := v.pool.Present().Grow(ctx, size); err != nil {
		return err
	}
	if err := v.fit(ctx); err != nil {
		return fmt.Errorf("it has grown, but its clients do not know: %w; run grow again", err)
	}
	return nil
}

// set begins with what the pool may refuse, so that a refusal changes nothing.
func (v *volume) set(ctx context.Context, t Tuning) error {
	if err := setStored(ctx, v, onPresent(v, (*rmr.Pool).SetMinCopies), t.MinCopies); err != nil {
		return err
	}
	if err := setStored(ctx, v, onPresent(v, (*rmr.Pool).SetSyncDepth), t.SyncDepth); err != nil {
		return err
	}
	if err := setStored(ctx, v, onPresent(v, (*rmr.Pool).SetSyncRate), t.SyncRate); err != nil {
		return err
	}
	if t.Policy != nil {
		v.pool.Present().SetPathPolicy(*t.Policy)
	}
	if t.MaxReconnects != nil {
		v.pool.Present().SetMaxReconnects(*t.MaxReconnects)
	}
	return nil
}

// setStored changes a setting that the members store, unless value is nil.
func setStored[T int | int64](ctx context.Context, v *volume, set func(context.Context, T) error, value *T) error {
	if value == nil {
		return nil
	}
	return serving(v, set)(ctx, *value)
}

func (v *volume) scrub(ctx context.Context, r ScrubRequest, progress control.Progress) (rmr.ScrubResult, error) {
	if err := v.awaitServing(ctx); err != nil {
		return rmr.ScrubResult{}, v.explain(err)
	}
	result, err := v.pool.Present().Scrub(ctx, rmr.ScrubConfig{Repair: r.Repair, Trust: r.Trust, Progress: progress})
	return result, v.explain(err)
}
