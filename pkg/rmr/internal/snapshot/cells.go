package snapshot

import (
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/invariant"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/snapindex"
)

// cells hands out the free cells, lowest first where they fit, so that a thin store stays compact.
type cells struct {
	free snapindex.RunSet
	// untrimmed holds the free cells that may still take space on the members' disks.
	untrimmed snapindex.RunSet
	// floor is the lowest that may be used or trimmed. A growth raises it before the pool takes the place.
	floor int64
}

// take returns from 1 to n cells. The caller has made sure that the budget has them.
func (c *cells) take(n int64) run {
	r := c.free.First(c.floor)
	invariant.Check(r.Len() > 0, "there are free cells for all of the budget")
	// Deletions leave small gaps, and each would cost a durable write of its own.
	if last := c.free.Last(c.floor); r.Len() < n && last.Len() >= n {
		r = last
	}
	r.To = min(r.To, r.From+n)
	c.free.Remove(r)
	c.untrimmed.Remove(r)
	return r
}

// release takes back cells to which no record that may be durable refers.
func (c *cells) release(r run) {
	c.free.Add(r)
	c.untrimmed.Add(r)
}

// nextToTrim returns an empty run if there is nothing to trim.
func (c *cells) nextToTrim() run {
	r := c.untrimmed.First(c.floor)
	c.untrimmed.Remove(r)
	return r
}
