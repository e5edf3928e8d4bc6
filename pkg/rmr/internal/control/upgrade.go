package control

import (
	"context"
	"errors"
	"fmt"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/survey"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// Upgrade gives the members' stores tables of checksums. A scrub then fills them. All
// its state is in the stores, so after any crash it goes on from where they stand.
type Upgrade struct{ commands }

// Check says why the pool cannot be upgraded now. It changes nothing.
func (u *Upgrade) Check(ctx context.Context) error {
	return u.whenAlone(ctx, u.check)
}

func (u *Upgrade) check() error {
	if behind := u.view.Data() &^ u.view.Complete; behind != 0 {
		return u.Errorf("cannot upgrade without %s, since all copies are compared; wait until the pool is healthy", behind)
	}
	return u.askAll(&wire.Upgrade{Check: true})
}

// Begin gives each store its table, unless one of them cannot take it. It returns the
// view, and the offset from which some member has yet to sum its blocks.
func (u *Upgrade) Begin(ctx context.Context) (v wire.View, from int64, err error) {
	err = u.whenAlone(ctx, func() error {
		if err := u.check(); err != nil {
			return err
		}
		v = u.view
		if err := u.askAll(&wire.Upgrade{}); err != nil {
			return err
		}
		from, _ = u.progress()
		return nil
	})
	return v, from, err
}

// Finish says which members have not summed all their blocks, if any.
func (u *Upgrade) Finish(ctx context.Context) error {
	return u.whenSteady(ctx, func() error {
		if _, unfinished := u.progress(); unfinished != 0 {
			return u.Errorf("the upgrade is not finished on %s; run it again once the pool is healthy, and it goes on from there", unfinished)
		}
		return nil
	})
}

// progress polls the members, and returns how far all have come.
func (u *Upgrade) progress() (upgraded int64, unfinished wire.Set) {
	u.Tasks.Each(u.view.Active, func(id int) error {
		u.views.watch.poll(id, false)
		return nil
	})
	upgraded = u.view.Size
	for id := range u.view.Data().All() {
		if sums := &u.Roster.Members[id].Health.Sums; !sums.All {
			unfinished |= wire.One(id)
			upgraded = min(upgraded, sums.Upgraded, u.view.Size-1)
		}
	}
	if unfinished != 0 {
		upgraded -= upgraded % wire.HashBlock
	}
	return upgraded, unfinished
}

// askAll names every member that refuses, so that the operator can mend all at once.
func (u *Upgrade) askAll(request *wire.Upgrade) error {
	v := u.view
	failures := u.Tasks.Each(v.Active, func(id int) error {
		err := u.Calls.Ask(u.Roster.Target(&v, id), survey.Question{Op: wire.OpUpgrade, View: v.ID, Body: request})
		if wire.CodeOf(err) == wire.Unsupported {
			err = survey.TooOld("checksums")
		}
		if err != nil {
			return fmt.Errorf("%s: %w", u.Roster.Name(&v, id), err)
		}
		return nil
	})
	if err := errors.Join(failures[:]...); err != nil {
		return u.Errorf("cannot upgrade: %w", err)
	}
	return nil
}
