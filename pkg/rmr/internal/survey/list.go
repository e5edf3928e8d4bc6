package survey

// A listing grows in rounds. Each takes the inventories of the nodes that are new, and
// then surveys the pools that are on those nodes. The pools' views name the next round's
// nodes. Every link stays open to the end, so a silent node is waited for only once.

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/link"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/task"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

const (
	maxAddresses = 1024
	// maxSurveys run at a time. More would only wait for a session's permits.
	maxSurveys = 64
)

// ListConfig says where a listing begins.
type ListConfig struct {
	Dialer  *link.Dialer
	Timeout time.Duration
	Members [][]rtrs.Addr
	// Names are those of the pools to ask a node of release 1 for, since it cannot list its stores.
	Names []string
}

// ListedPool is one pool of a listing. Several can have one name.
type ListedPool struct {
	Name string
	ID   wire.ID
	// Picture is nil if Err says why there is none.
	Picture *Picture
	Err     error
	// Used is what the smallest of its complete copies takes, or 0 if no node tells.
	Used int64

	askedAt int // the number of nodes with which its last survey began
}

// Listing holds the nodes in the order in which they were found, and the pools by name.
type Listing struct {
	Nodes []*Inventory
	Pools []*ListedPool
}

type lister struct {
	ListConfig
	Listing
	tasks *task.Group
	// dialled has an entry for each address, and the first taken of them have been asked.
	dialled []*Inventory
	taken   int
}

// Inventories asks only the named nodes, and surveys no pool.
func Inventories(ctx context.Context, cfg ListConfig) (nodes []*Inventory, err error) {
	err = withLister(ctx, cfg, func(l *lister) {
		l.takeInventories()
		nodes = l.Nodes
	})
	return nodes, err
}

// List follows the pools of the named nodes to their other nodes, and so on. It passes
// use the result while the links are still open. It disturbs no gateway.
func List(ctx context.Context, cfg ListConfig, use func(Listing)) error {
	return withLister(ctx, cfg, func(l *lister) {
		for l.taken < len(l.dialled) && !l.tasks.Stopped() {
			l.takeInventories()
			l.surveyPools(ctx)
		}
		l.addUsage()
		slices.SortFunc(l.Pools, func(a, b *ListedPool) int {
			return cmp.Or(strings.Compare(a.Name, b.Name), bytes.Compare(a.ID[:], b.ID[:]))
		})
		l.tasks.Unlocked(func() { use(l.Listing) })
	})
}

func withLister(ctx context.Context, cfg ListConfig, f func(*lister)) error {
	if len(cfg.Members) == 0 {
		return errors.New("no node is named; give the address of at least one")
	}
	for _, name := range cfg.Names {
		if err := wire.CheckName(name); err != nil {
			return err
		}
	}
	l := &lister{ListConfig: cfg, tasks: task.NewGroup(cfg.Dialer.Runtime)}
	defer l.hangUp()
	forget := stopWith(ctx, l.tasks)
	defer forget()
	return l.tasks.Do(func() error {
		for _, paths := range cfg.Members {
			l.dial(rtrs.FormatPaths(paths))
		}
		f(l)
		return cmp.Or(ctx.Err(), l.tasks.Err())
	})
}

func (l *lister) hangUp() {
	for _, inv := range l.dialled {
		if inv.link != nil {
			inv.link.Put()
		}
	}
}

func (l *lister) dial(addr string) {
	if slices.ContainsFunc(l.dialled, func(inv *Inventory) bool { return inv.Address == addr }) {
		return
	}
	if len(l.dialled) == maxAddresses {
		l.tasks.Stop(fmt.Errorf("the nodes have more than %d addresses, which is too many to list", maxAddresses))
		return
	}
	inv := &Inventory{Address: addr}
	inv.link, inv.Err = l.Dialer.Get(addr)
	l.dialled = append(l.dialled, inv)
}

