// Package plan makes a gateway's decisions: whom to trust, whether a pool may
// assemble and from which source, and which view comes next. Its functions are
// pure. It reads no clock, and knows nothing of networks or disks.
package plan

import (
	"errors"
	"fmt"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// Census sorts the stores that have answered.
type Census struct {
	// View is the newest view, with the highest marks that anyone has.
	View  wire.View
	Shape wire.Shape
	// Index says which report speaks for each member in Present.
	Index   [wire.MaxMembers + 1]int
	Reports [wire.MaxMembers + 1]*wire.Report
	Present wire.Set
	// Trusted members are present, and their data is as their maps say. They are not new, not
	// old images, and not in the middle of the join that makes up for being one, or for truncation.
	Trusted wire.Set
	// Voters would show it if they had stored a newer view: the trusted members, the new
	// ones, and those that a recovery has left out. An old image may have forgotten one.
	Voters wire.Set
	// Outdated members run a release that lacks what the view needs of them. They
	// may vote, and cannot be active.
	Outdated wire.Set
	// Promised is the highest epoch that any of them has granted.
	Promised uint64
}

// ErrNoView means that no store that has answered belongs to a finished pool.
var ErrNoView = errors.New("no member has answered")

// TakeCensus sorts reports, which may hold nils. known is the view that the
// gateway has seen before, if any; only its marks count.
func TakeCensus(reports []*wire.Report, known *wire.View) (c Census, err error) {
	for _, r := range reports {
		if r == nil || r.State.View.ID.IsZero() {
			continue
		}
		if !c.Shape.Pool.IsZero() && c.Shape.Pool != r.Shape.Pool {
			return c, fmt.Errorf("the members hold two different pools of this name, %s and %s; name the members of only one",
				c.Shape.Pool, r.Shape.Pool)
		}
		if c.View.ID.Less(r.State.View.ID) {
			c.View = r.State.View
			c.Shape = r.Shape
		}
	}
	if c.View.ID.IsZero() {
		return c, ErrNoView
	}
	c.Shape.Size = c.View.Size
	c.View.Members.Raise(&known.Members)
	for _, r := range reports {
		if r != nil {
			c.View.Members.Raise(&r.State.View.Members)
		}
	}
	c.Match(reports)
	return c, nil
}

// Match finds the members of c.View among reports. Of two copies of a store the
// one with the higher mark speaks, or else the earlier in reports.
func (c *Census) Match(reports []*wire.Report) {
	for i, r := range reports {
		if r == nil || r.Shape.Pool != c.Shape.Pool {
			continue
		}
		id := c.View.Find(r.Store)
		if id == 0 {
			continue
		}
		if c.Present.Has(id) && !c.Reports[id].Mark().Less(r.Mark()) {
			continue
		}
		c.Present |= wire.One(id)
		c.Index[id] = i
		c.Reports[id] = r
	}
	for id := range c.Present.All() {
		c.classify(id)
	}
}

func (c *Census) classify(id int) {
	r := c.Reports[id]
	c.Promised = max(c.Promised, r.State.Promised)
	if !r.Can.Has(c.View.NeededOfMembers()) {
		c.Outdated |= wire.One(id)
	}
	switch {
	case c.RolledBack(id):
		c.Voters |= wire.One(id) & LeftOut(&c.View)
	case r.State.View.ID.IsZero():
		c.Voters |= wire.One(id)
	case !r.State.Untrusted:
		c.Voters |= wire.One(id)
		c.Trusted |= wire.One(id)
	}
}

// RolledBack reports whether a present member shows less than it must: it is an
// old image, or a recovery has left it out.
func (c *Census) RolledBack(id int) bool { return c.Reports[id].Mark().Less(c.View.Members[id].Mark) }

// Without returns the census as if some members had not answered. What they have
// told of views and marks still counts.
func (c *Census) Without(ids wire.Set) *Census {
	rest := *c
	rest.Present &^= ids
	rest.Trusted &^= ids
	rest.Voters &^= ids
	return &rest
}

// Holder names a gateway other than the asker that holds one of the members.
func (c *Census) Holder() string {
	for id := range c.Present.All() {
		if holder := c.Reports[id].Holder; holder != "" {
			return holder
		}
	}
	return ""
}

func (c *Census) busy() (ids wire.Set) {
	for id := range c.Present.All() {
		if c.Reports[id].Busy {
			ids |= wire.One(id)
		}
	}
	return ids
}
