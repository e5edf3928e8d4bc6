package node

import (
	"errors"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/invariant"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// serve takes every request, on a connection's goroutine, which must not wait.
func (n *Node) serve(r *rtrs.Incoming, b *sched.Batch) {
	var h wire.Header
	if err := parse(r, &h); err != nil {
		refuse(r, err, b)
		return
	}
	if h.Op.Control() {
		n.startControl(h, r, b, n.dispatch)
		return
	}
	m := n.stores.byID(h.Store)
	if m == nil {
		refuse(r, errNoSuchStore, b)
		return
	}
	startJob(m, &h, r, b)
}

func parse(r *rtrs.Incoming, h *wire.Header) error {
	if err := h.Parse(r.Header); err != nil {
		return err
	}
	if len(r.Buffer) < wire.MaxData {
		return wire.Refuse(wire.Invalid, "the session's buffers are too small")
	}
	return nil
}

func answer(r *rtrs.Incoming, reply wire.Reply, n int, err error, b *sched.Batch) {
	// The request's header has been parsed, and reusing it spares an allocation.
	header := reply.Append(r.Header[:0], err)
	r.Reply(header, n, b)
}

func refuse(r *rtrs.Incoming, err error, b *sched.Batch) { answer(r, wire.Reply{}, 0, err, b) }

// dispatcher carries out a control request.
type dispatcher func(*wire.Header, *rtrs.Incoming) (wire.Message, error)

func (n *Node) startControl(h wire.Header, r *rtrs.Incoming, b *sched.Batch, dispatch dispatcher) {
	started := n.stores.spawn(func() {
		var body []byte
		err := n.contain(func() error {
			result, err := dispatch(&h, r)
			if err != nil {
				return err
			}
			body = wire.Encode(result)
			if len(body) > len(r.Buffer) {
				return wire.Refuse(wire.Refused, "the answer is too long")
			}
			return nil
		})
		if err != nil {
			body = []byte(err.Error()) // the header has room for only its start
		}
		answer(r, wire.Reply{}, copy(r.Buffer, body), err, nil)
	})
	if !started {
		refuse(r, errStopping, b)
	}
}

// contain turns a panic outside any running member, as while a store is opened, made
// or closed, into the error of that one operation.
func (n *Node) contain(operation func() error) (err error) {
	defer invariant.Catch(n.rt, func(failure *invariant.Failure) {
		logPanic(&n.cfg.Log, failure, "an operation on a store is given up")
		err = failure
	})
	return operation()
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

// dispatch does the control requests that are the node's, and passes on those of a member.
func (n *Node) dispatch(h *wire.Header, r *rtrs.Incoming) (wire.Message, error) {
	m := n.stores.byID(h.Store)
	switch {
	case h.Op == wire.OpProbe:
		return with(r, func(req *wire.Probe) (wire.Message, error) { return n.probe(h.Store, req, r.Peer) })
	case h.Op == wire.OpRoom:
		return with(r, n.room)
	case h.Op == wire.OpList:
		return with(r, n.list)
	case h.Op == wire.OpCollect:
		return n.collect(r.Peer), nil
	case h.Op == wire.OpCreate && m == nil && !h.Store.IsZero():
		return with(r, func(req *wire.Create) (wire.Message, error) { return nil, n.create(h.Store, req) })
	case m == nil:
		return nil, errNoSuchStore
	case h.Op == wire.OpDelete:
		return with(r, func(req *wire.Delete) (wire.Message, error) { return nil, n.delete(m, req) })
	case h.Op == wire.OpCommand:
		return with(r, func(req *wire.Command) (wire.Message, error) { return n.command(m, req) })
	case h.Op == wire.OpRelay:
		return with(r, func(req *wire.Relay) (wire.Message, error) { return m.mailbox.relay(h.View.Epoch, req, r.Peer) })
	case h.Op == wire.OpAnswer:
		return with(r, func(req *wire.Answer) (wire.Message, error) { return nil, m.mailbox.answer(req, r.Peer) })
	}
	return m.serve(func() (wire.Message, error) { return m.control.serve(h, r) })
}

// probe reports on a pool's store, which must be the one named, if one is.
func (n *Node) probe(id wire.ID, req *wire.Probe, from *rtrs.Peer) (wire.Message, error) {
	if err := wire.CheckName(req.Name); err != nil {
		return nil, err
	}
	m := n.stores.byName(req.Name)
	if m == nil && n.cfg.Storage != nil {
		if why := n.cfg.Storage.Explain(req.Name); why != nil {
			return nil, wire.Refuse(wire.NoStore, "its store is not usable: %v", why)
		}
	}
	if m == nil || !id.IsZero() && id != m.meta.id {
		return nil, wire.Refuse(wire.NoStore, wire.NoStoreOfPool)
	}
	return m.serve(func() (wire.Message, error) { return m.control.probe(req, from) })
}

func (n *Node) command(m *member, req *wire.Command) (wire.Message, error) {
	if n.cfg.OnCommand == nil {
		return nil, errors.New("this node takes no commands")
	}
	return m.serve(func() (wire.Message, error) {
		return m.control.runBlocking(func() (wire.Message, error) {
			data, err := n.cfg.OnCommand(m.meta.name, req.Data)
			return &wire.Command{Data: data}, err
		})
	})
}
