package node

import (
	"fmt"
	"slices"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/invariant"
)

// standing is where a member stands with its pool. It is kept in memory alone:
// after a restart every member is unjoined.
type standing uint8

const (
	unjoined standing = iota // it serves nothing, and waits for a gateway
	joining                  // it takes the maps of what it has missed
	ready                    // its maps are durable, and it awaits the view of its join
	leading                  // as the source of an assembly it gives maps, and awaits the view
	syncing                  // it gets every write, and has chunks to fetch
	synced                   // it gets every write, and its own map is durably empty
	failed                   // a write or flush has failed, and its cache is not to be believed
	stopped                  // it is being detached
	halted                   // a bug has shown, and nothing in memory is to be believed
)

// standings has the name of each standing, and all the legal moves from it.
var standings = [...]struct {
	name string
	next []standing
}{
	unjoined: {"unjoined", []standing{unjoined, joining, leading, failed, stopped, halted}},
	joining:  {"joining", []standing{ready, leading, unjoined, failed, stopped, halted}},
	ready:    {"ready", []standing{syncing, synced, leading, unjoined, failed, stopped, halted}},
	leading:  {"leading", []standing{synced, leading, unjoined, failed, stopped, halted}},
	syncing:  {"syncing", []standing{synced, unjoined, failed, stopped, halted}},
	synced:   {"synced", []standing{unjoined, failed, stopped, halted}},
	failed:   {"failed", []standing{unjoined, halted}},
	stopped:  {"stopped", []standing{failed, halted}},
	halted:   {"halted", nil},
}

func (s standing) String() string { return standings[s].name }

// moveTo is the only way in which a standing changes.
func (s *standing) moveTo(next standing) {
	legal := slices.Contains(standings[*s].next, next)
	invariant.Check(legal, fmt.Sprintf("a member that is %v does not become %v", *s, next))
	*s = next
}
