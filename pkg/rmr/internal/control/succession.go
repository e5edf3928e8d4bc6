package control

import "github.com/rmr-nbd/rmr/pkg/rmr/internal/plan"

// notePredecessor is called before a first view is installed on any member. c holds the
// members that have granted the epoch, so it has the view of whoever has served last. If the
// newest view is this gateway's own, an earlier attempt has noted who came before that.
func (a *assembler) notePredecessor(c *plan.Census, d plan.Decision) {
	switch {
	case d.Outcome == plan.Recover || d.Recovers:
		a.predecessor = 0
	case c.View.Gateway != a.Gateway:
		a.predecessor = c.View.Gateway
	}
}

// Succession is described by rmr.Succession.
type Succession struct{ Gateway, Predecessor, Timeline uint64 }

// Succession also works after the pool has ended.
func (c *Controller) Succession() Succession {
	c.pool.Tasks.Lock()
	defer c.pool.Tasks.Unlock()
	s := Succession{Gateway: c.pool.Gateway, Predecessor: c.assembler.predecessor, Timeline: c.assembler.timeline}
	if c.pool.served {
		s.Timeline = plan.TimelineOf(&c.pool.view)
	}
	return s
}
