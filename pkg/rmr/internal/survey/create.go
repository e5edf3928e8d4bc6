package survey

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/plan"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// NewPool describes a pool to create. Zero values mean the defaults.
type NewPool struct {
	Size                 int64
	ChunkSize, BlockSize int
	MinCopies            int
	LastIsWitness        bool // of the named nodes
	GatewayNeeds         wire.Features
	Properties           map[string]string
}

// Create makes a pool on the named nodes, which get the ids 1, 2 and so on.
func Create(ctx context.Context, cfg Config, pool NewPool) error {
	return visit(ctx, cfg, func(s *Survey) error {
		v, err := s.firstView(cfg.Members, pool)
		if err != nil {
			return err
		}
		shape := wire.Shape{
			Name: cfg.Name, Pool: wire.NewID(s.Tasks.Runtime.Uint64), Size: pool.Size,
			ChunkSize: cmp.Or(pool.ChunkSize, DefaultChunkSize), BlockSize: cmp.Or(pool.BlockSize, 512),
		}
		if err := shape.Check(); err != nil {
			return err
		}
		remains, err := s.checkVacant(v)
		if err != nil {
			return err
		}
		if err := s.fitToDisks(v, &shape, pool.BlockSize != 0); err != nil {
			return err
		}
		return s.makeStores(v, shape, remains)
	})
}

func (s *Survey) firstView(members [][]rtrs.Addr, pool NewPool) (*wire.View, error) {
	n := len(members)
	copies := n
	if pool.LastIsWitness {
		copies--
	}
	nodes := s.Nodes.All()
	switch {
	case pool.LastIsWitness && copies != 2:
		return nil, fmt.Errorf("a witness helps only a pool of two members, and this has %d", copies)
	case n > wire.MaxMembers:
		return nil, fmt.Errorf("%d members: a pool has at most %d", n, wire.MaxMembers)
	case len(nodes) < n:
		return nil, errors.New("a member is named twice")
	case pool.MinCopies < 0 || pool.MinCopies > copies:
		return nil, fmt.Errorf("min-copies must be from 1 to %d, the number of members", copies)
	}
	v := &wire.View{ID: wire.ViewID{Seq: 1}, Size: pool.Size, W: cmp.Or(pool.MinCopies, plan.DefaultW(copies)), AutoW: pool.MinCopies == 0}
	for i, paths := range members {
		addr, err := RecordedForm(paths)
		if err != nil {
			return nil, err
		}
		v.Members[i+1] = wire.Member{Store: wire.NewID(s.Tasks.Runtime.Uint64), Addr: addr}
		s.Roster.Members[i+1].Node = nodes[i]
	}
	properties, err := wire.NewProperties(pool.Properties)
	if err != nil {
		return nil, err
	}
	v.GatewayNeeds = pool.GatewayNeeds
	v.SetProperties(properties)
	if pool.LastIsWitness {
		*v = plan.WithWitness(*v, n, v.Members[n])
		v.WitnessOut = false
	}
	v.Active = v.Data()
	v.Complete = v.Data()
	return v, v.CheckRoom()
}

// checkVacant makes sure that the nodes are distinct, and hold nothing of this name
// but the remains of a creation that was cut short, which it returns.
func (s *Survey) checkVacant(v *wire.View) (remains wire.Members, err error) {
	nodes := s.Nodes.All()
	reports := s.Nodes.Canvass(nodes, new(Cursor), 2*s.Clock.Timeout)
	for i, n := range nodes {
		if reports[i] == nil && !n.lacksStore() {
			why, _ := n.trouble()
			return remains, fmt.Errorf("cannot use rmr-stord for %s: %s", s.Roster.Name(v, i+1), why)
		}
		if j := slices.IndexFunc(nodes[:i], func(o *Node) bool { return o.Link.ServerID() == n.Link.ServerID() }); j >= 0 {
			return remains, fmt.Errorf("%s and %s are the same node, which can hold only one copy; join a node's paths with commas",
				s.Roster.Name(v, j+1), s.Roster.Name(v, i+1))
		}
	}
	for i, r := range reports {
		if r == nil {
			continue
		}
		hasServed := r.State.Promised != 0
		finished := !r.State.View.ID.IsZero() && !wasCutShort(&r.State.View, nodes, reports)
		if hasServed || finished {
			return remains, fmt.Errorf("it exists already, on %s; serve it, or delete it first", nodes[i].Link.Addr())
		}
		remains[i+1] = wire.Member{Store: r.Store, Mark: r.Mark()}
	}
	return remains, nil
}

