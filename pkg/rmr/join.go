package rmr

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/plan"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// donor is the complete member whose maps a join copies.
type donor struct {
	target
	token uint64      // of its grant, if it is the source of an assembly
	view  wire.ViewID // it refuses if it has joined again since
}

// joiner takes one member through the steps of a join.
type joiner struct {
	*Pool
	id     int
	to     target
	from   donor
	epoch  wire.ViewID
	token  uint64
	stamps [wire.MaxMembers + 1]uint64 // how far each of the donor's maps has been copied
	abort  func() bool
}

var errOvertaken = errors.New("the pool changed during the join")

// recruit looks for the members that are out, and has them join.
func (p *Pool) recruit() {
	wanted := func() (ids wire.Set) {
		for id := range (p.view.All() &^ p.view.Active &^ p.view.Disabled).All() {
			if p.assembled && !p.legs[id].joining && !p.closing {
				ids |= wire.One(id)
			}
		}
		return ids
	}
	var heard uint64
	for p.err == nil {
		if wanted() == 0 {
			p.mon.Until(func() bool { return p.err != nil || wanted() != 0 })
			heard = p.serial
			continue
		}
		contacts := slices.DeleteFunc(slices.Clone(p.contacts), func(c *contact) bool {
			id := p.view.Find(c.store)
			return p.legs[id].contact == c && (p.view.Active.Has(id) || p.legs[id].joining)
		})
		reports := p.survey(contacts, &heard, p.clock.period)
		c := plan.Census{View: p.view, Shape: p.shape}
		c.Match(reports)
		p.identify(&c, contacts, wanted())
		for id := range (wanted() & c.Present).All() {
			if l := &p.legs[id]; !c.Reports[id].Busy && !p.rt.Now().Before(l.retryAt) {
				l.joining = true
				p.spawn(func() { p.rejoin(id) })
			}
		}
		p.announce()
		p.sleep(p.clock.period / 5)
	}
}

func (p *Pool) rejoin(id int) {
	epoch := p.next.Epoch
	err := p.join(id)
	p.legs[id].joining = false
	if err != nil && !errors.Is(err, errOvertaken) && p.assembled && p.next.Epoch == epoch && p.legs[id].contact != nil {
		p.log.Debug().Int("member", id).Err(err).Msg("join failed")
		if _ = p.noting(id, err); wire.CodeOf(err) == wire.Stale {
			// Only an assembly can tell whether another gateway has taken over.
			if p.takeTurn(context.Background()) == nil {
				if p.next.Epoch == epoch {
					p.unassemble("another gateway has asked for " + p.nameOf(id))
				}
				p.endTurn()
			}
		}
	}
	p.announce()
}

// join brings a member into a serving pool. All that takes time is done before
// writes are paused.
func (p *Pool) join(id int) error {
	start, source := p.view, (p.view.Complete &^ p.suspects).First()
	if source == 0 || !p.assembled || p.legs[id].contact == nil {
		return errOvertaken
	}
	tenure := p.legs[source].tenure
	j := joiner{Pool: p, id: id, to: p.target(&start, id), from: donor{target: p.target(&start, source), view: start.ID}}
	j.abort = func() bool {
		return p.legs[source].tenure != tenure || p.target(&p.view, id) != j.to || p.view.Disabled.Has(id) || p.view.Size != start.Size
	}
	err := j.begin(&start, false)
	if err == nil {
		err = j.copyMaps(start.All()&^start.Active, true)
	}
	if err == nil {
		err = j.checkPeers(&start)
	}
	if err == nil {
		err = p.takeTurn(context.Background())
	}
	if err == nil {
		err = j.enter()
		p.endTurn()
	}
	if err != nil && j.abort() && !p.view.Active.Has(id) {
		return errOvertaken
	}
	return err
}

