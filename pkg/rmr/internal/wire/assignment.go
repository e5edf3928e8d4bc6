package wire

import (
	"fmt"
	"slices"
)

// KeepsAssignment is a gateway that heeds a view's Assignment.
const KeepsAssignment Features = "assignment"

// Limits on an assignment.
const (
	MaxAssignees = 4
	maxAssignee  = 253 // as long as a name in the DNS
)

// Assignment says which hosts may serve a pool. The zero value has none.
type Assignment struct {
	// Hosts has "" in the places that are free.
	Hosts [MaxAssignees]string
	// Shared says that the hosts hand the pool over among themselves. Otherwise there is only one.
	Shared bool
	// User is the one among Hosts whose gateway has made the view, or "".
	User string
}

// CheckAssignee says why a pool cannot be assigned to a host of this name.
func CheckAssignee(host string) error {
	if host == "" || len(host) > maxAssignee || Printable(host) != host {
		return fmt.Errorf("host name %.80q: use 1 to %d bytes of printable text", host, maxAssignee)
	}
	return nil
}

// Has reports whether the pool is assigned to a host.
func (a *Assignment) Has(host string) bool { return host != "" && slices.Contains(a.Hosts[:], host) }

// Names returns the hosts, or nil.
func (a *Assignment) Names() (names []string) {
	for _, host := range a.Hosts {
		if host != "" {
			names = append(names, host)
		}
	}
	return names
}

// NoteUser records whose gateway makes a view. One that is not assigned is nobody's.
func (a *Assignment) NoteUser(host string) {
	a.User = ""
	if a.Has(host) {
		a.User = host
	}
}

// SetAssignment also keeps away every gateway that would not heed it.
func (v *View) SetAssignment(a Assignment) {
	if len(a.Names()) == 0 {
		a = Assignment{}
	}
	v.Assignment = a
	v.needGateway(KeepsAssignment, a != Assignment{})
}

// code gives the user by its place in Hosts, from 1.
func (a *Assignment) code(c *codec) {
	user := 0
	for i := range a.Hosts {
		c.text(&a.Hosts[i], maxAssignee)
		if a.User != "" && a.User == a.Hosts[i] {
			user = i + 1
		}
	}
	c.flag(&a.Shared)
	number(c, &user, MaxAssignees)
	if c.reading && user != 0 {
		a.User = a.Hosts[user-1]
	}
}
