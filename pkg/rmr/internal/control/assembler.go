package control

// An assembly starts a new epoch. It has four stages, and if any fails the next attempt
// starts from the top, with a higher epoch:
//
//  1. Probe all nodes, and let plan.Choose say whether to go on, and with whom.
//  2. Have those members grant the epoch, after which they refuse every older gateway.
//  3. Let plan.Assemble pick a source from their answers, and join the others from it.
//  4. Install the first view, on the source last.

import (
	"errors"
	"slices"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/plan"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/survey"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// assembler makes the first view of an epoch. It runs in the committer's turn.
type assembler struct {
	*state
	watch   *watcher
	views   *committer
	joins   *recruiter
	standby *standbyTimer

	holders       [wire.MaxMembers + 1]heartbeat
	tried         time.Time // when an epoch was last asked for
	quickAttempts int       // in a row
	recoveries    recoveries
	building      bool // an attempt has gone beyond its probes

	predecessor uint64 // the last other gateway that may have served
	timeline    uint64 // that the clients know, until the pool has served
}

// recoveries is what the assembler knows of recoveries.
type recoveries struct {
	from    int // the member from which callers want one, or 0
	callers int
	// begun is the source of one whose view some member may have stored, or 0.
	begun int
	// done counts those that were completed, and last is the source of the last.
	done, last int
	assemblies int // of any kind
}

// heartbeat follows another gateway's hold on a member. One that has just died looks
// like a live one, and its last messages may still arrive.
type heartbeat struct {
	beats   uint64
	changes int
}

func (h *heartbeat) note(beats uint64) {
	if h.beats != beats {
		h.beats = beats
		h.changes++
	}
}

func (h *heartbeat) alive() bool { return h.changes > 4 }

// try makes one attempt, and records why the pool still waits if it fails.
func (a *assembler) try() {
	a.pace()
	if a.Tasks.Stopped() {
		return
	}
	err := a.attempt()
	if err == nil || a.Tasks.Stopped() {
		return
	}
	o := &a.outage
	o.attempts++
	o.reason = err.Error()
	a.Calls.Blocked = o.blocked
	o.needed = 0
	o.standingBy = errors.Is(err, plan.ErrStandingBy)
	if o.standingBy && !a.claim.made {
		o.since = a.now() // no request is waiting
	}
	if o.standingBy && a.cfg.Migratable {
		a.Nodes.Require(a.shape.Pool) // it has clients from now on
	}
	if short, ok := errors.AsType[*plan.Shortfall](err); ok {
		o.reason = short.Naming(a.name)
		o.needed = short.Needed
	}
	a.views.news.announce()
	a.Tasks.Broadcast()
	if o.blocked {
		a.awaitNextAttempt()
	} else if g := a.knowledge(); g.StandsBy() {
		a.standby.giveWay()
	}
}

func (a *assembler) awaitNextAttempt() {
	before := a.claim
	pause := a.Clock.Period * 2 / 5
	if a.now().Before(before.soonUntil) {
		pause = a.Clock.Period / 100
	}
	a.Tasks.Within(pause, func() bool { return a.Tasks.Stopped() || a.claim != before })
}

// pace keeps a member that fails each time it is used from making the pool spin.
func (a *assembler) pace() {
	pace := a.Clock.Pace
	if a.now().Sub(a.tried) > pace/2 {
		a.quickAttempts = 0
		return
	}
	if !a.outage.blocked {
		a.Tasks.Sleep(min(pace/500<<min(a.quickAttempts, 8), pace/5))
	}
}

func (a *assembler) attempt() error {
	probed, nodes, err := a.probe()
	if err != nil {
		a.outage.blocked = true
		return err
	}
	choice := plan.Choose(probed, a.knowledge())
	a.outage.blocked = choice.Why != nil
	if choice.Why != nil {
		return a.holdOff(choice)
	}

	a.Calls.Blocked = false
	a.building = true
	defer func() { a.building = false }()
	granted, refusal, err := a.askForEpoch(probed, nodes, choice)
	if err != nil {
		return err
	}
	a.watch.takeNews() // a late answer may tell of a lost cache
	a.watch.noteReportedLosses(granted)
	g := a.knowledge()
	g.RecoverFrom = 0
	if choice.Outcome == plan.Recover {
		g.RecoverFrom = choice.Source // only this attempt's epoch is high enough for it
	}
	d := plan.Assemble(granted, g)
	if d.Outcome == plan.Wait && refusal != nil {
		return refusal
	}
	if d.Why != nil {
		return a.holdOff(d)
	}
	// A witness that is there, and was not needed, gets the view in the background.
	unasked := probed.Present &^ choice.Asked &^ d.View.Disabled &^ g.Failed
	if unasked.Has(d.View.Witness) {
		d.View.WitnessOut = false
	}
	return a.build(granted, d)
}

// tick keeps up the hold on the members that an attempt has left waiting for a slow one. A standby would take them for abandoned.
func (a *assembler) tick() {
	if !a.building {
		return
	}
	held := slices.DeleteFunc(slices.Clone(a.Nodes.All()), func(n *survey.Node) bool { return !n.Held })
	a.Nodes.StartProbes(held)
}

// holdOff follows a decision not to go on.
func (a *assembler) holdOff(d plan.Decision) error {
	if d.Outcome == plan.End {
		a.views.end(a.Errorf("%w", d.Why))
	}
	return d.Why
}

// probe takes a census, and learns from it what it can.
func (a *assembler) probe() (*plan.Census, []*survey.Node, error) {
	c, nodes, err := a.Roster.Census(&a.view, &a.outage.cursor, a.Clock.Pace/5)
	if err != nil {
		a.outage.census = nil
		a.outage.failed = 0
		if all := a.view.All(); all != 0 && errors.Is(err, plan.ErrNoView) {
			err = &plan.Shortfall{Needed: all, Count: a.view.W, Why: "no member has answered"}
		}
		return nil, nil, err
	}
	a.outage.census = &c
	a.outage.failed &= c.Present // one that has been away gets a fresh chance
	if !a.served {
		a.view = c.View
		a.shape = c.Shape
		a.Nodes.Saw(c.Shape.Pool)
	}
	g := a.knowledge()
	a.timeline = g.TimelineAfter(&c.View)
	if g.StandsBy() {
		a.standby.note(&c, g)
	}
	for id := range c.Present.All() {
		if r := c.Reports[id]; r.Holder == "" || g.MayTake(r) {
			a.holders[id] = heartbeat{}
		} else {
			a.holders[id].note(r.Beats)
		}
	}
	return &c, nodes, nil
}

// knowledge gathers what plan needs beside the reports.
func (a *assembler) knowledge() plan.Gateway {
	g := plan.Gateway{
		ID: a.Gateway, Host: a.cfg.Host, Can: wire.GatewayFeatures.With(a.cfg.CanAlso),
		Resumed: a.cfg.Resumed, Unflushed: a.data.State().Unflushed, Takeover: a.cfg.Takeover, Attachment: a.cfg.Attachment,
		LostCache: a.watch.lostCache, Failed: a.outage.failed, Enabled: a.edits.enable,
		RecoverFrom: a.recoveries.from, Recovering: a.recoveries.begun,
		Assignee: a.cfg.Assignee, Evict: a.cfg.Evict, Migratable: a.cfg.Migratable,
		HasClients: a.cfg.HasClients != nil && a.cfg.HasClients(), Timeline: a.timeline,
	}
	g.NoteEviction(&a.view)
	a.standby.inform(&g)
	if a.served {
		g.Committed = a.view
	}
	for id := range wire.Everyone.All() {
		if a.holders[id].alive() {
			g.HolderAlive |= wire.One(id)
		}
	}
	return g
}

// askForEpoch returns a census of the members that have granted a new epoch, and the
// refusal of the first that has not.
func (a *assembler) askForEpoch(probed *plan.Census, nodes []*survey.Node, choice plan.Decision) (granted *plan.Census, refusal, err error) {
	a.tried = a.now()
	a.quickAttempts++
	epoch := max(probed.Promised, probed.View.ID.Epoch, a.views.last.Epoch) + 1
	if choice.Outcome == plan.Recover {
		epoch = plan.RecoveryEpoch(epoch, a.now().Unix())
	}
	a.views.last = wire.ViewID{Epoch: epoch}

	g := a.knowledge()
	grants := make([]*wire.Report, len(nodes))
	refusal = a.onEach(choice.Asked, func(id int) error {
		to := a.Roster.Target(&probed.View, id)
		to.Node.Held = true
		report := new(wire.Report)
		err := a.Calls.Ask(to, survey.Question{
			Op: wire.OpGrant, View: a.views.last, Body: g.GrantFor(probed.Reports[id]), Answer: report,
		})
		if err == nil {
			grants[probed.Index[id]] = report
		}
		return err
	})
	c, err := plan.TakeCensus(grants, &probed.View)
	if err != nil && refusal != nil {
		return nil, nil, refusal
	}
	if err != nil {
		return nil, nil, err
	}
	a.Roster.Identify(&c, nodes, c.Present)
	return &c, refusal, nil
}

// onEach runs one step of the attempt on some members, and blames those that fail it.
func (a *assembler) onEach(ids wire.Set, step func(id int) error) error {
	failed, err := a.Each(&a.view, ids, func(id int) error {
		err := step(id)
		if err != nil {
			a.blame(id, err)
		}
		return err
	})
	a.outage.failed = failed
	return err
}

func (a *assembler) blame(id int, cause error) {
	if !a.Tasks.Stopped() {
		a.watch.blame(id, cause)
	}
}

// build joins the members that have granted the epoch, and commits the first view.
func (a *assembler) build(c *plan.Census, d plan.Decision) error {
	a.notePredecessor(c, d)
	v := &d.View
	a.views.number(v)
	forced := d.Outcome == plan.Recover
	if forced {
		plan.ShutOut(v)
		plan.DoubtSnapshots(v, c, d.Source)
	}
	if d.Loss != nil {
		plan.MarkLoss(v)
	}
	source := donor{Target: a.Roster.Target(v, d.Source), token: c.Reports[d.Source].Token, view: v.ID}
	rest := v.Active &^ wire.One(d.Source)

	err := a.onEach(wire.One(d.Source), func(id int) error {
		lead := wire.Join{Token: source.token, Size: v.Size, Untrusted: !c.Trusted.Has(id)}
		return a.Calls.Ask(source.Target, survey.Question{Op: wire.OpLead, View: v.ID, Body: &lead})
	})
	if err != nil {
		return err
	}
	err = a.onEach(rest, func(id int) error { return a.joins.newJoin(v, id, source).joinFirst(v, forced) })
	if err != nil {
		return err
	}
	if forced {
		a.recoveries.begun = d.Source
	}
	// The source comes last. It is the view's only complete member, so whoever later
	// finds the view on it may take the view for committed.
	for _, on := range [...]wire.Set{d.FirstStorers() &^ wire.One(d.Source), wire.One(d.Source)} {
		a.outage.failed, err = a.views.install(v, on, a.blame)
		if err != nil {
			return err
		}
	}
	a.finish(c, d)
	return nil
}

func (a *assembler) finish(c *plan.Census, d plan.Decision) {
	a.recoveries.from = 0
	a.recoveries.begun = 0
	a.recoveries.assemblies++
	if d.Recovers {
		a.recoveries.done++
		a.recoveries.last = d.Source
	}
	if d.Loss != nil {
		a.views.end(a.Errorf("%w", d.Loss))
		return
	}
	a.shape = c.Shape
	a.Nodes.Require(c.Shape.Pool)
	a.outage.needed = 0
	a.outage.standingBy = false
	a.views.adopt(&d.View)
	a.joins.keepWitness()
	a.log.Info().Stringer("view", d.View.ID).Int("source", d.Source).Stringer("active", d.View.Active).Msg("assembled")
}
