package control

import (
	"context"
	"errors"
	"slices"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/plan"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/survey"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// recruiter looks for the members that are out while the pool serves, and has them join.
type recruiter struct {
	*state
	watch   *watcher
	views   *committer
	witness *witnessKeeper

	joining  wire.Set // or, for the witness, being kept up to date
	attempts uint64   // numbers the joins, so that a member can refuse a late beginning
}

// wanted returns the members that should join, and are not joining yet.
func (r *recruiter) wanted() wire.Set {
	if !r.serving || r.closing {
		return 0
	}
	v := &r.view
	return v.All() &^ v.Active &^ v.Disabled &^ r.aside &^ r.joining
}

func (r *recruiter) run() {
	var cursor survey.Cursor
	for !r.Tasks.Stopped() {
		if r.wanted() == 0 {
			r.Tasks.Until(func() bool { return r.Tasks.Stopped() || r.wanted() != 0 })
			cursor = r.Nodes.Now()
			continue
		}
		r.search(&cursor)
		r.views.news.announce()
		r.Tasks.Sleep(r.Clock.Period / 5)
	}
}

// search probes the nodes that are not in use, and starts the joins that are due.
func (r *recruiter) search(cursor *survey.Cursor) {
	nodes := slices.DeleteFunc(slices.Clone(r.Nodes.All()), r.inUse)
	reports := r.Nodes.Canvass(nodes, cursor, r.Clock.Period)
	c := plan.Census{View: r.view, Shape: r.shape}
	c.Match(reports)
	r.Roster.Identify(&c, nodes, r.wanted())
	for id := range (r.wanted() & c.Present &^ c.Outdated).All() {
		if c.Reports[id].Busy || r.now().Before(r.watch.members[id].backoff.retryAt) {
			continue
		}
		r.start(id)
	}
}

func (r *recruiter) start(id int) {
	r.joining |= wire.One(id)
	r.Tasks.Go(func() { r.rejoin(id) })
}

// keepWitness follows an assembly. A witness that has stored its view is up, and needs no search.
func (r *recruiter) keepWitness() {
	id := r.view.Witness
	if r.wanted().Has(id) && !r.view.WitnessOut {
		r.witnessUp = r.view.Members[id].Store
		r.watch.welcome(id)
		r.start(id)
	}
}

func (r *recruiter) inUse(n *survey.Node) bool {
	id := r.view.Find(n.Store)
	return r.Roster.Members[id].Node == n && (r.view.Active | r.joining).Has(id)
}

func (r *recruiter) rejoin(id int) {
	defer r.views.news.announce()
	epoch := r.views.last.Epoch
	sameEpoch := func() bool { return r.views.last.Epoch == epoch }
	err := r.join(id)
	r.joining &^= wire.One(id)
	if err == nil || errors.Is(err, errOvertaken) {
		return
	}
	if !r.serving || !sameEpoch() || r.Roster.Members[id].Node == nil {
		return // the failure says nothing of the member as it is now
	}
	r.log.Debug().Int("member", id).Err(err).Msg("join failed")
	r.watch.blame(id, err)
	if wire.CodeOf(err) != wire.Stale {
		return
	}
	// Only an assembly can tell whether another gateway has taken over.
	_ = r.views.inTurn(context.Background(), func() error {
		if sameEpoch() {
			r.views.stopServing("another gateway is trying to take over " + r.name(id))
		}
		return nil
	})
}

// join brings a member into the serving pool, from one of the complete members.
func (r *recruiter) join(id int) error {
	if id == r.view.Witness {
		return r.witness.keepUpToDate(id)
	}
	start := r.view
	from := (start.Complete &^ r.suspects).First()
	if from == 0 || !r.serving || r.Roster.Members[id].Node == nil {
		return errOvertaken
	}
	j := r.newJoin(&start, id, donor{Target: r.Roster.Target(&start, from), view: start.ID})
	// The donor's maps are right only while it stays active.
	donorLeft := r.watch.whenDeactivated(from)
	overtaken := func() bool {
		replaced := r.Roster.Target(&r.view, id) != j.to
		return donorLeft() || replaced || r.view.Disabled.Has(id) || r.view.Size != start.Size
	}
	j.abort = overtaken
	err := j.joinServing(&start)
	if err != nil && j.abort() && !r.view.Active.Has(id) {
		return errOvertaken
	}
	return err
}

func (r *recruiter) newJoin(v *wire.View, id int, from donor) *memberJoin {
	r.attempts++
	return &memberJoin{
		state: r.state, views: r.views, id: id, to: r.Roster.Target(v, id), from: from,
		epoch: wire.ViewID{Epoch: v.ID.Epoch}, attempt: r.attempts,
	}
}
