package node

import (
	"errors"
	"fmt"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/store"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

var errForeignView = wire.Refuse(wire.Invalid, "the view does not fit this store")

// confirm gives a new store the view that its pool is created with.
func (m *member) confirm(v *wire.View) error {
	self := v.Find(m.id)
	if !m.state.View.ID.IsZero() || v.ID.Epoch != 0 || self == 0 || v.Size != m.shape.Size {
		return errForeignView
	}
	if err := checkNeeds(v); err != nil {
		return err
	}
	m.state.View, m.self = *v, self
	return m.saveState()
}

func (m *member) noteReplaced(v *wire.View) error {
	held := m.state.View.ID
	if held.IsZero() || !held.Less(v.ID) || v.Find(m.id) != 0 {
		return nil
	}
	m.state.Replaced = true
	return m.saveState()
}

func (m *member) install(v *wire.View) error {
	held, self, joining := m.state.View, v.Find(m.id), !m.joined
	switch {
	case v.ID.Epoch < m.state.Promised:
		return errStale
	case v.ID == held.ID && m.joined:
		return nil
	case !held.ID.Less(v.ID) || v.ID.Epoch != m.join.view.Epoch:
		return m.whyUnjoined()
	case joining && (m.join.step < joinEnded || v.ID != m.join.view):
		return m.whyUnjoined()
	case !v.Active.Has(self) || v.Size > m.shape.Size:
		return errForeignView
	case v.Complete.Has(self) && !m.synced && m.join.step != joinLeading:
		return errIncomplete
	}
	if err := checkNeeds(v); err != nil {
		return err
	}

	// From here on writes mark the maps of the new view. Marking early is harmless.
	for id := range (held.Active &^ v.Active).All() {
		m.table.addTo(m.store.Map(id))
	}
	for id := range (v.All() &^ v.Active).All() {
		if !joining && v.Members[id].Store != held.Members[id].Store {
			m.store.Map(id).Set(0, wire.MaxChunks) // whatever a newcomer's store says of itself
		}
	}
	v.Members.Raise(&held.Members)
	m.state.View, m.self, m.out = *v, self, v.All()&^v.Active
	if joining {
		m.state.Boot, m.state.Failed, m.state.Untrusted = m.node.cfg.Boot, false, false
		m.state.Replaced = false
	}
	era := m.era
	if err := m.saveState(); err != nil {
		return err
	}
	if m.join.step == joinLeading {
		m.own().Clear(0, wire.MaxChunks)
		if err := m.saveMaps(1 << ownMap); err != nil {
			return err
		}
	}
	if m.era != era {
		return m.whyUnjoined()
	}
	for id := range (wire.Everyone &^ m.out).All() {
		m.store.Map(id).Clear(0, wire.MaxChunks)
	}
	if joining {
		m.joined, m.unbroken, m.table, m.join.step = true, true, nil, joinNone
		m.startResync()
	}
	if m.resync != nil && held.Sync != v.Sync {
		m.resync.due = time.Time{}
	}
	m.log.Debug().Stringer("view", v.ID).Stringer("active", v.Active).Stringer("complete", v.Complete).Msg("view installed")
	m.Broadcast()
	return nil
}

func (m *member) poll(view wire.ViewID, req *wire.Poll, from *rtrs.Peer) (wire.Message, error) {
	if err := m.admit(view); err != nil {
		return nil, err
	}
	m.holder.renew(req.Gateway, from, m.rt.Now())
	m.table.retire(req.Retire)
	if m.resync != nil && !m.resync.committed {
		m.resync.committed = true
		m.Broadcast()
	}
	if m.state.View.Members.Raise(&req.Members) {
		m.settler.marks = true
	}
	if req.Settle {
		if err := m.settle(true); err != nil {
			return nil, err
		}
	}
	return m.pulse(), nil
}

func (m *member) growFor(view wire.ViewID, req *wire.Grow) error {
	if err := m.admit(view); err != nil {
		return err
	}
	if req.Check {
		return m.makeRoom(req.Size)
	}
	return m.grow(req.Size)
}

func (m *member) makeRoom(size int64) error {
	shape := m.shape
	shape.Size = size
	if err := shape.Check(); err != nil {
		return err
	}
	need := m.store.GrowDiskSize(size)
	if err := m.unlocked(func() error { return m.disk.Grow(need) }); err != nil {
		err = fmt.Errorf("the store needs a disk of %d bytes: %w", need, err)
		return m.unlocked(func() error { return withLargestSize(err, m.disk, size, m.store.LargestGrowth) })
	}
	return nil
}

// grow makes the store at least as large as size.
func (m *member) grow(size int64) error {
	if size <= m.shape.Size {
		return nil
	}
	if err := m.makeRoom(size); err != nil {
		return err
	}
	m.Until(func() bool { return !m.committing })
	m.committing = true
	// A failed flush is recorded by a commit, which would wait for this one. So the
	// flush runs beside it, and this one gives up as soon as it has failed.
	c := m.store.PrepareGrow(size, wire.Encode(&m.state), m.count, func() error {
		m.Lock()
		defer m.Unlock()
		m.flusher.written++
		done := false
		m.spawn(func() { _ = m.flush(); done = true; m.Broadcast() })
		m.Until(func() bool { return done || m.broken != nil })
		return m.broken
	})
	err := m.unlocked(c.Write)
	m.committing = false
	m.Broadcast()
	if errors.Is(err, store.ErrNoRoom) {
		return err
	}
	if err != nil {
		return m.fail("grow", err)
	}
	m.store.FinishGrow()
	m.shape.Size = size
	m.intent = newIntent(m.store.Map(intentMap))
	return nil
}
