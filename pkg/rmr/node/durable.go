package node

import (
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/store"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
)

// flusher lets concurrent flushes share a sync.
type flusher struct {
	written uint64 // changes that have reached the cache
	synced  uint64 // how many of them are durable
	busy    bool
}

// flush makes all finished changes durable.
func (m *member) flush() error {
	f := &m.flusher
	for want := f.written; f.synced < want && m.broken == nil; {
		if f.busy {
			m.Until(func() bool { return !f.busy })
			continue
		}
		f.busy = true
		covers := f.written
		if err := m.unlocked(m.disk.Sync); err != nil {
			_ = m.fail("flush", err) // the loop ends, and returns it
		} else {
			f.synced = covers
		}
		f.busy = false
		m.Broadcast()
	}
	return m.broken
}

// fail follows an error after which the disk may not hold what the cache shows.
// It counts as a restart, and is recorded, if the disk allows, before it is answered.
func (m *member) fail(doing string, cause error) error {
	first := m.broken == nil
	err := m.markBroken(doing, cause)
	if first {
		_ = m.saveState() // if this fails too, the gateway remembers
	}
	return err
}

func (m *member) markBroken(doing string, cause error) error {
	m.counters.Errors++
	if m.broken == nil {
		m.log.Error().Err(cause).Msgf("cannot %s; the store leaves the pool until it has joined again", doing)
		m.broken = wire.Refuse(wire.WriteFailed, "cannot %s: %v", doing, cause)
	}
	m.unbroken, m.state.Failed = false, true
	m.unjoin()
	return m.broken
}

// heal does for a failed member what a restart would. Nothing else is running.
func (m *member) heal() error {
	if m.broken == nil {
		return nil
	}
	// Once the cache is dropped nothing shows the loss but this record.
	if err := m.saveState(); err != nil {
		return err
	}
	err := m.unlocked(func() error {
		_ = m.disk.Sync() // it may repeat the error that is on record
		return m.disk.DropCache()
	})
	if err != nil {
		return m.markBroken("drop the cache", err)
	}
	m.store.Invalidate()
	if err := m.saveMaps(allMaps); err != nil {
		return err
	}
	m.flusher.synced, m.broken = m.flusher.written, nil
	return nil
}

// commit writes metadata. It calls prepare when the earlier commits are done.
func (m *member) commit(prepare func() *store.Commit) error {
	m.Until(func() bool { return !m.committing })
	c, count := prepare(), m.count
	if c == nil {
		return nil
	}
	m.committing = true
	err := m.unlocked(c.Write)
	m.committing = false
	m.Broadcast()
	if err != nil {
		return m.markBroken("write metadata", err)
	}
	m.durable.Count = count
	return nil
}

func (m *member) saveMaps(mask uint8) error {
	return m.commit(func() *store.Commit { return m.store.PrepareMaps(mask, m.count) })
}

func (m *member) saveState() error {
	var view wire.ViewID
	err := m.commit(func() *store.Commit {
		view, m.settler.marks = m.state.View.ID, false
		m.store.Require(requiredFeatures(&m.state.View))
		return m.store.PrepareState(wire.Encode(&m.state), m.count)
	})
	if err == nil {
		m.durable.View = view
	}
	return err
}
