package control

import (
	"context"
	"errors"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// errMembersChanged has a command start again, since what it has prepared or checked was for other members.
var errMembersChanged = errors.New("the members have changed meanwhile")

// commands is what an operator's commands share. Their exported methods take the lock.
type commands struct {
	*state
	views *committer
}

// whenSteady runs f once the pool serves.
func (c commands) whenSteady(ctx context.Context, f func() error) error {
	return c.when(ctx, c.steady, f)
}

func (c commands) when(ctx context.Context, ready func() bool, f func() error) error {
	return c.Tasks.Do(func() error {
		if err := c.await(ctx, ready); err != nil {
			return err
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		return f()
	})
}

// whenAlone is whenSteady for a command that has the members work on their stores. Such commands take
// turns. A member lets only three requests wait for its disk, and must have room for a change of view.
func (c commands) whenAlone(ctx context.Context, f func() error) error {
	ready := func() bool { return c.steady() && !c.storesBusy }
	return c.when(ctx, ready, func() error {
		c.storesBusy = true
		defer func() {
			c.storesBusy = false
			c.Tasks.Broadcast()
		}()
		return f()
	})
}

// set commits the views that step returns, once the pool serves.
func (c commands) set(ctx context.Context, step func(wire.View) (wire.View, error)) error {
	return c.whenSteady(ctx, func() error { return c.views.change(ctx, step) })
}

// edit has f add to the edits of a member, which works while the pool waits too. It
// returns once a view has recorded them, or the pool is seen to wait in spite of them.
func (c commands) edit(ctx context.Context, id int, f func() error) error {
	quiet := func() bool { return c.steady() || !c.serving && c.outage.blocked }
	return c.Tasks.Do(func() error {
		if err := c.await(ctx, quiet); err != nil {
			return err
		}
		if err := c.checkID(id); err != nil {
			return err
		}
		if err := f(); err != nil {
			return c.Errorf("member %d: %w", id, err)
		}
		c.Tasks.Broadcast()
		// The attempt under way may have missed the edit; the one after it has not.
		seen := c.outage.attempts + 2
		return c.await(ctx, func() bool { return quiet() && (c.serving || c.outage.attempts >= seen) })
	})
}
