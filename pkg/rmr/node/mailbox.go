package node

// A member relays commands to the gateway that holds it. The sender's request waits in
// the mailbox, and the member wakes the holder's session. The holder collects the command,
// and later brings the answer, which ends the sender's request. Neither of the holder's
// two requests waits for anything, so they keep no permit from polls or from other pools.
//
// A command is handed out once, and only to the gateway that held the member both when it
// came and when it is collected. Until then, the member can refuse it and be sure that it
// has had no effect. Afterwards only the holder can tell.

import (
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// wakeEvery is how often a waiting command wakes the holder again, and looks whether
// both ends are still there.
const wakeEvery = 50 * time.Millisecond

// mailbox keeps a member's relayed commands. It never touches the disk, nor reads a
// command. relay, collect and answer take the lock themselves.
type mailbox struct {
	mon    *monitor
	meta   *metadata
	holder *holder
	onNode *atomic.Int64 // counts the commands in all of the node's mailboxes

	commands []*relayed // oldest first
}

// relayed is a command whose sender waits.
type relayed struct {
	wire.Collected
	epoch     uint64
	collector *rtrs.Peer // nil until it is collected
	answer    *wire.Answer
}

// relay returns the holder's answer, or an error if no gateway has got the command.
func (mb *mailbox) relay(epoch uint64, req *wire.Relay, sender *rtrs.Peer) (wire.Message, error) {
	onNode := mb.onNode.Add(1)
	defer mb.onNode.Add(-1)
	mb.mon.Lock()
	defer mb.mon.Unlock()
	if onNode > wire.MaxRelayed || len(mb.commands) == wire.MaxRelayedToPool {
		return nil, wire.Refuse(wire.Busy, "the node is relaying too many commands; try again later")
	}

	// The number is random, so that a late answer fits no command after a restart.
	c := &relayed{epoch: epoch}
	c.Collected = wire.Collected{Number: mb.mon.rt.Uint64() | 1, Store: mb.meta.id, Gateway: mb.holder.gateway, Data: req.Data}
	mb.commands = append(mb.commands, c)
	defer mb.remove(c)
	if err := mb.awaitCollection(c, sender); err != nil {
		return nil, err
	}
	return mb.awaitAnswer(c, sender), nil
}

func (mb *mailbox) remove(c *relayed) {
	mb.commands = slices.DeleteFunc(mb.commands, func(other *relayed) bool { return other == c })
}

func (mb *mailbox) holderName() string { return mb.holder.name(mb.mon.rt.Now()) }

// checkHolder says why the member's present holder must not get a command.
func (mb *mailbox) checkHolder(c *relayed) error {
	switch {
	case mb.mon.closed:
		return errStopping
	case mb.holderName() == "":
		return wire.Refuse(wire.Unjoined, "no gateway holds the member")
	case c.epoch != mb.meta.state.Promised || c.Gateway != mb.holder.gateway:
		return wire.Refuse(wire.Stale, "the pool is changing hands; try again")
	case !mb.holder.can.Has(wire.Relays) && !mb.meta.isWitnessIn(mb.meta.view()): // whoever knows of witnesses relays
		return wire.Refuse(wire.Unsupported, "its gateway, %s, is too old for commands from other hosts; upgrade that rmr-nbd", mb.holderName())
	}
	return nil
}

func (mb *mailbox) awaitCollection(c *relayed, sender *rtrs.Peer) error {
	collected := func() bool { return c.collector != nil }
	for waited := time.Duration(0); !collected(); waited += wakeEvery {
		if err := mb.checkHolder(c); err != nil {
			return err
		}
		if waited >= wire.CollectWithin || !sender.Alive() {
			return wire.Refuse(wire.Busy, "its gateway, %s, does not answer", mb.holderName())
		}
		mb.mon.runUnlocked(mb.holder.peer.Wake)
		mb.mon.Within(wakeEvery, collected)
	}
	return nil
}

// awaitAnswer outlasts the hold, since letting go of the pool may be what the command asks for.
func (mb *mailbox) awaitAnswer(c *relayed, sender *rtrs.Peer) *wire.Answer {
	answered := func() bool { return c.answer != nil }
	for waited := time.Duration(0); !answered(); waited += wakeEvery {
		switch {
		case mb.mon.closed:
			return wire.Explain(wire.Unknown, errStopping.Error())
		case !c.collector.Alive():
			return wire.Explain(wire.Unknown, fmt.Sprintf("its gateway, %s, went away before it answered", c.collector.Name()))
		case waited >= wire.AnswerWithin || !sender.Alive():
			return wire.Explain(wire.Unknown, fmt.Sprintf("its gateway, %s, has not answered in time", c.collector.Name()))
		}
		mb.mon.Within(wakeEvery, answered)
	}
	return c.answer
}

// collect hands out the oldest command that waits for a session, or returns nil.
func (mb *mailbox) collect(session *rtrs.Peer) *wire.Collected {
	mb.mon.Lock()
	defer mb.mon.Unlock()
	for _, c := range mb.commands {
		if c.collector == nil && mb.holder.peer == session && mb.checkHolder(c) == nil {
			c.collector = session
			c.More = mb.onNode.Load() > 1
			mb.mon.Broadcast()
			return &c.Collected
		}
	}
	return nil
}

func (mb *mailbox) answer(answer *wire.Answer, session *rtrs.Peer) error {
	mb.mon.Lock()
	defer mb.mon.Unlock()
	for _, c := range mb.commands {
		if c.Number == answer.Number && c.collector == session && c.answer == nil {
			c.answer = answer
			mb.mon.Broadcast()
			return nil
		}
	}
	return wire.Refuse(wire.Invalid, "nobody waits for this answer")
}

// collect looks into every mailbox. It starts anywhere, so that no pool's commands always come last.
func (n *Node) collect(session *rtrs.Peer) *wire.Collected {
	members := n.stores.all()
	if len(members) == 0 || n.relayed.Load() == 0 {
		return new(wire.Collected)
	}
	first := int(n.rt.Uint64() % uint64(len(members)))
	for i := range members {
		m := members[(first+i)%len(members)]
		if c := m.mailbox.collect(session); c != nil {
			return c
		}
	}
	return new(wire.Collected)
}
