package node

// A member is one store at work. One lock guards all of it. Methods expect that
// lock to be held, unless they say otherwise, and release it while they wait for
// the disk or the network. Whatever has waited compares the era before it goes
// on: the era ends whenever the member is unjoined, and so cancels all older work.

import (
	"errors"
	"fmt"
	"math/bits"

	"github.com/rs/zerolog"

	"github.com/rmr-nbd/rmr/pkg/bitmap"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/store"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// The store's maps. Those for other members lie in between, at their ids.
const (
	ownMap    = 0
	intentMap = 5

	dirtyMaps = 1<<intentMap - 1
	allMaps   = 1<<store.NumMaps - 1
)

var (
	errStopping    = wire.Refuse(wire.Unjoined, "the member is stopping")
	errUnjoined    = wire.Refuse(wire.Unjoined, "the member has restarted or failed since it joined")
	errStale       = wire.Refuse(wire.Stale, "the member has promised a higher epoch")
	errNoSuchStore = wire.Refuse(wire.NoStore, "the node does not have this store")
)

type member struct {
	sched.Monitor
	node     *Node
	rt       sched.Runtime
	log      zerolog.Logger
	disk     Disk
	store    *store.Store
	name     string
	id       wire.ID
	shift    int  // of the chunk size
	labelled bool // made on a label by this process; the node's claim guards it

	shape   wire.Shape
	state   wire.State
	self    int
	out     wire.Set // members that miss the writes of the view that it holds
	count   uint64
	durable wire.Mark
	holder  holder

	era      uint64
	joined   bool
	join     join
	unbroken bool  // the table has seen every write since the last join
	broken   error // the failure that heal has yet to follow
	stopping bool

	table  table
	intent *intent
	resync *resync // nil unless it has chunks to fetch
	synced bool

	running    int // disk operations that an unjoin waits for
	tasks      int // goroutines that stop waits for
	controls   int // control operations under way or waiting
	commands   int // of users, under way
	inControl  bool
	committing bool
	flusher    flusher
	settler    settler

	counters Counters
	fetched  int64
	demanded uint64 // fetches finished for the sake of a write
	load     load
	found    [wire.MaxMembers + 1]string // where a peer's store last turned up
}

func newMember(n *Node, d Disk, s *store.Store, lost bool) (*member, error) {
	h := s.Header()
	m := &member{
		node: n, rt: n.rt, log: n.cfg.Log.With().Str("pool", h.Name).Logger(), disk: d, store: s,
		name: h.Name, id: h.Store, shift: bits.TrailingZeros(uint(h.ChunkSize)),
		shape: shapeOf(h), count: s.Count(), era: n.rt.Uint64() | 1,
	}
	if err := decodeState(s, &m.state); err != nil {
		return nil, err
	}
	if err := checkNeeds(&m.state.View); err != nil {
		return nil, err
	}
	if err := checkSectors(d, h.BlockSize); err != nil {
		return nil, err
	}
	m.Init(n.rt)
	m.Lock()
	defer m.Unlock()
	m.self, m.durable = m.state.View.Find(m.id), m.mark()
	if s.Damaged() {
		// The bad sector may have held the highest count, so the count jumps, and
		// can then not show a rollback. In return nothing in the store is believed.
		m.log.Warn().Msg("a sector of the store's maps is damaged; every chunk will be compared with a peer's")
		m.count += 1 << 32
		s.Map(intentMap).Set(0, wire.MaxChunks)
	}
	if s.Damaged() || lost {
		m.state.Failed = true
		if err := errors.Join(m.saveMaps(1<<intentMap), m.saveState(), m.saveMaps(allMaps)); err != nil {
			return nil, err
		}
	}
	m.intent = newIntent(s.Map(intentMap))
	m.spawn(m.settleLoop)
	return m, nil
}

func shapeOf(h store.Header) wire.Shape {
	return wire.Shape{Name: h.Name, Pool: h.Pool, Size: h.Size, ChunkSize: h.ChunkSize, BlockSize: h.BlockSize}
}

func decodeState(s *store.Store, into *wire.State) error {
	if err := errors.Join(shapeOf(s.Header()).Check(), wire.Decode(s.State(), into)); err != nil {
		return fmt.Errorf("%w: %w", store.ErrDamaged, err)
	}
	return nil
}

func (m *member) mark() wire.Mark { return wire.Mark{View: m.state.View.ID, Count: m.count} }

func (m *member) own() *bitmap.Bitmap { return m.store.Map(ownMap) }

// span is the chunks [from, to).
type span struct{ from, to int64 }

func (s span) touches(t span) bool { return s.from < t.to && t.from < s.to }

func (m *member) chunksOf(off, n int64) span { return span{off >> m.shift, (off+n-1)>>m.shift + 1} }

// spawn runs f with the lock held, on a goroutine that stop waits for.
func (m *member) spawn(f func()) {
	m.tasks++
	m.rt.Go(func() {
		m.Lock()
		defer m.Unlock()
		f()
		m.endTask()
	})
}

func (m *member) endTask() {
	if m.tasks--; m.stopping {
		m.Broadcast()
	}
}

func (m *member) unlocked(f func() error) error {
	m.Unlock()
	defer m.Lock()
	return f()
}

// leave ends a disk operation that began with running++.
func (m *member) leave() {
	if m.running--; m.running == 0 && !m.joined {
		m.Broadcast()
	}
}

// admit checks the view of a request that only a joined member serves.
func (m *member) admit(view wire.ViewID) error {
	switch {
	case view.Epoch < m.state.Promised:
		return errStale
	case !m.joined || view.Less(m.join.view) || view.Epoch != m.join.view.Epoch:
		return m.whyUnjoined()
	}
	return nil
}

func (m *member) whyUnjoined() error {
	switch {
	case m.broken != nil:
		return m.broken
	case m.stopping:
		return errStopping
	}
	return errUnjoined
}

// unjoin cancels all work that has not reached the disk.
func (m *member) unjoin() {
	m.era++
	m.joined, m.synced, m.resync, m.join.step = false, false, nil, joinNone
	m.Broadcast()
}

// quiesce unjoins, and waits for the work that had reached the disk.
func (m *member) quiesce() error {
	m.unjoin()
	m.Until(func() bool { return m.running == 0 })
	return m.heal()
}

// stop ends the member. The caller does not hold the lock.
func (m *member) stop() error {
	m.Lock()
	defer m.Unlock()
	m.stopping = true
	m.Broadcast()
	m.Until(func() bool { return m.controls == 0 })
	joined := m.joined
	m.unjoin()
	m.Until(func() bool { return m.tasks == 0 && m.running == 0 })
	if !joined || m.broken != nil {
		return nil
	}
	if err := m.flush(); err != nil {
		return err
	}
	m.table.addTo(m.own())
	for id := range m.others().All() {
		m.table.addTo(m.store.Map(id))
	}
	if err := m.saveMaps(dirtyMaps); err != nil {
		return err
	}
	if m.settler.marks {
		if err := m.saveState(); err != nil {
			return err
		}
	}
	m.store.Map(intentMap).Clear(0, wire.MaxChunks)
	return m.saveMaps(1 << intentMap)
}

func (m *member) others() wire.Set { return m.state.View.All() &^ wire.One(m.self) }
