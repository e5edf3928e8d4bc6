package node

import (
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/link"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// sessions are a node's sessions to other nodes, which all its members share.
type sessions struct{ dialer link.Dialer }

func newSessions(endpoint *rtrs.Endpoint, rt sched.Runtime) *sessions {
	return &sessions{link.Dialer{Endpoint: endpoint, Runtime: rt, Linger: 10 * time.Second}}
}

func (ss *sessions) first(addr string) (*link.Link, error) { return ss.dialer.Get(addr) }

func (ss *sessions) links() []*link.Link { return ss.dialer.Links() }

func (ss *sessions) close() { ss.dialer.Close() }

func (p *peers) exchange(addr string, call *link.Call) (peerAnswer, error) {
	l, err := p.sessions.first(addr)
	if err != nil {
		return peerAnswer{}, err
	}
	defer l.Put()
	buffer := link.NewBuffer()
	call.Into = buffer[:]
	if err := l.Do(&p.mon.Monitor, call); err != nil {
		buffer.Free()
		return peerAnswer{}, err
	}
	return peerAnswer{Reply: call.Reply, body: buffer[:call.N], buffer: buffer}, nil
}
