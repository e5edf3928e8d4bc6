package survey

import (
	"fmt"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/link"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/task"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// Caller makes control calls. Each releases the lock while it waits.
type Caller struct {
	tasks   *task.Group
	clock   *link.Clock
	pool    string
	gateway uint64
	// Blocked tells the members that this gateway waits for others of them.
	Blocked bool
}

// Target is a store, and the way to it.
type Target struct {
	Node  *Node
	Store wire.ID
}

// Question is one control call.
type Question struct {
	Op           wire.Op
	View         wire.ViewID
	Body, Answer wire.Message
	// Abort, if set, ends the wait once it is true.
	Abort func() bool
}

// Ask waits for the time-out, and beyond it while the node makes progress.
func (c *Caller) Ask(to Target, q Question) error {
	sent := c.clock.Tick
	abort := func() bool { return c.tasks.Stopped() || q.Abort != nil && q.Abort() }
	forProbe := c.clock.Timeout / 5 // asking for its progress is part of the time-out
	extensions := 0
	return to.Node.Link.Do(&c.tasks.Monitor, &link.Call{
		Header: wire.Header{Op: q.Op, Store: to.Store, View: q.View}, Body: q.Body, Answer: q.Answer,
		Timeout: c.clock.Timeout - forProbe, Abort: abort,
		Extend: func() bool {
			extensions++
			if extensions >= link.MaxExtensions {
				return false
			}
			return c.checkProgress(to.Node, sent, forProbe, abort)
		},
	})
}

// checkProgress looks for a sign that a node is slow with a call from tick sent, and not stuck.
func (c *Caller) checkProgress(n *Node, sent int64, timeout time.Duration, abort func() bool) (working bool) {
	queueMoved := n.Activity.QueueMoved(sent)
	if queueMoved > sent+1 && c.clock.Tick-queueMoved < c.clock.Patience {
		return true // it works through a backlog, and a probe would queue up too
	}
	before := n.progress
	if _, err := c.probe(n, timeout, abort); err != nil {
		return false
	}
	diskMoved := n.Activity.DiskMoved()
	return n.progress != before || diskMoved > sent && !c.clock.Overdue(sent, diskMoved)
}

// Probe asks a node about its store of the pool.
func (c *Caller) Probe(n *Node) (*wire.Report, error) {
	return c.probe(n, c.clock.Timeout, c.tasks.Stopped)
}

// Require says that a node is too old for what, unless it has a feature. It must have a store of the pool.
func (c *Caller) Require(n *Node, feature wire.Features, what string) error {
	report, err := c.Probe(n)
	if err == nil && !report.Can.Has(feature) {
		return TooOld(what)
	}
	return err
}

// TooOld is the error of a node whose release lacks what.
func TooOld(what string) error {
	return fmt.Errorf("its rmr-stord is too old for %s; upgrade that first", what)
}

func (c *Caller) probe(n *Node, timeout time.Duration, abort func() bool) (*wire.Report, error) {
	report := new(wire.Report)
	asked := c.clock.Tick
	err := n.Link.Do(&c.tasks.Monitor, &link.Call{
		Header: wire.Header{Op: wire.OpProbe}, Answer: report,
		Body:    &wire.Probe{Name: c.pool, Gateway: c.gateway, Passive: !n.Held, Blocked: c.Blocked},
		Timeout: timeout, Abort: abort,
	})
	if err != nil {
		return nil, err
	}
	if report.MinVersion > wire.NeedsVersion || report.MaxVersion < wire.Version {
		return nil, wire.Refuse(wire.Unsupported, "the member speaks protocol versions %d to %d, and this gateway %d to %d",
			report.MinVersion, report.MaxVersion, wire.Version, wire.NeedsVersion)
	}
	n.NoteProgress(report.Health.Progress, asked, c.clock.Tick)
	return report, nil
}

// Release lets other gateways have the nodes' stores at once. It works after the tasks have stopped too.
func (c *Caller) Release(nodes ...*Node) { c.ReleaseTo(0, nodes...) }

// ReleaseTo is Release, but keeps the stores for one gateway, unless that is 0.
func (c *Caller) ReleaseTo(successor uint64, nodes ...*Node) {
	left := 0
	for _, n := range nodes {
		if !n.Held {
			continue
		}
		n.Held = false
		left++
		c.tasks.Go(func() {
			defer func() { left-- }()
			// If this fails, the hold lapses by itself.
			_ = n.Link.Do(&c.tasks.Monitor, &link.Call{
				Header: wire.Header{Op: wire.OpRelease, Store: n.Store}, Body: &wire.Grant{Gateway: c.gateway, Successor: successor},
				Timeout: c.clock.Pace / 5,
			})
		})
	}
	c.tasks.Until(func() bool { return left == 0 })
}
