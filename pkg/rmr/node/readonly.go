package node

import (
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// errReadOnlyKey fits a reply's header, which is all the text that a request for data gets.
var errReadOnlyKey = wire.Refuse(wire.Refused, "the key is read-only, and this needs the full key")

// serveReadOnly takes every request of a client with a read-only key. Such a request never
// reaches serve or dispatch, so an operation that is added there is refused here.
func (n *Node) serveReadOnly(r *rtrs.Incoming, b *sched.Batch) {
	var h wire.Header
	if err := parse(r, &h); err != nil {
		refuse(r, err, b)
		return
	}
	if !h.Op.Control() {
		refuse(r, errReadOnlyKey, b)
		return
	}
	n.startControl(h, r, b, n.dispatchReadOnly)
}

// dispatchReadOnly lists all that a read-only key may do. It decodes each body only once,
// since over RDMA the client can change it at any time.
func (n *Node) dispatchReadOnly(h *wire.Header, r *rtrs.Incoming) (wire.Message, error) {
	switch h.Op {
	case wire.OpList:
		return with(r, n.list)
	case wire.OpRoom:
		return with(r, n.room)
	case wire.OpProbe:
		// Every report shows the holder's number, and a probe with that number would take over the hold.
		return with(r, func(req *wire.Probe) (wire.Message, error) {
			return n.probe(h.Store, &wire.Probe{Name: req.Name}, r.Peer)
		})
	case wire.OpReach:
		return with(r, func(req *wire.Reach) (wire.Message, error) { return n.reachRecorded(h.Store, req) })
	}
	return nil, errReadOnlyKey
}

// reachRecorded has a member try only the addresses in its own view. With a token, which
// every report shows, the request would say whom to dial.
func (n *Node) reachRecorded(store wire.ID, req *wire.Reach) (wire.Message, error) {
	if req.Token != 0 {
		return nil, errReadOnlyKey
	}
	m := n.stores.byID(store)
	if m == nil {
		return nil, errNoSuchStore
	}
	return m.serve(func() (wire.Message, error) {
		if m.mon.closed {
			return nil, errStopping
		}
		m.mon.beginTask()
		defer m.mon.endTask()
		return m.control.peers.reach(&wire.Reach{Peers: req.Peers})
	})
}
