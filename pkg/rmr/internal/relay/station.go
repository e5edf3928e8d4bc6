// Package relay carries a command from any client, through a member, to the client that
// holds a pool, and the answer back. It knows nothing of what a command means. The
// member's part is node/mailbox.go.
//
//	Sender    finds the holder, and a member through which to reach it
//	Station   is what a client's pools and senders share, and bounds their permits
//	courier   fetches the commands from one node, and brings the answers
package relay

import (
	"context"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/link"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/survey"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/task"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// closePatience is how long Close waits for the answers that are still owed.
const closePatience = time.Second

// Handler answers a command on the holder.
type Handler func(command []byte) (answer []byte, err error)

// Station sends and receives the relayed commands of one client. At rest it has no
// goroutine and no request. Its methods take its lock themselves.
type Station struct {
	tasks   *task.Group
	timeout time.Duration

	receivers map[uint64]*receiver // by the number with which the members know each open pool
	couriers  map[*link.Link]*courier
	handling  int // commands that have been collected, and whose answers are not delivered yet

	// A command that is sent holds a control permit until the holder answers.
	sending, maxSending int
}

// receiver is an open pool.
type receiver struct {
	pool     *survey.Survey
	handler  Handler // nil if it takes no commands
	handling int
}

// NewStation has the dialers, which must not have been used yet, tell it of commands. Senders use the first.
func NewStation(dialers []*link.Dialer, timeout time.Duration) *Station {
	first := dialers[0]
	st := &Station{
		tasks: task.NewGroup(first.Runtime), timeout: timeout,
		receivers: map[uint64]*receiver{}, couriers: map[*link.Link]*courier{},
		maxSending: max(3, first.Session.ControlDepth/8),
	}
	for _, d := range dialers {
		d.OnWake = st.wake
	}
	return st
}

// Receive gives handler the commands for a pool, until stop is called or the pool ends.
// stop does not wait for the commands under way.
func (st *Station) Receive(pool *survey.Survey, handler Handler) (stop func()) {
	st.tasks.Lock()
	defer st.tasks.Unlock()
	st.receivers[pool.Gateway] = &receiver{pool: pool, handler: handler}
	return func() {
		st.tasks.Lock()
		defer st.tasks.Unlock()
		delete(st.receivers, pool.Gateway)
	}
}

// Close gives the answers that are owed a moment to get out. A handler that is stuck is left behind.
func (st *Station) Close() {
	st.tasks.Lock()
	defer st.tasks.Unlock()
	st.tasks.Within(closePatience, func() bool { return len(st.couriers) == 0 })
	st.tasks.Stop(rtrs.ErrClosed)
}

// wake runs on a connection's goroutine, when its node has a command.
func (st *Station) wake(l *link.Link) {
	st.tasks.Lock()
	defer st.tasks.Unlock()
	if c := st.couriers[l]; c != nil {
		c.woken = true
		st.tasks.Broadcast()
		return
	}
	if st.tasks.Stopped() {
		return
	}
	if open := l.Keep(); !open {
		return
	}
	c := &courier{station: st, link: l, woken: true}
	st.couriers[l] = c
	st.tasks.Go(c.run)
}

// send passes a command to one member. An error means that no gateway has got it.
//
// If ctx ends first, the request goes on in the background, since its permit stays
// taken until the member answers, and must be counted for that long.
func (st *Station) send(ctx context.Context, via route, command []byte) (*wire.Answer, error) {
	st.tasks.Lock()
	defer st.tasks.Unlock()
	if err := st.tasks.Wait(ctx, func() bool { return st.sending < st.maxSending }); err != nil {
		return nil, err
	}
	if err := via.link.Err(); err != nil {
		return nil, err
	}
	if open := via.link.Keep(); !open {
		return nil, rtrs.ErrClosed
	}

	var answer wire.Answer
	call := &link.Call{
		Header: wire.Header{Op: wire.OpRelay, Store: via.store, View: wire.ViewID{Epoch: via.epoch}},
		Body:   &wire.Relay{Data: append([]byte(nil), command...)}, Answer: &answer,
		Timeout: wire.CollectWithin + wire.AnswerWithin + st.timeout, Abort: st.tasks.Stopped,
	}
	var ended bool
	var failure error
	st.sending++
	st.tasks.Go(func() {
		failure = via.link.Do(&st.tasks.Monitor, call)
		st.tasks.Unlocked(via.link.Put)
		st.sending--
		ended = true
	})
	err := st.tasks.Wait(ctx, func() bool { return ended })
	switch {
	case !ended:
		return wire.Explain(wire.Unknown, err.Error()), nil
	case wire.IsRefusal(failure):
		return nil, failure
	case failure != nil:
		return wire.Explain(wire.Unknown, via.name+": "+failure.Error()), nil
	}
	return &answer, nil
}
