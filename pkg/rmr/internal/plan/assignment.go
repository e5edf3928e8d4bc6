package plan

// An assignment lets an orchestrator, such as Kubernetes, say which hosts may serve a pool. It is part of
// the view, so it outlives every gateway, and a host that wakes late finds it as surely as the newest data.

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/knockout"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

var (
	// ErrNotAssigned ends the gateway of a host to which the pool is not assigned.
	ErrNotAssigned = errors.New("it is not assigned to this host")
	// ErrAssigned refuses an assignment that another stands in the way of.
	ErrAssigned = errors.New("it is assigned already")
)

// StepAssign adds a host to the assignment.
func StepAssign(v wire.View, host string, shared bool) (wire.View, error) {
	a := v.Assignment
	others := strings.Join(a.Names(), ", ")
	free := slices.Index(a.Hosts[:], "")
	switch {
	case a.Has(host) && a.Shared == shared:
		return v, nil
	case others != "" && a.Shared && !shared:
		return v, fmt.Errorf("%w, to be shared by %s; unassign it first", ErrAssigned, others)
	case others != "" && !a.Shared:
		return v, fmt.Errorf("%w, to %s alone; unassign it first", ErrAssigned, others)
	case free < 0:
		return v, fmt.Errorf("%w, to %s, and at most %d hosts share a pool", ErrAssigned, others, wire.MaxAssignees)
	}
	a.Hosts[free] = host
	a.Shared = shared
	v.SetAssignment(a)
	return v, nil
}

// StepUnassign takes a host out of the assignment.
func StepUnassign(v wire.View, host string) wire.View {
	a := v.Assignment
	if !a.Has(host) {
		return v
	}
	a.Hosts[slices.Index(a.Hosts[:], host)] = ""
	a.NoteUser(a.User)
	v.SetAssignment(a)
	return v
}

// barByAssignment judges only a view that is sure to be the newest. A stale member may show one from
// before the pool was assigned to this host.
func barByAssignment(c *Census, g *Gateway) (d Decision, barred bool) {
	seesNewest := c.Quorum(c.Present, 0) == nil || knockout.Off(knockout.AssignmentNeedsQuorum)
	if !seesNewest {
		return d, false
	}
	a := &c.View.Assignment
	if g.Assignee != "" && !a.Has(g.Assignee) && !knockout.Off(knockout.OnlyAssigneeServes) {
		return end(ErrNotAssigned, ", %s", g.Assignee), true
	}
	// The user's device may be waiting for its gateway to restart, and any other view would fence it.
	isOutsider := g.Assignee == "" && !g.served() && !g.Takeover
	if isOutsider && a.User != "" && !g.evicts(a.User) && !knockout.Off(knockout.AssigneeKeepsPool) {
		return end(ErrHeld, ", that of host %s, to which the pool is assigned; if that gateway is restarting, try again later", a.User), true
	}
	return d, false
}

func (g *Gateway) evicts(host string) bool {
	return g.Evict != "" && (host == g.Evict || knockout.Off(knockout.EvictsOnlyOne))
}

// NoteEviction lets the gateway take the members from their holder, if that is the host which it is to evict.
func (g *Gateway) NoteEviction(newest *wire.View) {
	user := newest.Assignment.User
	g.evicting = user != "" && g.evicts(user)
}

// sharesWithAssignees reports whether the gateway's client expects other hosts to change the pool.
func (g *Gateway) sharesWithAssignees(newest *wire.View) bool {
	return g.Migratable && newest.Assignment.Shared && newest.Assignment.Has(g.Assignee)
}

// ownAssignment is for the first view after an operator's takeover or recovery. Whoever had
// the pool before has lost it by that, and a survivor's assignment may be out of date.
func (g *Gateway) ownAssignment() wire.Assignment {
	return wire.Assignment{Hosts: [wire.MaxAssignees]string{g.Assignee}, Shared: g.Migratable}
}
