package node

// A request to a peer that is not answered in time is abandoned, not cancelled. A
// cancelled one would keep its permit too, and nobody would hear when that comes back.
// A member sends nothing more to a store that owes it a few answers, so what waits
// for a stuck disk is bounded, here and on the peer.

import (
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/link"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// maxAbandoned is more than one, so that one slow sector does not hold up the rest.
const maxAbandoned = 2

// peerStore is a store at an address. If it is moved, it owes nothing at the new one.
type peerStore struct {
	addr  string
	store wire.ID
}

// peerAnswer is what a peer has sent for a request for data.
type peerAnswer struct {
	wire.Reply
	body   []byte // lies in buffer
	buffer *link.Buffer
}

func (a peerAnswer) free() { a.buffer.Free() }

// exchange is one request for data, and its answer. It uses the call's header, data,
// time-out and Abort.
type exchange struct {
	peers    *peers
	to       peerStore
	call     *link.Call
	deadline time.Time

	permit *permit
	link   *link.Link // once it is sent

	answer    peerAnswer
	err       error
	answered  bool
	abandoned bool
}

func (p *peers) exchange(addr string, call *link.Call) (peerAnswer, error) {
	x := &exchange{peers: p, to: peerStore{addr, call.Store}, call: call, deadline: p.mon.rt.Now().Add(call.Timeout)}
	if err := x.await(x.storeAnswers); err != nil {
		return peerAnswer{}, err
	}
	x.permit = p.sessions.apply(addr, p.mon)
	defer x.end()
	if err := x.await(x.permit.granted.Load); err != nil {
		return peerAnswer{}, err
	}
	if !x.storeAnswers() {
		return peerAnswer{}, link.ErrTimeout // others were abandoned while this one stood in line
	}
	if err := x.send(); err != nil {
		return peerAnswer{}, err
	}
	if err := x.await(func() bool { return x.answered }); err != nil {
		return peerAnswer{}, err
	}
	return x.answer, x.err
}

func (x *exchange) storeAnswers() bool { return x.peers.abandoned[x.to] < maxAbandoned }

func (x *exchange) await(ready func() bool) error {
	mon := x.peers.mon
	mon.Within(x.deadline.Sub(mon.rt.Now()), func() bool { return ready() || x.call.Abort() })
	switch {
	case ready():
		return nil
	case x.call.Abort():
		return link.ErrAborted
	}
	return link.ErrTimeout
}

func (x *exchange) send() error {
	mon := x.peers.mon
	l, err := x.permit.dialer.Get(x.to.addr)
	if err != nil {
		return err
	}
	start := mon.rt.Now()
	if err := l.Connect(&mon.Monitor, x.call.Timeout, x.call.Abort); err != nil {
		l.Put()
		return err
	}
	x.deadline = x.deadline.Add(mon.rt.Now().Sub(start)) // connecting has a time-out of its own
	x.link = l
	x.answer.buffer = link.NewBuffer()
	var header [wire.HeaderLen]byte
	x.call.Put(&header)
	l.Submit(&rtrs.Request{Header: header[:], Data: x.call.Data, Into: x.answer.buffer[:], Done: x.receive}, nil)
	return nil
}

// receive is called without the lock, when the peer answers or the session ends.
func (x *exchange) receive(header []byte, n int, err error, _ *sched.Batch) {
	p := x.peers
	p.sessions.release(x.permit)
	x.link.Put()
	p.mon.Lock()
	defer p.mon.Unlock()
	if err == nil {
		x.answer.Reply, err = wire.ParseReply(header)
		x.answer.body = x.answer.buffer[:n]
	}
	x.err = err
	x.answered = true
	if err != nil || x.abandoned {
		x.answer.free()
		x.answer = peerAnswer{}
	}
	if x.abandoned {
		p.abandoned[x.to]--
	}
	if p.abandoned[x.to] == 0 {
		delete(p.abandoned, x.to)
	}
	p.mon.Broadcast()
}

// end gives back what the exchange holds, but for what a request that is still out needs.
func (x *exchange) end() {
	p := x.peers
	p.sessions.stopAwaiting(x.permit)
	sent := x.link != nil
	switch {
	case sent && !x.answered:
		x.abandoned = true
		p.abandoned[x.to]++
	case !sent && x.permit.granted.Load():
		p.sessions.release(x.permit)
	}
}
