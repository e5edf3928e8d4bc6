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

// Succession returns this gateway's number, and its predecessor's. See rmr.Succession.
func (c *Controller) Succession() (gateway, predecessor uint64) {
	c.pool.Tasks.Lock()
	defer c.pool.Tasks.Unlock()
	return c.pool.Gateway, c.assembler.predecessor
}
