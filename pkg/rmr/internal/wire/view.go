package wire

import (
	"fmt"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/knockout"
)

// ViewID numbers a view. Epoch 0 holds the view that a pool is created with, and
// the zero value is that of a store that has never installed one.
type ViewID struct{ Epoch, Seq uint64 }

// Less orders views.
func (v ViewID) Less(w ViewID) bool { return v.Epoch < w.Epoch || v.Epoch == w.Epoch && v.Seq < w.Seq }

// IsZero reports whether this is no view.
func (v ViewID) IsZero() bool { return v == ViewID{} }

func (v ViewID) String() string { return fmt.Sprintf("%d.%d", v.Epoch, v.Seq) }

func (v *ViewID) code(c *codec) {
	c.uint(&v.Epoch)
	c.uint(&v.Seq)
}

// Mark says how far a store has come. It only rises, so a store that shows a
// lower one than it once did has been put back from an old image.
type Mark struct {
	View  ViewID
	Count uint64
}

// Less orders marks.
func (m Mark) Less(n Mark) bool {
	if m.View != n.View || knockout.Off(knockout.MarkHasCount) {
		return m.View.Less(n.View)
	}
	return m.Count < n.Count
}

func (m *Mark) code(c *codec) {
	m.View.code(c)
	c.uint(&m.Count)
}

// Member is one entry of a view.
type Member struct {
	Store ID     // zero if the id is free
	Addr  string // its paths, without sources
	Mark  Mark   // the least that its store may show
}

// Members is indexed by id; entry 0 is unused.
type Members [MaxMembers + 1]Member

// Raise takes over the higher marks that other has for the same stores.
func (ms *Members) Raise(other *Members) (changed bool) {
	for id := range Everyone.All() {
		m, o := &ms[id], &other[id]
		if m.Store == o.Store && m.Mark.Less(o.Mark) {
			m.Mark = o.Mark
			changed = true
		}
	}
	return changed
}

func (ms *Members) code(c *codec) {
	for id := range Everyone.All() {
		m := &ms[id]
		c.id(&m.Store)
		c.text(&m.Addr, MaxAddr)
		m.Mark.code(c)
	}
}

// SyncSettings limit background resync. Zero values mean the defaults.
type SyncSettings struct {
	Rate   int64
	Depth  int
	Paused bool
}

// View says who is in a pool, and who gets its writes.
type View struct {
	ID      ViewID
	Gateway uint64 // new at every start
	Host    string // of the gateway
	Size    int64  // of all that is replicated; see PoolSize
	W       int
	AutoW   bool // W follows the default for the number of members
	// Active members get every write, and complete ones serve reads. Disabled members
	// are in maintenance: they are out, and do not join until an operator enables them.
	Active, Complete, Disabled Set
	Members                    Members
	Sync                       SyncSettings

	// A gateway that lacks one of GatewayNeeds refuses the pool, and a member that
	// lacks one of MemberNeeds refuses the view.
	GatewayNeeds, MemberNeeds Features
	// Alternates were complete before the epoch's assembly, and have been active since. Any
	// of them could have been its source, so the source asks them about the blocks whose
	// checksums a crash has left in doubt.
	Alternates Set
	// Current members were complete before an assembly, and have been active in every view
	// since. They have missed no write, and sync only to remove their doubt.
	Current   Set
	Snapshots SnapshotLayout
	Limits    Limits
	// Witness is the id of the member that holds no data and is never active, or 0. WitnessOut says that
	// the gateway cannot count on it.
	Witness    int
	WitnessOut bool
	// Attachment names the client that the gateway serves, which may outlive it. It is 0 in a view that
	// release 1 has made or stored.
	Attachment uint64
	Assignment Assignment
	Properties Properties
	// Unknown holds the optional fields of later releases. They are passed on and
	// stored as they came.
	Unknown string
}

// HasNeeds reports whether the pool must be kept from release 1, which would
// neither heed its needs nor store them.
func (v *View) HasNeeds() bool { return v.GatewayNeeds != "" || v.MemberNeeds != "" }

