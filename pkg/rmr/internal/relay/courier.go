package relay

import (
	"fmt"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/invariant"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/link"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// courier fetches commands from one node, for all pools, and brings back the answers. It
// makes one request at a time, and so takes one permit at most. It keeps its link open
// until the last answer is out, also if the pool has been closed meanwhile.
//
// It runs as a task of the station.
type courier struct {
	station *Station
	link    *link.Link

	woken    bool // the node may have a command
	handling int
	answers  []pendingAnswer
}

// pendingAnswer is an answer, and the store whose member waits for it.
type pendingAnswer struct {
	store  wire.ID
	answer *wire.Answer
}

func (c *courier) run() {
	tasks := c.station.tasks
	for !tasks.Stopped() && !c.idle() {
		switch {
		case len(c.answers) > 0:
			c.deliver()
		case c.woken:
			c.collect()
		default:
			tasks.Until(func() bool { return tasks.Stopped() || c.woken || len(c.answers) > 0 })
		}
	}
	delete(c.station.couriers, c.link)
	tasks.Unlocked(c.link.Put)
}

func (c *courier) idle() bool { return !c.woken && c.handling == 0 }

func (c *courier) ask(h wire.Header, body, answer wire.Message) error {
	st := c.station
	return c.link.Do(&st.tasks.Monitor, &link.Call{Header: h, Body: body, Answer: answer, Timeout: st.timeout, Abort: st.tasks.Stopped})
}

func (c *courier) collect() {
	st := c.station
	c.woken = false
	command := new(wire.Collected)
	err := c.ask(wire.Header{Op: wire.OpCollect}, nil, command)
	if err != nil || command.Number == 0 {
		return // While a command waits, the node wakes the session again and again.
	}
	c.woken = c.woken || command.More
	c.handling++
	st.handling++

	to := st.receivers[command.Gateway]
	switch {
	case to == nil:
		c.queue(command, wire.Explain(wire.Declined, "its gateway is letting go of it; try again"))
	case to.handler == nil:
		c.queue(command, wire.Explain(wire.Declined, "its gateway takes no commands from other hosts"))
	case to.handling == wire.MaxRelayedToPool || st.handling > wire.MaxRelayed:
		c.queue(command, wire.Explain(wire.Declined, "its gateway is busy with too many commands; try again later"))
	default:
		to.handling++
		st.tasks.Go(func() {
			var answer *wire.Answer
			st.tasks.Unlocked(func() { answer = to.handle(command.Data) })
			to.handling--
			c.queue(command, answer)
		})
	}
}

func (c *courier) queue(command *wire.Collected, answer *wire.Answer) {
	answer.Number = command.Number
	c.answers = append(c.answers, pendingAnswer{command.Store, answer})
}

func (c *courier) deliver() {
	next := c.answers[0]
	c.answers = c.answers[1:]
	// If this fails, the member tells the sender that the outcome is unknown.
	_ = c.ask(wire.Header{Op: wire.OpAnswer, Store: next.store}, next.answer, nil)
	c.handling--
	c.station.handling--
}

// handle runs without the station's lock. A panic in the handler costs only this command.
func (r *receiver) handle(command []byte) (answer *wire.Answer) {
	tasks := r.pool.Tasks
	defer invariant.Catch(tasks.Runtime, func(f *invariant.Failure) { answer = wire.Explain(wire.Unknown, f.Error()) })
	if ended := tasks.Do(tasks.Err); ended != nil {
		return wire.Explain(wire.Declined, "the gateway that was reached no longer holds it; try again")
	}
	data, err := r.handler(command)
	switch {
	case err != nil:
		return wire.Explain(wire.Failed, err.Error())
	case len(data) > wire.MaxRelay:
		return wire.Explain(wire.Unknown, fmt.Sprintf("its answer has %d bytes, and the limit is %d", len(data), wire.MaxRelay))
	}
	return &wire.Answer{Outcome: wire.Done, Data: data}
}
