package rmr

import (
	"errors"
	"fmt"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/plan"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// assembly is what lasts from one attempt to the next.
type assembly struct {
	due     bool   // a member has promised a higher epoch
	reason  string // why the pool waits
	needed  wire.Set
	present wire.Set
	trusted wire.Set
	blocked bool // it waits for members, not merely for the next attempt
	// since is when I/O stopped. An assembly after which nothing finished does not count.
	since   time.Time
	stuck   bool
	expired error // the wait has been too long

	heard   uint64   // the serial number of the last survey
	shun    wire.Set // failed in the last attempt
	holders [wire.MaxMembers + 1]heartbeat
	tried   time.Time // when an epoch was last asked for
	hurried int       // attempts in quick succession

	recoverFrom int
	recovered   bool
}

// heartbeat follows another gateway's hold on a member. One that has just died
// looks like a live one, and its last messages may still arrive.
type heartbeat struct {
	beats   uint64
	changes int
}

func (h *heartbeat) alive(beats uint64) bool {
	if h.beats != beats {
		h.beats, h.changes = beats, h.changes+1
	}
	return h.changes > 4
}

func (p *Pool) assembleOrWait() {
	a := &p.assembly
	p.expire()
	// A member that fails each time it is used must not make the pool spin.
	if p.rt.Now().Sub(a.tried) > p.pace/2 {
		a.hurried = 0
	} else if !a.blocked && !p.sleep(min(p.pace/500<<min(a.hurried, 8), p.pace/5)) {
		return
	}
	err := p.assemble()
	if err == nil || p.err != nil {
		return
	}
	if errors.Is(err, ErrHeld) || errors.Is(err, ErrFenced) || errors.Is(err, ErrDataLost) {
		p.end(p.errorf("%w", err))
		return
	}
	a.reason, a.needed = err.Error(), 0
	if short, ok := errors.AsType[*plan.Shortfall](err); ok {
		a.needed = short.Needed
		for id := range short.Needed.All() {
			a.reason += fmt.Sprintf("; %s: %s", p.nameOf(id), p.whyOut(id))
		}
	}
	if p.announce(); a.blocked {
		p.mon.Broadcast()
		p.sleep(p.clock.period * 2 / 5)
	}
}

// assemble makes one attempt. It asks for an epoch only when a survey shows that
// this would succeed, so that it disturbs no gateway that is serving.
func (p *Pool) assemble() error {
	a := &p.assembly
	seen, contacts, err := p.census(&a.heard, p.pace/5)
	a.present, a.trusted = seen.Present, seen.Trusted
	var here wire.Set
	if err == nil {
		here, err = p.choose(&seen)
	}
	if a.blocked = err != nil; a.blocked {
		return err
	}
	a.tried, a.hurried = p.rt.Now(), a.hurried+1
	from := a.recoverFrom
	p.next = wire.ViewID{Epoch: max(seen.Promised, seen.View.ID.Epoch, p.next.Epoch) + 1}
	if from != 0 {
		p.next.Epoch = plan.NextEra(p.next.Epoch, p.rt.Now().Unix())
	}

	grants := make([]*wire.Report, len(contacts))
	var refusal error
	a.shun, refusal = p.each(here, func(id int) error {
		to, report := p.target(&seen.View, id), new(wire.Report)
		to.held = true
		err := p.ask(to, wire.OpGrant, p.next, &wire.Grant{Gateway: p.gateway, Takeover: p.mayTake(seen.Reports[id])}, report, nil)
		if err == nil {
			grants[seen.Index[id]] = report
		}
		return p.noting(id, err)
	})
	granted, err := plan.TakeCensus(grants, &seen.View)
	if err == nil {
		p.identify(&granted, contacts, granted.Present)
		err = p.mayServe(&granted, granted.Present, from)
	}
	switch {
	case err == nil:
		return p.build(&granted, from)
	case refusal != nil && !errors.Is(err, ErrFenced):
		return refusal
	}
	return err
}

// noting records a member's failure in an assembly or a join.
func (p *Pool) noting(id int, err error) error {
	if err != nil && p.err == nil {
		p.blame(id, err)
		p.noteLoss(id, err)
	}
	return err
}

// choose returns the members to ask for an epoch.
func (p *Pool) choose(seen *plan.Census) (wire.Set, error) {
	a := &p.assembly
	if !p.served {
		p.view = seen.View
		p.shape.ChunkSize, p.shape.BlockSize, p.news.pool = seen.Shape.ChunkSize, seen.Shape.BlockSize, seen.Shape.Pool
	}
	here, resting := seen.Present, p.resting(&seen.View)
	if err := p.checkFence(&seen.View); err != nil {
		return 0, err
	}
	var busy wire.Set
	var held error
	for id := range seen.Present.All() {
		r := seen.Reports[id]
		if r.Busy {
			busy |= wire.One(id)
		}
		if r.Holder == "" || p.mayTake(r) {
			a.holders[id] = heartbeat{}
			continue
		}
		// With a client attached, giving up would fail its disk; only a fence does that.
		if a.holders[id].alive(r.Beats) && !p.served && !p.cfg.Resumed {
			return 0, fmt.Errorf("%w, %s; stop it, or fence it by taking over", ErrHeld, r.Holder)
		}
		held = fmt.Errorf("waiting to see whether gateway %s, which holds member %d, is still alive", r.Holder, id)
	}
	if held != nil {
		return 0, held
	}
	for _, skip := range [...]wire.Set{a.shun | busy | resting, a.shun | resting, a.shun, resting} {
		_, lostCache := seen.Source(here&^skip, p.lost, 0)
		if skip&here != 0 && p.mayServe(seen, here&^skip, a.recoverFrom) == nil && (!lostCache || !p.io.unflushed()) {
			return here &^ skip, nil
		}
	}
	return here, p.mayServe(seen, here, a.recoverFrom)
}

// resting returns the members that are in maintenance.
func (p *Pool) resting(v *wire.View) wire.Set { return v.Disabled &^ p.edits.enable }

// mayTake reports whether a member is to be taken from its holder: because the
// user says so, or because this gateway has already superseded that one.
func (p *Pool) mayTake(r *wire.Report) bool {
	if p.served {
		return r.State.Promised <= p.view.ID.Epoch
	}
	return p.cfg.Takeover
}

func (p *Pool) checkFence(newest *wire.View) error {
	switch {
	case newest.Gateway == p.gateway || newest.Gateway == 0:
	case p.served && p.view.ID.Less(newest.ID):
		return fmt.Errorf("%w: a gateway on %s has taken over", ErrFenced, newest.Host)
	case !p.served && p.cfg.Resumed && newest.Host != p.client.cfg.Name:
		return fmt.Errorf("%w: a gateway on %s has served the pool since the client here attached; detach it, and attach it afresh",
			ErrFenced, newest.Host)
	}
	return nil
}

// mayServe says why the members in here cannot assemble, or be recovered from one.
func (p *Pool) mayServe(c *plan.Census, here wire.Set, recoverFrom int) error {
	if err := p.checkFence(&c.View); err != nil {
		return err
	}
	if recoverFrom != 0 {
		if !(here &^ p.resting(&c.View)).Has(recoverFrom) || c.Reports[recoverFrom].State.View.ID.IsZero() {
			return fmt.Errorf("waiting for member %d, to recover from it", recoverFrom)
		}
		return nil
	}
	if short := c.Quorum(here, p.resting(&c.View)); short != nil {
		return short
	}
	if p.served && c.View.ID.Less(p.view.ID) {
		return fmt.Errorf("waiting for %s: the members that are here have older data", p.view.Complete)
	}
	return nil
}

// build joins the members that have granted the epoch, and installs the first view.
func (p *Pool) build(c *plan.Census, recoverFrom int) (err error) {
	a, here := &p.assembly, c.Present&^p.resting(&c.View)
	source, lostCache := c.Source(here, p.lost, a.shun)
	v := c.First(here, source)
	if recoverFrom != 0 {
		source, lostCache = recoverFrom, c.Reports[recoverFrom].LostCache || p.lost.Has(recoverFrom)
		v = c.Recovered(here, source, wire.ViewID{Epoch: p.next.Epoch, Seq: 1})
	}
	var loss error
	switch {
	case lostCache && p.io.unflushed():
		loss = fmt.Errorf("%w: %s has lost its cache, and no other complete member is here that has kept it; "+
			"detach the disk, serve it afresh and check its file system", ErrDataLost, p.nameOf(source))
	case recoverFrom == 0:
	case p.served && !(p.view.Complete & c.Trusted).Has(source), !p.served && p.cfg.Resumed:
		loss = fmt.Errorf("%w: the pool was recovered from member %d under an attached client; "+
			"detach the disk, serve it afresh and check its file system", ErrDataLost, source)
	}
	if loss != nil && recoverFrom == 0 {
		return loss
	}
	p.number(&v)

	donor, rest := donor{p.target(&v, source), c.Reports[source].Token, v.ID}, here&^wire.One(source)
	steps := [...]func() (wire.Set, error){
		func() (wire.Set, error) {
			return p.each(wire.One(source), func(id int) error {
				lead := wire.Join{Token: donor.token, Size: v.Size, Untrusted: !c.Trusted.Has(id)}
				return p.noting(id, p.ask(donor.target, wire.OpLead, v.ID, &lead, nil, nil))
			})
		},
		func() (wire.Set, error) {
			return p.each(rest, func(id int) error { return p.noting(id, p.joinFirst(&v, id, donor, recoverFrom != 0)) })
		},
		func() (wire.Set, error) { return p.install(&v, rest) },
		func() (wire.Set, error) { return p.install(&v, wire.One(source)) },
	}
	for _, step := range steps {
		if a.shun, err = step(); err != nil || p.err != nil {
			return err
		}
	}
	a.recovered, a.recoverFrom = recoverFrom != 0, 0
	if loss != nil {
		return loss
	}

	p.shape, p.served, p.assembled = c.Shape, true, true
	p.io.flushed = p.io.acked // the source has flushed, and the rest will copy it
	a.expired, a.needed, a.stuck = nil, 0, a.stuck && len(p.io.busy) > 0
	p.view.Active = 0
	p.adopt(&v)
	p.log.Info().Stringer("view", v.ID).Int("source", source).Stringer("active", v.Active).Msg("assembled")
	return nil
}