// takeInventories asks the addresses that are new, side by side.
func (l *lister) takeInventories() {
	fresh := l.dialled[l.taken:]
	l.taken = len(l.dialled)
	taker := inventoryTaker{tasks: l.tasks, timeout: l.Timeout, pools: l.Names}
	for _, inv := range fresh {
		if inv.Err == nil {
			l.tasks.Go(func() { taker.take(inv) })
		}
	}
	l.tasks.Join()
	for _, inv := range fresh {
		l.addNode(inv)
	}
}

// addNode lists a node once, under the first address at which it has answered.
func (l *lister) addNode(inv *Inventory) {
	i := slices.IndexFunc(l.Nodes, inv.sameAs)
	if i < 0 {
		l.Nodes = append(l.Nodes, inv)
		return
	}
	known := l.Nodes[i]
	if known.Err != nil && inv.Err == nil {
		inv.Aliases = append(known.Aliases, known.Address)
		l.Nodes[i] = inv
		return
	}
	known.Aliases = append(known.Aliases, inv.Address)
}

// surveyPools surveys each pool that is new, or has turned up on another node. That node
// may have a newer view, or be a member that has moved.
func (l *lister) surveyPools(ctx context.Context) {
	running := 0
	for pool, nodes := range l.findPools {
		if len(nodes) == pool.askedAt {
			continue
		}
		pool.askedAt = len(nodes)
		l.tasks.Until(func() bool { return running < maxSurveys })
		running++
		l.tasks.Go(func() {
			defer func() { running-- }()
			l.tasks.Unlocked(func() { l.survey(ctx, pool, nodes) })
		})
	}
	l.tasks.Join()
}

// findPools adds the pools that are new. It yields every pool with the nodes that have a
// store of it, and those that cannot tell.
func (l *lister) findPools(yield func(*ListedPool, [][]rtrs.Addr) bool) {
	type identity struct {
		name string
		id   wire.ID
	}
	found := map[identity][][]rtrs.Addr{}
	for _, pool := range l.Pools {
		found[identity{pool.Name, pool.ID}] = nil
	}
	var outdated [][]rtrs.Addr
	for _, inv := range l.Nodes {
		paths, _ := rtrs.ParsePaths(inv.Address) // one that has answered has a valid address
		if inv.Outdated {
			outdated = append(outdated, paths)
		}
		for _, store := range inv.Stores {
			if store.IsLabel() {
				continue
			}
			key := identity{store.Name, store.Pool}
			nodes, known := found[key]
			if !known {
				l.Pools = append(l.Pools, &ListedPool{Name: store.Name, ID: store.Pool})
			}
			found[key] = append(nodes, paths)
		}
	}
	for _, pool := range l.Pools {
		if !yield(pool, slices.Concat(found[identity{pool.Name, pool.ID}], outdated)) {
			return
		}
	}
}

// survey is called without the lock.
func (l *lister) survey(ctx context.Context, pool *ListedPool, nodes [][]rtrs.Addr) {
	pool.Picture = nil
	cfg := Config{Dialer: l.Dialer, Timeout: l.Timeout, Name: pool.Name, ID: pool.ID, Members: nodes}
	pool.Err = visit(ctx, cfg, func(s *Survey) error {
		c, err := s.look()
		if err != nil {
			return err
		}
		pool.Picture = s.picture(c)
		s.Tasks.Unlocked(func() { l.follow(pool.Picture) })
		return nil
	})
}

// follow keeps the links to a pool's members. It is called without the lock.
func (l *lister) follow(p *Picture) {
	l.tasks.Lock()
	defer l.tasks.Unlock()
	for id := range p.View.All().All() {
		l.dial(p.Rows[id].Address)
	}
}

func (l *lister) addUsage() {
	used := map[wire.ID]int64{}
	for _, inv := range l.Nodes {
		for _, store := range inv.Stores {
			used[store.Store] = store.Used
		}
	}
	for _, pool := range l.Pools {
		if pool.Picture == nil {
			continue
		}
		v := &pool.Picture.View
		for id := range v.Complete.All() {
			n := used[v.Members[id].Store]
			if n > 0 && (pool.Used == 0 || n < pool.Used) {
				pool.Used = n
			}
		}
	}
}
