package control

// The witness is off the data path. It is given each view in the background, after that has been
// committed, and is polled so that it knows the holder. Clients wait for it only in an assembly,
// and for the view that leaves one member alone.

import (
	"context"
	"fmt"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/plan"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/survey"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// witnessKeeper keeps the witness up to date.
type witnessKeeper struct {
	*state
	watch *watcher
}

// keepUpToDate returns when the witness fails, or with errOvertaken when the pool has gone on without it.
func (k *witnessKeeper) keepUpToDate(id int) error {
	to := k.Roster.Target(&k.view, id)
	epoch := k.view.ID.Epoch
	over := func() bool {
		v := &k.view
		return !k.serving || v.ID.Epoch != epoch || k.Roster.Target(v, id) != to || v.Disabled.Has(id)
	}
	defer func() {
		k.witnessUp = wire.ID{}
		k.Tasks.Broadcast()
	}()
	var stored wire.ViewID
	for to.Node != nil && !over() {
		v := k.view
		question := survey.Question{Op: wire.OpPoll, Body: &wire.Poll{Gateway: k.Gateway, Members: v.Members}}
		if stored != v.ID {
			question = survey.Question{Op: wire.OpInstall, Body: &v}
		}
		question.View = v.ID
		question.Abort = over
		if err := k.ask(id, to, question); err != nil {
			return err
		}
		stored = v.ID
		k.Tasks.WithinAbout(k.Clock.Period, func() bool { return over() || k.view.ID != stored })
	}
	return errOvertaken
}

func (k *witnessKeeper) ask(id int, to survey.Target, q survey.Question) error {
	var health wire.Health
	q.Answer = &health
	asked := k.Clock.Tick
	to.Node.Held = true
	err := k.Calls.Ask(to, q)
	if q.Abort() {
		return errOvertaken
	}
	if err != nil {
		return err
	}
	k.watch.hear(id, &health, asked)
	if k.witnessUp != to.Store {
		k.witnessUp = to.Store
		k.watch.welcome(id)
		k.Tasks.Broadcast()
	}
	return nil
}

// witnessIsOut reports whether the pool has a witness on which it cannot count.
func (s *state) witnessIsOut() bool {
	v := &s.view
	return v.Witness != 0 && (s.witnessUp != v.Members[v.Witness].Store || v.Disabled.Has(v.Witness))
}

// AddWitness makes a witness's store on a node, and adds it to the pool. For the node that is the
// witness already it returns that id.
func (m *Members) AddWitness(ctx context.Context, paths []rtrs.Addr) (id int, err error) {
	var checked wire.ViewID
	mayAdd := func(c *candidate) (err error) {
		c.witness = true
		if c.id != 0 && c.id != m.view.Witness {
			return fmt.Errorf("that node holds member %d, and a witness needs a node of its own", c.id)
		}
		if c.id != 0 {
			return nil
		}
		if err := plan.CheckNewWitness(&m.view); err != nil {
			return err
		}
		checked, err = m.checkReleases("a witness")
		return err
	}
	err = m.enlist(ctx, paths, mayAdd, func(c *candidate, v wire.View) (wire.View, error) {
		id = v.Find(c.member.Store)
		if id != 0 {
			return v, nil
		}
		if c.id != 0 || !mayGainNeed(&v, checked) {
			return v, errMembersChanged
		}
		if err := plan.CheckNewWitness(&v); err != nil {
			return v, err
		}
		id = (wire.Everyone &^ v.All()).First()
		m.vacate(id, c.node)
		return plan.WithWitness(v, id, c.member), nil
	})
	return id, err
}