// NeededOfMembers returns what a member must be able to do to hold the view.
func (v *View) NeededOfMembers() Features {
	if !v.HasNeeds() {
		return ""
	}
	return v.MemberNeeds.With(WholeViews)
}

// All returns the ids in use.
func (v *View) All() (s Set) {
	for id := range Everyone.All() {
		if !v.Members[id].Store.IsZero() {
			s |= One(id)
		}
	}
	return s
}

// Witnesses returns the set of the witness, which may be empty.
func (v *View) Witnesses() Set {
	if v.Witness == 0 {
		return 0
	}
	return One(v.Witness)
}

// SetWitness takes the witness's id, or 0. It also keeps away every gateway that would take
// the witness for a copy.
func (v *View) SetWitness(id int) {
	v.Witness = id
	v.needGateway(KnowsWitness, id != 0)
}

// Data returns the ids of the members that hold data.
func (v *View) Data() Set { return v.All() &^ v.Witnesses() }

// Find returns the id of a store, or 0.
func (v *View) Find(store ID) int {
	for id := range v.All().All() {
		if v.Members[id].Store == store {
			return id
		}
	}
	return 0
}

// CheckRoom refuses a view that a state record may not hold. The assignment and the properties take
// the room that the members' addresses leave.
func (v *View) CheckRoom() error {
	const room = MaxMembers * MaxAddr
	used := len(v.Properties)
	for _, host := range v.Assignment.Hosts {
		used += len(host)
	}
	for _, m := range v.Members {
		used += len(m.Addr)
	}
	if used > room {
		return fmt.Errorf("its members' addresses, assigned hosts and properties would take %d bytes, and the limit is %d; remove a path", used, room)
	}
	return nil
}

func (v *View) code(c *codec) {
	v.codeFixed(c)
	v.codeOptions(c)
}

func (v *View) codeOptions(c *codec) {
	c.options(&v.Unknown, featuresOption(1, &v.GatewayNeeds), featuresOption(2, &v.MemberNeeds),
		option{3, v.Alternates != 0, func(c *codec) { number(c, &v.Alternates, Everyone) }},
		option{4, v.Current != 0, func(c *codec) { number(c, &v.Current, Everyone) }},
		option{5, v.Snapshots != SnapshotLayout{}, v.Snapshots.code},
		option{6, !v.Limits.IsZero(), v.Limits.code},
		option{7, v.Witness != 0, v.codeWitness},
		numberOption(8, &v.Attachment),
		option{9, v.Assignment != Assignment{}, v.Assignment.code},
		option{10, v.Properties != "", v.Properties.code})
	c.require(v.CheckRoom() == nil)
	c.require(v.Witnesses()&^v.All() == 0 && v.Witnesses()&v.Active == 0)
	c.require(v.Snapshots.fits(v.Size))
	c.require(len(v.GatewayNeeds)+len(v.MemberNeeds)+len(v.Unknown) <= maxViewOptions)
}

func (v *View) codeWitness(c *codec) {
	number(c, &v.Witness, MaxMembers)
	c.flag(&v.WitnessOut)
}

func (v *View) hasOptions() bool {
	var c codec
	v.codeOptions(&c)
	return len(c.buf) > 0
}

func (v *View) codeFixed(c *codec) {
	v.ID.code(c)
	c.uint(&v.Gateway)
	c.text(&v.Host, maxHost)
	c.size(&v.Size)
	number(c, &v.W, MaxMembers)
	c.flag(&v.AutoW)
	number(c, &v.Active, Everyone)
	number(c, &v.Complete, Everyone)
	number(c, &v.Disabled, Everyone)
	v.Members.code(c)
	c.size(&v.Sync.Rate)
	number(c, &v.Sync.Depth, MaxSyncDepth)
	c.flag(&v.Sync.Paused)
	canServe := v.W > 0 && v.Complete != 0
	setsNest := v.Complete&^v.Active == 0 && v.Active&^v.All() == 0
	c.require(v.ID.IsZero() || canServe && setsNest)
}
