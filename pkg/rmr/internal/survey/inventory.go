package survey

import (
	"fmt"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/link"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/task"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// maxPages bounds what one node can make a listing hold.
const maxPages = 64

// Inventory is what one node has said of itself and its stores.
type Inventory struct {
	wire.NodeInfo
	Address string
	// Aliases are the other addresses that have led to it.
	Aliases []string
	Stores  []wire.ListedStore
	// Outdated says that it is of release 1. Its Stores are then only those that were asked for by name.
	Outdated bool
	// Err says why it has not answered.
	Err error

	link *link.Link
}

// inventoryTaker takes inventories. Its methods release the lock while they wait.
type inventoryTaker struct {
	tasks   *task.Group
	timeout time.Duration
	pools   []string // to ask a node of release 1 for
}

func (t inventoryTaker) take(inv *Inventory) {
	// An RDMA connection can take long to register its memory. The first call reports a failure.
	_ = inv.link.Connect(&t.tasks.Monitor, time.Minute, t.tasks.Stopped)
	err := t.readPages(inv)
	if code := wire.CodeOf(err); code == wire.NoStore || code == wire.Unsupported {
		inv.Outdated = true
		err = t.probePools(inv)
	}
	if err != nil {
		*inv = Inventory{Address: inv.Address, link: inv.link, Err: err}
	}
}

func (t inventoryTaker) readPages(inv *Inventory) error {
	var query wire.ListQuery
	for range maxPages {
		var page wire.ListPage
		if err := t.ask(inv, wire.OpList, &query, &page); err != nil {
			return err
		}
		inv.NodeInfo = page.Node
		inv.Stores = append(inv.Stores, page.Stores...)
		if !page.More || len(page.Stores) == 0 {
			return nil
		}
		query.After = page.Stores[len(page.Stores)-1].Name
	}
	return fmt.Errorf("it has more than %d stores, which is too many to list", maxPages*wire.MaxListed)
}

func (t inventoryTaker) probePools(inv *Inventory) error {
	for _, name := range t.pools {
		var report wire.Report
		err := t.ask(inv, wire.OpProbe, &wire.Probe{Name: name}, &report)
		if wire.IsRefusal(err) {
			continue
		}
		if err != nil {
			return err
		}
		inv.Stores = append(inv.Stores, wire.ListedStore{Name: name, Pool: report.Shape.Pool, Store: report.Store})
	}
	return nil
}

func (t inventoryTaker) ask(inv *Inventory, op wire.Op, body, answer wire.Message) error {
	return inv.link.Do(&t.tasks.Monitor, &link.Call{
		Header: wire.Header{Op: op}, Body: body, Answer: answer, Timeout: t.timeout, Abort: t.tasks.Stopped,
	})
}

// sameAs reports whether two addresses lead to one node. A node that answers tells who it
// is. Of one that does not, only the address is known.
func (inv *Inventory) sameAs(other *Inventory) bool {
	if inv.Err == nil && other.Err == nil {
		return inv.link.ServerID() == other.link.ServerID()
	}
	return SameNode(inv.Address, other.Address)
}
