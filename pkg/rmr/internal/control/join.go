package control

// A member that joins must learn every chunk in which it may differ from the pool. It
// knows its own doubt, and a complete member, the donor, has a map of what it has
// missed. It also takes the donor's maps for the others that are out, since it may
// later be their donor. The steps are:
//
//  1. begin: the member finishes old work, flushes, and adds its doubt to its own map.
//  2. copyMaps: the gateway passes the donor's maps on, page by page.
//  3. end: the member makes its maps durable, and awaits the view that has it active.

import (
	"context"
	"errors"
	"fmt"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/knockout"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/survey"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

var errOvertaken = errors.New("the pool changed during the join")

// donor is the complete member whose maps a join copies: in an assembly, the source.
type donor struct {
	survey.Target
	token uint64      // of its grant, if it is the source of an assembly
	view  wire.ViewID // it refuses if it has joined again since
}

// memberJoin takes one member through the steps of one join. The member's side is in node/join.go.
type memberJoin struct {
	*state
	views *committer

	id      int
	to      survey.Target
	from    donor
	epoch   wire.ViewID
	attempt uint64
	abort   func() bool // may be nil

	token  uint64                      // the member's answer to begin, which later steps repeat
	stamps [wire.MaxMembers + 1]uint64 // how far each of the donor's maps has been copied
}

// joinFirst has the member join from the source of an assembly, whose first view is v.
// No write is in flight.
func (j *memberJoin) joinFirst(v *wire.View, untrusted bool) error {
	if err := j.begin(v, untrusted); err != nil {
		return err
	}
	if err := j.copyMaps(v.Data()&^v.Active|wire.One(j.id), false); err != nil {
		return err
	}
	return j.end(v)
}

// joinServing has the member join a pool that serves. All that takes time is done
// before writes are paused.
func (j *memberJoin) joinServing(v *wire.View) error {
	if err := j.begin(v, false); err != nil {
		return err
	}
	if err := j.copyMaps(v.Data()&^v.Active, true); err != nil {
		return err
	}
	if err := j.checkPeers(v); err != nil {
		return err
	}
	return j.views.inTurn(context.Background(), j.enter)
}

// enter copies what the maps have gained meanwhile, and commits the view. Writes are
// paused for that: one sent after the last page and before the view would reach neither
// the member nor its map. Reads and flushes go on, since they add nothing to a map.
func (j *memberJoin) enter() error {
	j.data.Pause()
	defer j.data.Resume()
	overtaken := j.abort
	j.abort = func() bool { return j.troubled() || overtaken() } // clients are waiting for the turn
	j.Tasks.Until(func() bool { return !j.data.State().Writing || j.abort() })
	if j.abort() {
		return errOvertaken
	}
	next := j.view
	next.Active |= wire.One(j.id)
	j.views.number(&next)
	if err := j.copyMaps(j.view.Data()&^j.view.Active, false); err != nil {
		return err
	}
	if err := j.end(&next); err != nil {
		return err
	}
	committed := j.views.commitNumbered(next)
	if !committed {
		return errors.New("the members could not record that it has joined")
	}
	return nil
}

func (j *memberJoin) ask(op wire.Op, view wire.ViewID, body, answer wire.Message) error {
	return j.Calls.Ask(j.to, survey.Question{Op: op, View: view, Body: body, Answer: answer, Abort: j.abort})
}

func (j *memberJoin) begin(v *wire.View, untrusted bool) error {
	j.to.Node.Held = true
	request := wire.Join{Gateway: j.Gateway, Token: j.attempt, Size: v.Size, Untrusted: untrusted, Least: v.Members[j.id].Mark, Can: wire.GatewayFeatures}
	var answer wire.Join
	err := j.ask(wire.OpJoinBegin, j.epoch, &request, &answer)
	j.token = answer.Token
	return err
}

// copyMaps passes on what is new in the donor's maps for some members. With commit the
// member makes each durable, so that little is left to write at the end.
func (j *memberJoin) copyMaps(ids wire.Set, commit bool) error {
	if knockout.Off(knockout.JoinCopiesAllMaps) {
		ids &= wire.One(j.id)
	}
	for id := range ids.All() {
		if err := j.copyMap(id, commit); err != nil {
			return err
		}
	}
	return nil
}

func (j *memberJoin) copyMap(id int, commit bool) error {
	since := j.stamps[id]
	for from := int64(0); ; {
		page, err := j.getPage(id, from, since)
		if err != nil {
			return err
		}
		// The first page's stamp is from before all that this pass may miss.
		if from == 0 {
			j.stamps[id] = page.Stamp
		}
		if err := j.addPage(id, page, commit && page.From == 0); err != nil {
			return err
		}
		if page.From <= from {
			return nil
		}
		from = page.From
	}
}

func (j *memberJoin) getPage(id int, from int64, since uint64) (*wire.MapPage, error) {
	page := new(wire.MapPage)
	err := j.Calls.Ask(j.from.Target, survey.Question{
		Op: wire.OpMapGet, View: j.from.view, Body: &wire.MapPage{Token: j.from.token, Member: id, From: from, Stamp: since},
		Answer: page, Abort: j.abort,
	})
	if err != nil {
		// Not wrapped, or the donor's failure would be taken for the joining member's.
		return nil, fmt.Errorf("cannot learn from its peer at %s what it has missed: %s", j.from.Node.Link.Addr(), err.Error())
	}
	return page, nil
}

func (j *memberJoin) addPage(id int, page *wire.MapPage, commit bool) error {
	if len(page.Bits) == 0 && !commit {
		return nil
	}
	page.Token = j.token
	page.Commit = commit
	page.Member = id
	if id == j.id {
		page.Member = 0 // the donor's map for it goes into its own
	}
	return j.ask(wire.OpMapAdd, j.epoch, page, nil)
}

// checkPeers keeps a member out that could not fetch, since writes would wait for it.
func (j *memberJoin) checkPeers(v *wire.View) error {
	var answer wire.Reach
	trial := wire.Reach{Peers: v.Complete, Any: true, Token: j.token, Members: v.Members}
	if err := j.ask(wire.OpReach, j.epoch, &trial, &answer); err != nil {
		return err
	}
	if !answer.Dirty || answer.Peers != 0 {
		return nil
	}
	peer := v.Complete.First()
	return fmt.Errorf("it cannot reach a peer to resync from: member %d (%s): %s; let the nodes reach each other at these addresses",
		peer, v.Members[peer].Addr, answer.Problems[peer])
}

func (j *memberJoin) end(v *wire.View) error {
	var health wire.Health
	asked := j.Clock.Tick
	if err := j.ask(wire.OpJoinEnd, v.ID, &wire.Join{Token: j.token, Size: v.Size}, &health); err != nil {
		return err
	}
	j.views.watch.hear(j.id, &health, asked) // its mark goes into the view
	return nil
}
