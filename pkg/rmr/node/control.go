package node

import (
	"errors"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// These bound what waits for a stuck disk or a slow command, so that it cannot
// take the permits of polls, or of other pools.
const (
	maxControls = 3
	maxCommands = 2
)

var errBusy = wire.Refuse(wire.Busy, "the store's disk has not finished earlier work")

func (n *Node) control(h wire.Header, r *rtrs.Incoming, b *sched.Batch) {
	n.mon.Lock()
	closed := n.closed
	if !closed {
		n.spawn(func() {
			result, err := n.dispatch(&h, r)
			var body []byte
			if err != nil {
				body = []byte(err.Error())
			} else if body = wire.Encode(result); len(body) > len(r.Buffer) {
				body, err = nil, wire.Refuse(wire.Refused, "the answer is too long")
			}
			answer(r, wire.Reply{}, copy(r.Buffer, body), err, nil)
		})
	}
	n.mon.Unlock()
	if closed {
		answer(r, wire.Reply{}, 0, errStopping, b)
	}
}

// with decodes a request's body for f.
func with[T any, P interface {
	*T
	wire.Message
}](r *rtrs.Incoming, f func(P) (wire.Message, error)) (wire.Message, error) {
	body := P(new(T))
	if err := wire.Decode(r.Data, body); err != nil {
		return nil, wire.Refuse(wire.Invalid, "%v", err)
	}
	return f(body)
}

func (n *Node) dispatch(h *wire.Header, r *rtrs.Incoming) (wire.Message, error) {
	m := n.byStore(h.Store)
	switch {
	case h.Op == wire.OpProbe:
		return with(r, func(req *wire.Probe) (wire.Message, error) { return n.probe(h.Store, req, r.Peer) })
	case h.Op == wire.OpRoom:
		return with(r, n.room)
	case h.Op == wire.OpCreate && m == nil && !h.Store.IsZero():
		return with(r, func(req *wire.Create) (wire.Message, error) { return nil, n.create(h.Store, req) })
	case m == nil:
		return nil, errNoSuchStore
	case h.Op == wire.OpDelete:
		return with(r, func(req *wire.Delete) (wire.Message, error) { return nil, n.delete(m, req) })
	case h.Op == wire.OpCommand:
		return with(r, func(req *wire.Command) (wire.Message, error) { return n.command(m, req) })
	}
	m.Lock()
	defer m.Unlock()
	if h.Op == wire.OpRanges {
		return with(r, func(req *wire.Ranges) (wire.Message, error) {
			return dirtyRanges(m.store, &m.state.View, req.Member), nil
		})
	}
	if m.stopping {
		return nil, errStopping
	}
	m.tasks++
	defer m.endTask()
	switch h.Op {
	case wire.OpPoll:
		return with(r, func(req *wire.Poll) (wire.Message, error) { return m.poll(h.View, req, r.Peer) })
	case wire.OpRelease:
		return with(r, func(req *wire.Grant) (wire.Message, error) { m.holder.release(req.Gateway); return nil, nil })
	case wire.OpMapGet:
		return with(r, func(req *wire.MapPage) (wire.Message, error) { return m.giveMap(h.View, req) })
	case wire.OpReach:
		return with(r, m.reach)
	}
	return m.inTurn(h, r)
}

// inTurn runs the operations that change a member's standing, one at a time.
func (m *member) inTurn(h *wire.Header, r *rtrs.Incoming) (wire.Message, error) {
	if m.controls == maxControls {
		return nil, errBusy
	}
	m.controls++
	m.Until(func() bool { return !m.inControl })
	m.inControl = true
	defer func() {
		m.controls--
		m.inControl = false
		m.Broadcast()
	}()
	switch {
	case m.stopping:
		return nil, errStopping
	case h.Op == wire.OpGrant:
		return with(r, func(req *wire.Grant) (wire.Message, error) { return m.grant(h.View.Epoch, req, r.Peer) })
	case h.Op == wire.OpReplaced:
		return with(r, func(v *wire.View) (wire.Message, error) { return nil, m.noteReplaced(v) })
	case h.View.Epoch < m.state.Promised:
		return nil, errStale
	}
	switch h.Op {
	case wire.OpConfirm:
		return with(r, func(v *wire.View) (wire.Message, error) { return nil, m.confirm(v) })
	case wire.OpLead:
		return with(r, func(req *wire.Join) (wire.Message, error) { return nil, m.lead(h.View, req) })
	case wire.OpJoinBegin:
		return with(r, func(req *wire.Join) (wire.Message, error) { return m.beginJoin(h.View.Epoch, req, r.Peer) })
	case wire.OpMapAdd:
		return with(r, func(req *wire.MapPage) (wire.Message, error) { return nil, m.takeMap(req) })
	case wire.OpJoinEnd:
		return with(r, func(req *wire.Join) (wire.Message, error) { err := m.endJoin(h.View, req); return m.pulse(), err })
	case wire.OpInstall:
		return with(r, func(v *wire.View) (wire.Message, error) { err := m.install(v); return m.pulse(), err })
	case wire.OpGrow:
		return with(r, func(req *wire.Grow) (wire.Message, error) { return nil, m.growFor(h.View, req) })
	}
	return nil, wire.Refuse(wire.Unsupported, "unknown operation %d", h.Op)
}

// probe reports on a pool's store, which must be the one named, if one is.
func (n *Node) probe(id wire.ID, req *wire.Probe, from *rtrs.Peer) (wire.Message, error) {
	if err := wire.CheckName(req.Name); err != nil {
		return nil, err
	}
	m := n.byName(req.Name)
	if m == nil && n.cfg.Storage != nil {
		if why := n.cfg.Storage.Explain(req.Name); why != nil {
			return nil, wire.Refuse(wire.NoStore, "its store is not usable: %v", why)
		}
	}
	if m == nil || !id.IsZero() && id != m.id {
		return nil, wire.Refuse(wire.NoStore, "the node has no store of this pool")
	}
	m.Lock()
	defer m.Unlock()
	if req.Gateway != 0 && req.Gateway == m.holder.gateway {
		m.holder.renew(req.Gateway, from, n.rt.Now())
	}
	return m.report(req.Gateway), nil
}

func (n *Node) command(m *member, req *wire.Command) (wire.Message, error) {
	if n.cfg.OnCommand == nil {
		return nil, errors.New("this node takes no commands")
	}
	m.Lock()
	defer m.Unlock()
	if m.commands == maxCommands {
		return nil, wire.Refuse(wire.Busy, "the node has not finished earlier commands")
	}
	m.commands++
	defer func() { m.commands-- }()
	answer := new(wire.Command)
	return answer, m.unlocked(func() (err error) {
		answer.Data, err = n.cfg.OnCommand(m.name, req.Data)
		return err
	})
}
