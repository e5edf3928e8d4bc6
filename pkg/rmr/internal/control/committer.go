package control

// A view is committed once all its active members have stored it, and the witness if it must. Only one is installed
// at a time: whoever wants to change the view takes the turn, derives the next view from
// the committed one, commits it, and ends the turn.

import (
	"cmp"
	"context"
	"fmt"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/datapath"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/invariant"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/plan"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/survey"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// committer changes the view.
type committer struct {
	*state
	watch *watcher
	news  *announcer

	last  wire.ViewID // the last number given to a view
	taken bool        // the turn
}

// inTurn runs f once the pool serves, nobody else is changing its view, and no change is due.
func (c *committer) inTurn(ctx context.Context, f func() error) error {
	if err := c.await(ctx, func() bool { return !c.taken && c.steady() }); err != nil {
		return err
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	c.taken = true
	defer c.endTurn()
	return f()
}

func (c *committer) endTurn() {
	c.taken = false
	c.news.announce()
	c.Tasks.Broadcast()
}

// change commits the views that step returns, until it returns the one that it was
// given. After a failure it goes on from whichever view holds then.
func (c *committer) change(ctx context.Context, step func(wire.View) (wire.View, error)) error {
	done := false
	for !done {
		err := c.inTurn(ctx, func() error {
			next, err := step(c.view)
			if err != nil {
				return c.Errorf("%w", err)
			}
			if err := next.CheckRoom(); err != nil {
				return c.Errorf("%w", err)
			}
			done = next == c.view
			if !done {
				c.commit(next)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// number gives a view its place in the order.
func (c *committer) number(v *wire.View) {
	invariant.Check(c.taken, "views are made in turn")
	c.last.Seq++
	v.ID = c.last
	v.Gateway = c.Gateway
	v.Host = c.cfg.Host
	v.Attachment = cmp.Or(c.cfg.Attachment, c.Gateway)
	v.Assignment.NoteUser(c.cfg.Assignee)
}

// commit numbers and installs a view, and reports whether that very view was committed.
// If not, the pool has fallen back on a smaller one, or must assemble.
func (c *committer) commit(next wire.View) bool {
	c.number(&next)
	return c.commitNumbered(next)
}

func (c *committer) commitNumbered(next wire.View) bool {
	wanted := next.ID
	for {
		failed, _ := c.install(&next, plan.Storers(&c.view, &next), c.noteFailure)
		if !c.serving {
			return false
		}
		if failed == 0 {
			c.adopt(&next)
			return next.ID == wanted
		}
		// After a failed change of the members or of W, nobody knows which quorum holds.
		if c.watch.rival || plan.Reconfigures(&c.view, &next) {
			c.stopServing(c.whyOut(failed.First()))
			return false
		}
		smaller, tooSmall := plan.Retreat(&c.view, &next, failed|c.suspects)
		if tooSmall != nil {
			c.stopServing(fmt.Sprintf("%s; without it %v", c.whyOut(failed.First()), tooSmall))
			return false
		}
		next = smaller
		c.number(&next)
	}
}

func (c *committer) noteFailure(id int, cause error) {
	if id == c.view.Witness {
		c.watch.blame(id, cause)
		return
	}
	c.watch.suspect(id, cause)
}

// install has some members store a view. It tells onFailure of each that fails, at once.
func (c *committer) install(v *wire.View, on wire.Set, onFailure func(id int, cause error)) (failed wire.Set, err error) {
	invariant.Check(plan.Viable(v) == nil && v.Complete&^v.Active == 0, "a view has W active members, and a complete one among them")
	v.Members.Raise(&c.view.Members)
	asked := c.Clock.Tick
	return c.Each(&c.view, on, func(id int) error {
		var health wire.Health
		err := c.Calls.Ask(c.Roster.Target(v, id), survey.Question{
			Op: wire.OpInstall, View: v.ID, Body: v, Answer: &health, Abort: func() bool { return c.suspects.Has(id) },
		})
		if err != nil {
			onFailure(id, err)
			return err
		}
		c.watch.hear(id, &health, asked)
		return nil
	})
}

// adopt makes a committed view the pool's, and gives it to the data path.
func (c *committer) adopt(v *wire.View) {
	// News of a member's last activation must not be taken for news of its next.
	c.watch.takeNews()
	if c.Tasks.Stopped() {
		return
	}
	var before wire.Set
	if c.serving {
		before = c.view.Active
	}
	v.Members.Raise(&c.view.Members)
	c.view = *v
	c.served = true
	c.serving = true
	c.suspects &= v.Active
	for id := range (before &^ v.Active).All() {
		c.watch.deactivate(id)
	}
	for id := range (v.Active &^ before).All() {
		c.watch.activate(id)
	}
	c.watch.tellZeroing()

	route := datapath.Route{View: *v}
	for id := range v.Active.All() {
		node := c.Roster.Members[id].Node
		route.Links[id] = node.Link
		route.Activity[id] = &node.Activity
	}
	c.cfg.OnLimits(v.Limits)
	c.data.SetRoute(&route)
}

// stopServing holds all requests until the pool has assembled again.
func (c *committer) stopServing(why string) {
	stillStalled := c.data.Suspend()
	c.watch.takeNews()
	o := &c.outage
	// To the client, an assembly after which nothing has finished is part of one wait.
	if !stillStalled {
		o.since = c.now()
	}
	o.reason = why
	o.cursor = c.Nodes.Now()
	o.census = &plan.Census{Trusted: c.view.Active &^ c.suspects}
	o.failed = 0
	for id := range c.suspects.All() {
		if c.Roster.Members[id].Faulty {
			o.failed |= wire.One(id)
		}
	}
	c.deactivateAll()
}

func (c *committer) deactivateAll() {
	c.serving = false
	c.suspects = 0
	c.watch.rival = false
	for id := range wire.Everyone.All() {
		c.watch.deactivate(id)
	}
	c.Tasks.Broadcast()
}

// end stops the pool for good.
func (c *committer) end(why error) {
	if c.Tasks.Stopped() {
		return
	}
	c.Tasks.Stop(why)
	c.deactivateAll()
	c.data.End(why)
	c.cfg.OnLimits(wire.Limits{}) // so that the requests which wait fail at once
	c.news.announce()
}