// wasCutShort reports whether one of the members of a pool that has never served is
// seen to have no finished store.
func wasCutShort(v *wire.View, nodes []*Node, reports []*wire.Report) bool {
	for id := range v.All().All() {
		m := &v.Members[id]
		for i, r := range reports {
			finished := r != nil && r.Store == m.Store && !r.State.View.ID.IsZero()
			if !finished && SameNode(nodes[i].Link.Addr(), m.Addr) {
				return true
			}
		}
	}
	return false
}

// fitToDisks picks the block size unless the user has, and refuses a size that a device cannot hold.
func (s *Survey) fitToDisks(v *wire.View, shape *wire.Shape, blockSizeGiven bool) error {
	largest, smallestDevice := shape.Size, 0
	for i, room := range s.rooms(shape.ChunkSize) {
		if i+1 == v.Witness {
			continue
		}
		if !blockSizeGiven && room.Sector > shape.BlockSize {
			shape.BlockSize = 4096
		}
		if room.Fixed && room.MaxSize < largest {
			largest = room.MaxSize
			smallestDevice = i + 1
		}
	}
	if smallestDevice != 0 {
		return fmt.Errorf("%s: its device is too small for %d bytes; the largest size that fits is %d; use that, or enlarge the device",
			s.Roster.Name(v, smallestDevice), shape.Size, largest)
	}
	if err := shape.Check(); err != nil {
		return fmt.Errorf("a member's disk has 4096-byte sectors: %w", err)
	}
	return nil
}

// makeStores works in two rounds, so that no store has a view until all exist.
func (s *Survey) makeStores(v *wire.View, shape wire.Shape, remains wire.Members) error {
	askAll := func(question func(id int) Question) error {
		_, err := s.Each(v, v.All(), func(id int) error { return s.Calls.Ask(s.Roster.Target(v, id), question(id)) })
		return err
	}
	err := askAll(func(id int) Question {
		create := &wire.Create{Shape: shape, Over: remains[id].Store, Seen: remains[id].Mark}
		if id == v.Witness {
			create.Shape = shape.OfWitness()
		}
		return Question{Op: wire.OpCreate, Body: create}
	})
	if err == nil && v.HasNeeds() {
		err = s.checkReleases(v)
	}
	if err == nil {
		err = askAll(func(int) Question { return Question{Op: wire.OpConfirm, View: v.ID, Body: v} })
	}
	if err != nil {
		// What cannot be undone now is overwritten by the next attempt.
		_ = askAll(func(int) Question { return Question{Op: wire.OpDelete, Body: &wire.Delete{Undo: true}} })
	}
	return err
}

// checkReleases refuses a node of release 1, which would store the view without its needs. So it would
// forget, for one, that a clone is unfinished. A node reports its features only once it has a store.
func (s *Survey) checkReleases(v *wire.View) error {
	feature, what := wire.WholeViews, "a pool with properties"
	switch {
	case v.Witness != 0:
		feature, what = wire.KnowsWitness, "a witness"
	case v.GatewayNeeds.Has(wire.UnfinishedClone):
		what = "clones"
	}
	_, err := s.Each(v, v.All(), func(id int) error { return s.Calls.Require(s.Roster.Members[id].Node, feature, what) })
	return err
}
