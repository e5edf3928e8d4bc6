package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/link"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/survey"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// Paths changes the addresses of members: those that this gateway dials, and those that
// the view records for their peers.
type Paths struct{ commands }

// Add gives a member another address.
func (p *Paths) Add(ctx context.Context, id int, addr rtrs.Addr) error {
	return p.edit(ctx, id, func() error {
		for other := range p.view.All().All() {
			if other != id && survey.SameNode(p.Roster.Address(&p.view, other), addr.String()) {
				return fmt.Errorf("%s is the address of member %d", addr, other)
			}
		}
		if err := p.checkLeadsTo(id, addr); err != nil {
			return err
		}
		recorded, err := survey.RecordedForm(append(p.recorded(id), addr))
		if err != nil {
			return err
		}
		if err := p.checkRoom(id, recorded); err != nil {
			return err
		}
		err = p.onLink(id, func(l *link.Link) error {
			if slices.Contains(l.Paths(), addr) {
				return nil
			}
			return l.AddPath(addr)
		})
		if err != nil {
			return err
		}
		p.edits.addr[id] = recorded
		return nil
	})
}

// checkLeadsTo refuses an address at which another node answers. A peer that happened to dial it first
// would never find the member. An address at which nothing answers may be that of a link which is down.
func (p *Paths) checkLeadsTo(id int, addr rtrs.Addr) error {
	if !p.serving || !p.view.Active.Has(id) {
		return nil // Its store may be about to move there.
	}
	store := p.view.Members[id].Store
	return p.Nodes.Briefly(addr.String(), func(n *survey.Node) error {
		report, err := p.Calls.Probe(n)
		hasAnotherStore := err == nil && report.Store != store
		if hasAnotherStore || wire.CodeOf(err) == wire.NoStore {
			return fmt.Errorf("another node answers at %s; check the address", addr)
		}
		return nil
	})
}

// checkRoom refuses an address that the view could not record beside the edits so far.
func (p *Paths) checkRoom(id int, recorded string) error {
	next, _ := p.upkeep()
	next.Members[id].Addr = recorded
	return next.CheckRoom()
}

// Remove takes an address from a member.
func (p *Paths) Remove(ctx context.Context, id int, addr rtrs.Addr) error {
	return p.edit(ctx, id, func() error {
		recorded := p.recorded(id)
		err := p.onLink(id, func(l *link.Link) (err error) {
			recorded, err = removePath(l, recorded, addr)
			return err
		})
		if err != nil {
			return err
		}
		p.edits.addr[id] = rtrs.FormatPaths(recorded)
		return nil
	})
}

// removePath takes addr from the link, and returns what is left of the recorded paths.
func removePath(l *link.Link, recorded []rtrs.Addr, addr rtrs.Addr) (left []rtrs.Addr, err error) {
	bare := addr
	bare.Source = ""
	dialled := l.Paths()
	gone := matching(dialled, addr)
	left = slices.DeleteFunc(slices.Clone(recorded), func(a rtrs.Addr) bool { return a == bare })
	if len(matching(dialled, bare)) > len(gone) {
		left = recorded // another source still leads there
	}
	if len(gone) == len(dialled) || len(left) == 0 {
		return nil, errors.New("that is its last path; add another first")
	}
	if len(gone) == 0 && len(left) == len(recorded) {
		return nil, noPath(l, addr)
	}
	for _, a := range gone {
		err = errors.Join(err, l.RemovePath(a))
	}
	return left, err
}

// Each calls f for those of a member's paths that addr stands for.
func (p *Paths) Each(id int, addr rtrs.Addr, f func(*rtrs.Session, rtrs.Addr) error) error {
	return p.Tasks.Do(func() error {
		if err := p.checkID(id); err != nil {
			return err
		}
		err := p.onLink(id, func(l *link.Link) (err error) {
			found := matching(l.Paths(), addr)
			if len(found) == 0 {
				return noPath(l, addr)
			}
			for _, a := range found {
				err = errors.Join(err, f(l.Session, a))
			}
			return err
		})
		if err != nil {
			return p.Errorf("member %d: %w", id, err)
		}
		return nil
	})
}

// ResetStats zeroes the counters of all paths.
func (p *Paths) ResetStats() {
	p.Tasks.Lock()
	nodes := p.Nodes.All()
	p.Tasks.Unlock()
	for _, n := range nodes {
		n.Link.ResetStats()
	}
}

func (p *Paths) recorded(id int) []rtrs.Addr {
	paths, _ := rtrs.ParsePaths(cmp.Or(p.edits.addr[id], p.view.Members[id].Addr)) // a bad address is as good as none
	return paths
}

// onLink calls f, without the lock, on the link to a member.
func (p *Paths) onLink(id int, f func(*link.Link) error) (err error) {
	m := &p.Roster.Members[id]
	if m.Node == nil {
		m.Node = p.Nodes.Near(p.view.Members[id].Addr)
	}
	if m.Node == nil {
		return errors.New("its address cannot be dialled; replace it")
	}
	l := m.Node.Link
	p.Tasks.Unlocked(func() {
		err = f(l)
		l.Renamed()
	})
	return err
}

// matching takes an address without a source to stand for all that differ from it only in that.
func matching(paths []rtrs.Addr, addr rtrs.Addr) (found []rtrs.Addr) {
	for _, a := range paths {
		if a.Scheme == addr.Scheme && a.Host == addr.Host && a.Port == addr.Port && (addr.Source == "" || addr.Source == a.Source) {
			found = append(found, a)
		}
	}
	return found
}

func noPath(l *link.Link, addr rtrs.Addr) error {
	return fmt.Errorf("it has no path %s; its paths are %s", addr, l.Addr())
}