// enter is the part of a join for which writes are paused. Reads and flushes need
// not be: all that they touch is in the maps that the member takes.
func (j *joiner) enter() error {
	j.paused = true
	defer func() {
		j.paused = false
		j.advanceAll()
	}()
	overtaken := j.abort
	j.abort = func() bool { return j.troubled() || overtaken() }
	if j.mon.Until(func() bool { return j.io.writers == 0 || j.abort() }); j.abort() {
		return errOvertaken
	}
	next := j.view
	next.Active |= wire.One(j.id)
	j.number(&next)
	if err := j.copyMaps(j.view.All()&^j.view.Active, false); err != nil {
		return err
	}
	if err := j.end(&next); err != nil {
		return err
	}
	if !j.commitNumbered(next) {
		return errors.New("the view with it could not be installed")
	}
	return nil
}

// joinFirst has a member join from the source of an assembly.
func (p *Pool) joinFirst(v *wire.View, id int, from donor, untrusted bool) error {
	j := joiner{Pool: p, id: id, to: p.target(v, id), from: from}
	if err := j.begin(v, untrusted); err != nil {
		return err
	}
	if err := j.copyMaps(v.All()&^v.Active|wire.One(id), false); err != nil {
		return err
	}
	return j.end(v)
}

func (j *joiner) begin(v *wire.View, untrusted bool) error {
	j.serial++
	j.to.held, j.epoch = true, wire.ViewID{Epoch: v.ID.Epoch}
	var answer wire.Join
	err := j.ask(j.to, wire.OpJoinBegin, j.epoch, &wire.Join{
		Gateway: j.gateway, Token: j.serial, Size: v.Size, Untrusted: untrusted, Least: v.Members[j.id].Mark,
	}, &answer, j.abort)
	j.token = answer.Token
	return err
}

// copyMaps passes on what is new in the donor's maps for some members. The maps
// for active members are left out: the view would have them forgotten.
func (j *joiner) copyMaps(ids wire.Set, commit bool) error {
	for id := range ids.All() {
		since := j.stamps[id]
		for from := int64(0); ; {
			var page wire.MapPage
			want := wire.MapPage{Token: j.from.token, Member: id, From: from, Stamp: since}
			if err := j.ask(j.from.target, wire.OpMapGet, j.from.view, &want, &page, j.abort); err != nil {
				// The code of this error would be taken for the joining member's.
				return errors.New("cannot get the maps from its peer: " + err.Error())
			}
			if from == 0 {
				j.stamps[id] = page.Stamp
			}
			if page.Token, page.Member, page.Commit = j.token, id, commit && page.From == 0; id == j.id {
				page.Member = 0
			}
			if len(page.Bits) > 0 || page.Commit {
				if err := j.ask(j.to, wire.OpMapAdd, j.epoch, &page, nil, j.abort); err != nil {
					return err
				}
			}
			if page.From <= from {
				break
			}
			from = page.From
		}
	}
	return nil
}

// checkPeers keeps a member out that could not fetch, since writes would wait for it.
func (j *joiner) checkPeers(v *wire.View) error {
	var answer wire.Reach
	trial := wire.Reach{Peers: v.Complete, Any: true, Token: j.token, Members: v.Members}
	if err := j.ask(j.to, wire.OpReach, j.epoch, &trial, &answer, j.abort); err != nil || !answer.Dirty || answer.Peers != 0 {
		return err
	}
	peer := v.Complete.First()
	return fmt.Errorf("it cannot reach a peer to resync from: member %d (%s): %s; let the nodes reach each other at these addresses",
		peer, v.Members[peer].Addr, answer.Problems[peer])
}

func (j *joiner) end(v *wire.View) error {
	var pulse wire.Pulse
	asked := j.clock.tick
	err := j.ask(j.to, wire.OpJoinEnd, v.ID, &wire.Join{Token: j.token, Size: v.Size}, &pulse, j.abort)
	if err == nil {
		j.hear(j.id, &pulse, asked) // its mark goes into the view
	}
	return err
}
