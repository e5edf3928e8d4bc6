package plan

import "github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"

// HeldByNewest returns the members that the gateway with the highest epoch holds.
//
// A member that was out of reach during a takeover still has the fenced gateway as its
// holder. Its promise is below the epoch of the newest view, and so it is left out, also
// when the newer gateway has gone.
func (c *Census) HeldByNewest() (held wire.Set) {
	newest := c.View.ID.Epoch
	for id := range c.Present.All() {
		report := c.Reports[id]
		promised := report.State.Promised
		switch {
		case report.Holder == "" || promised < newest:
		case promised > newest:
			newest = promised
			held = wire.One(id)
		default:
			held |= wire.One(id)
		}
	}
	return held
}
