package node

import (
	"errors"
	"syscall"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/store"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

var (
	errNoSpace = wire.Refuse(wire.NoSpace, "no space left for the store")
	// The transport delivers a request at most once, and the gateway sends it
	// again only in a new epoch, so nobody is waiting for the answer to a repeat.
	errRepeat = wire.Refuse(wire.Invalid, "the slot has seen this write or a later one")
)

// startChange takes a write or a zeroing. The caller does not hold the lock.
func (m *member) startChange(h *wire.Header, r *rtrs.Incoming, b *sched.Batch) {
	m.Lock()
	chunks, err := m.admitChange(h, r)
	if err != nil {
		m.Unlock()
		answer(r, wire.Reply{}, 0, err, b)
		return
	}
	if h.Op != wire.OpWrite || h.Flags&wire.FlagFUA != 0 || m.lacks(chunks) || !m.intent.touch(chunks) {
		m.later(h, r, (*member).change)
		m.Unlock()
		return
	}
	m.record(h, chunks)
	m.running++
	m.Unlock()
	m.transfer(h, r, b)
}

func (m *member) admitChange(h *wire.Header, r *rtrs.Incoming) (span, error) {
	limit := int64(wire.MaxZero)
	if h.Op == wire.OpWrite {
		if limit = wire.MaxPiece; h.Length != int64(len(r.Data)) {
			return span{}, errRange
		}
	}
	if err := m.admit(h.View); err != nil {
		return span{}, err
	}
	if h.Count <= m.table.count(h.Slot) {
		return span{}, errRepeat
	}
	return m.chunksOf(h.Offset, h.Length), m.checkRange(h, limit)
}

// record notes a write whose intent is durable, before any byte of it is written.
func (m *member) record(h *wire.Header, chunks span) {
	m.table.record(h, chunks)
	for id := range m.out.All() {
		m.store.Map(id).Set(chunks.from, chunks.to)
	}
	m.settler.wrote = true
	m.load.requests++
	m.counters.Writes++
	if h.Op == wire.OpWrite {
		m.counters.WrittenBytes += uint64(h.Length)
	}
	if m.resync != nil && m.resync.awaitingRecords > 0 {
		m.Broadcast()
	}
}

// change is the whole way of a write that may have to wait.
func (m *member) change(h *wire.Header, r *rtrs.Incoming) (wire.Reply, int, error) {
	for {
		chunks, err := m.admitChange(h, r)
		if err != nil {
			return wire.Reply{}, 0, err
		}
		if m.intent.touch(chunks) {
			m.record(h, chunks)
			if err := m.demand(chunks); err != nil {
				return wire.Reply{}, 0, err
			}
			m.running++
			return m.apply(h, r)
		}
		m.running++
		err = m.declare(chunks)
		if m.leave(); err != nil {
			return wire.Reply{}, 0, err
		}
	}
}

// apply changes the data of a recorded write that counts as running.
func (m *member) apply(h *wire.Header, r *rtrs.Incoming) (wire.Reply, int, error) {
	defer m.leave()
	off, fua := store.DataOffset+h.Offset, h.Flags&wire.FlagFUA != 0
	punch := h.Op == wire.OpZero && h.Flags&wire.FlagNoHole == 0
	m.Unlock()
	var err error
	if !punch {
		err = m.disk.Reserve(off, h.Length)
	}
	switch {
	case errors.Is(err, syscall.ENOSPC):
		m.Lock()
		return wire.Reply{}, 0, errNoSpace
	case err != nil:
	case h.Op == wire.OpZero:
		err = m.disk.Zero(off, h.Length, punch)
	case fua:
		err = m.disk.WriteDurable(r.Data, off)
	default:
		err = m.disk.WriteAt(r.Data, off)
	}
	m.Lock()
	if err != nil {
		return wire.Reply{}, 0, m.fail("write", err)
	}
	if fua && h.Op == wire.OpWrite {
		return wire.Reply{}, 0, nil
	}
	if m.flusher.written++; fua {
		err = m.flush()
	}
	return wire.Reply{}, 0, err
}
