package node

// All of a node's members share its sessions to another node. A request holds one of a
// session's permits until the peer answers, which for a stuck disk is never. If such
// requests filled the session, no other pool could fetch from that node.
//
// So no request for data waits inside a session. It waits here, in line, until fewer than
// maxAwaited requests to that node are awaited. Those that their senders have abandoned
// do not count, and a member that awaits none need not wait: until its time-out, a request to
// a stuck disk is awaited too. It then goes out on the first session that has a permit free, and if
// abandoned requests hold the permits of all, on a further one. The peer takes no part in
// this, so it may be of any release.

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/link"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

const (
	maxAwaited = 32
	// sessionDepth leaves room for members that skip the line, which would else open a session.
	sessionDepth  = maxAwaited + 16
	sessionLinger = 10 * time.Second
)

// sessions hands out the permits for requests to other nodes. Its methods take its
// lock themselves, and never wait.
type sessions struct {
	endpoint *rtrs.Endpoint
	rt       sched.Runtime

	mu      sync.Mutex
	dialers []*link.Dialer // dialers[i] has session i to each node
	nodes   map[string]*peerNode
	closed  bool
}

// peerNode counts the requests to one address.
type peerNode struct {
	line       []*permit
	awaited    []*permit
	unanswered []int // on each session, awaited or not
}

// admits reports whether a permit may be granted now.
func (n *peerNode) admits(p *permit) bool {
	hasOne := slices.ContainsFunc(n.awaited, func(other *permit) bool { return other.owner == p.owner })
	return len(n.awaited) < maxAwaited || !hasOne
}

// permit is the right to send one request. Its owner must call stopAwaiting, and if it
// was granted also release.
type permit struct {
	addr    string
	owner   *monitor // is woken when it is granted
	granted atomic.Bool
	session int
	dialer  *link.Dialer
}

func newSessions(endpoint *rtrs.Endpoint, rt sched.Runtime) *sessions {
	ss := &sessions{endpoint: endpoint, rt: rt, nodes: map[string]*peerNode{}}
	ss.addDialer()
	return ss
}

func (ss *sessions) addDialer() {
	d := &link.Dialer{Endpoint: ss.endpoint, Runtime: ss.rt, Session: rtrs.SessionConfig{QueueDepth: sessionDepth}, Linger: sessionLinger}
	if ss.closed {
		d.Close()
	}
	ss.dialers = append(ss.dialers, d)
}

func (ss *sessions) allDialers() []*link.Dialer {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	return slices.Clone(ss.dialers)
}

// first returns the session for control requests, which have permits of their own.
func (ss *sessions) first(addr string) (*link.Link, error) { return ss.allDialers()[0].Get(addr) }

// apply returns a permit that is granted, or will be in its turn.
func (ss *sessions) apply(addr string, owner *monitor) *permit {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	node := ss.nodes[addr]
	if node == nil {
		node = new(peerNode)
		ss.nodes[addr] = node
	}
	p := &permit{addr: addr, owner: owner}
	if node.admits(p) {
		ss.grant(node, p)
	} else {
		node.line = append(node.line, p)
	}
	return p
}

func (ss *sessions) grant(node *peerNode, p *permit) {
	p.session = slices.IndexFunc(node.unanswered, func(n int) bool { return n < sessionDepth })
	if p.session < 0 {
		p.session = len(node.unanswered)
		node.unanswered = append(node.unanswered, 0)
	}
	if p.session == len(ss.dialers) {
		ss.addDialer()
	}
	p.dialer = ss.dialers[p.session]
	node.unanswered[p.session]++
	node.awaited = append(node.awaited, p)
	p.granted.Store(true)
}

// stopAwaiting takes a permit out of the line, or lets the next in line have its turn.
// Afterwards it is certain whether the permit has been granted.
func (ss *sessions) stopAwaiting(p *permit) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	node := ss.nodes[p.addr]
	if !p.granted.Load() {
		node.line = slices.DeleteFunc(node.line, func(other *permit) bool { return other == p })
		return
	}
	node.awaited = slices.DeleteFunc(node.awaited, func(other *permit) bool { return other == p })
	for {
		i := slices.IndexFunc(node.line, node.admits)
		if i < 0 {
			break
		}
		next := node.line[i]
		node.line = slices.Delete(node.line, i, i+1)
		ss.grant(node, next)
		// The caller holds its own member's lock, and must not take another's.
		ss.rt.Go(next.owner.wake)
	}
	ss.forgetIfIdle(p.addr)
}

// release follows the answer to a granted permit's request, or the choice to send none.
func (ss *sessions) release(p *permit) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	ss.nodes[p.addr].unanswered[p.session]--
	ss.forgetIfIdle(p.addr)
}

func (ss *sessions) forgetIfIdle(addr string) {
	node := ss.nodes[addr]
	if len(node.awaited) == 0 && slices.Max(node.unanswered) == 0 {
		delete(ss.nodes, addr)
	}
}

func (ss *sessions) links() (links []*link.Link) {
	for _, d := range ss.allDialers() {
		links = append(links, d.Links()...)
	}
	return links
}

func (ss *sessions) close() {
	ss.mu.Lock()
	ss.closed = true
	ss.mu.Unlock()
	for _, d := range ss.allDialers() {
		d.Close()
	}
}
