package control

// A member that is set aside is simply out: a view drops it, and it later joins and
// resyncs like any other. Only this gateway's memory keeps it from joining at once. So an
// assembly takes it back, and no store or other gateway needs to know of any of this.

import (
	"context"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/knockout"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/plan"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/survey"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// asideKeeper sets aside a member that drags the pool down, for as long as it is slow and
// its copy can be spared.
type asideKeeper struct {
	*state
	judge *slowJudge
	views *committer

	lastPeriods [wire.MaxMembers + 1]asidePeriod
}

// asidePeriod is one period that a store has spent aside.
type asidePeriod struct {
	store wire.ID
	least time.Duration
	ended time.Time
}

func (k *asideKeeper) run() {
	for !k.Tasks.Stopped() {
		k.Tasks.Until(func() bool { return k.Tasks.Stopped() || k.candidate() != 0 })
		_ = k.views.inTurn(context.Background(), k.setAside) // it fails only when the pool has ended
	}
}

// candidate returns the member that is to be set aside now, or 0.
func (k *asideKeeper) candidate() int {
	id := k.judge.dragging()
	if id == 0 || !k.serving || k.closing || !k.canSpare(id) {
		return 0
	}
	return id
}

func (k *asideKeeper) canSpare(id int) bool { return plan.CanSpare(&k.view, id, k.ailing()) }

// ailing returns the members that have failed, or may soon need the slow member's copy.
func (k *asideKeeper) ailing() wire.Set {
	ailing := k.suspects
	for id := range k.view.Active.All() {
		if k.Roster.Members[id].Ailing() {
			ailing |= wire.One(id)
		}
	}
	return ailing
}

// setAside runs in turn, so that no other change takes a copy away at the same time.
func (k *asideKeeper) setAside() error {
	k.views.watch.takeNews()
	id := k.candidate()
	if id == 0 {
		return nil
	}
	next, err := plan.Drop(k.view, wire.One(id))
	if err != nil {
		return err
	}
	member := k.Roster.Target(&k.view, id)
	k.aside |= wire.One(id)
	k.views.commit(next)
	k.Tasks.Go(func() { k.keepAside(id, member) })
	return nil
}

// keepAside ends by letting the recruiter have the member.
func (k *asideKeeper) keepAside(id int, member survey.Target) {
	last := k.lastPeriods[id]
	if last.store != member.Store {
		last = asidePeriod{}
	}
	least := plan.TimeAside(last.least, k.now().Sub(last.ended))
	t := trial{state: k.state, id: id, member: member, abort: func() bool { return !k.mayStayAside(id, member) }}
	t.run(k.now().Add(least))

	k.lastPeriods[id] = asidePeriod{store: member.Store, least: least, ended: k.now()}
	k.aside &^= wire.One(id)
	k.judge.setSlow(id, "")
	k.views.news.announce()
}

func (k *asideKeeper) mayStayAside(id int, member survey.Target) bool {
	stillAside := k.aside &^ k.view.Active &^ k.view.Disabled
	if !k.serving || !stillAside.Has(id) || k.Roster.Target(&k.view, id) != member {
		return false
	}
	return k.canSpare(id) || knockout.Off(knockout.NeededCopyReturns)
}
