package node

import (
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// These bound what waits for a stuck disk or a slow command, so that it cannot
// take the permits of polls, or of other pools.
const (
	maxInLine   = 3
	maxBlocking = 2
)

var errBusy = wire.Refuse(wire.Busy, "the store's disk has not finished earlier work")

// control takes a member's control requests. Those that change its standing or its
// state record take turns, so each finds the member as the last one left it, unless
// it has failed. The others are answered at once, also while the disk is stuck.
type control struct {
	mon       *monitor
	meta      *metadata
	admission *admission
	holder    *holder
	growth    *growth
	upgrader  *upgrader
	peers     *peers
	joiner    *joiner
	views     *views
	witness   *witness
	reporter  *reporter

	inLine   int  // requests that have their turn or wait for it
	busy     bool // one has its turn
	blocking int  // requests that run without the lock
}

func (c *control) idle() bool { return c.inLine == 0 }

func (c *control) serve(h *wire.Header, r *rtrs.Incoming) (wire.Message, error) {
	if h.Op == wire.OpRanges {
		return with(r, func(req *wire.Ranges) (wire.Message, error) { return dirtyRanges(c.meta, req.Member), nil })
	}
	if c.mon.closed {
		return nil, errStopping
	}
	c.mon.beginTask()
	defer c.mon.endTask()
	switch h.Op {
	case wire.OpPoll:
		return with(r, func(req *wire.Poll) (wire.Message, error) { return c.healthAfter(c.poll(h.View, req, r.Peer)) })
	case wire.OpRelease:
		return with(r, c.release)
	case wire.OpMapGet:
		return with(r, func(req *wire.MapPage) (wire.Message, error) { return c.joiner.giveMap(h.View, req) })
	case wire.OpReach:
		return with(r, c.peers.reach)
	}
	return c.takeTurn(h, r)
}

func (c *control) takeTurn(h *wire.Header, r *rtrs.Incoming) (wire.Message, error) {
	if c.inLine == maxInLine {
		return nil, errBusy
	}
	c.inLine++
	c.mon.Until(func() bool { return !c.busy })
	c.busy = true
	defer func() {
		c.inLine--
		c.busy = false
		c.mon.Broadcast()
	}()
	if c.mon.closed {
		return nil, errStopping
	}
	if c.admission.is(halted) {
		return nil, c.admission.failure
	}
	if c.admission.missing != nil {
		return nil, c.admission.missing
	}
	return c.inTurn(h, r)
}

func (c *control) inTurn(h *wire.Header, r *rtrs.Incoming) (wire.Message, error) {
	switch h.Op {
	case wire.OpGrant:
		return with(r, func(req *wire.Grant) (wire.Message, error) { return c.grant(h.View.Epoch, req, r.Peer) })
	case wire.OpReplaced:
		return with(r, func(v *wire.View) (wire.Message, error) { return nil, c.views.noteReplaced(v) })
	}
	if c.meta.isWitnessIn(c.meta.view()) {
		return c.asWitness(h, r)
	}
	if h.View.Epoch < c.meta.state.Promised {
		return nil, errStale
	}
	switch h.Op {
	case wire.OpConfirm:
		return with(r, func(v *wire.View) (wire.Message, error) { return nil, c.views.confirm(v) })
	case wire.OpLead:
		return with(r, func(req *wire.Join) (wire.Message, error) { return nil, c.joiner.lead(h.View, req) })
	case wire.OpJoinBegin:
		return with(r, func(req *wire.Join) (wire.Message, error) {
			token, err := c.joiner.beginJoin(h.View.Epoch, req, r.Peer)
			return &wire.Join{Token: token}, err
		})
	case wire.OpMapAdd:
		return with(r, func(req *wire.MapPage) (wire.Message, error) { return nil, c.joiner.takeMap(req) })
	case wire.OpJoinEnd:
		return with(r, func(req *wire.Join) (wire.Message, error) { return c.healthAfter(c.joiner.endJoin(h.View, req)) })
	case wire.OpInstall:
		return with(r, func(v *wire.View) (wire.Message, error) { return c.healthAfter(c.install(v, r.Peer)) })
	case wire.OpGrow:
		return with(r, func(req *wire.Grow) (wire.Message, error) { return nil, c.growth.serve(h.View, req) })
	case wire.OpUpgrade:
		return with(r, func(req *wire.Upgrade) (wire.Message, error) { return nil, c.upgrader.addTable(h.View, req) })
	}
	return nil, errUnknown(h.Op)
}

func (c *control) asWitness(h *wire.Header, r *rtrs.Incoming) (wire.Message, error) {
	if h.Op != wire.OpInstall {
		return nil, wire.Refuse(wire.Invalid, "the member is a witness, and holds no data")
	}
	return with(r, func(v *wire.View) (wire.Message, error) { return c.healthAfter(c.install(v, r.Peer)) })
}

func (c *control) install(v *wire.View, from *rtrs.Peer) error {
	if c.meta.isWitnessIn(v) {
		return c.witness.install(v, from)
	}
	return c.views.install(v)
}

func (c *control) poll(view wire.ViewID, req *wire.Poll, from *rtrs.Peer) error {
	if c.meta.isWitnessIn(c.meta.view()) {
		return c.witness.poll(view, req, from)
	}
	return c.views.poll(view, req, from)
}

// healthAfter answers a request that has ended with err.
func (c *control) healthAfter(err error) (wire.Message, error) {
	if err != nil {
		return nil, err
	}
	return c.reporter.health(), nil
}

func (c *control) grant(epoch uint64, req *wire.Grant, from *rtrs.Peer) (wire.Message, error) {
	if err := c.joiner.grant(epoch, req, from); err != nil {
		return nil, err
	}
	return c.reporter.report(req.Gateway, c.busy), nil
}

func (c *control) release(req *wire.Grant) (wire.Message, error) {
	if req.Successor != 0 {
		c.holder.passOn(req.Gateway, req.Successor, c.mon.rt.Now())
		return nil, nil
	}
	c.holder.release(req.Gateway)
	return nil, nil
}

// probe keeps up the hold of a gateway that is not polling, as while it waits for other members.
func (c *control) probe(req *wire.Probe, from *rtrs.Peer) (wire.Message, error) {
	if c.admission.missing != nil {
		return nil, c.admission.missing
	}
	if req.Gateway != 0 && req.Gateway == c.holder.gateway && !req.Passive {
		c.holder.renew(req.Gateway, from, c.mon.rt.Now())
		c.holder.blocked = req.Blocked
	}
	return c.reporter.report(req.Gateway, c.busy), nil
}

// runBlocking runs, without the lock, a request that may block and that a stop need not wait for.
func (c *control) runBlocking(request func() (wire.Message, error)) (answer wire.Message, err error) {
	if c.blocking == maxBlocking {
		return nil, wire.Refuse(wire.Busy, "the node has not finished earlier commands")
	}
	c.blocking++
	defer func() { c.blocking-- }()
	err = c.mon.unlocked(func() (err error) {
		answer, err = request()
		return err
	})
	return answer, err
}
