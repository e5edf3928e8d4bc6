package node

import (
	"fmt"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/store"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

var errIncomplete = wire.Refuse(wire.Unjoined, "the member has no complete copy")

// startQuery takes a request that changes no data. The caller does not hold the lock.
func (m *member) startQuery(h *wire.Header, r *rtrs.Incoming, b *sched.Batch) {
	m.Lock()
	if err := m.admitQuery(h); err != nil {
		m.Unlock()
		answer(r, wire.Reply{}, 0, err, b)
		return
	}
	m.running++
	if h.Op == wire.OpRead {
		m.load.requests++
		m.counters.Reads++
		m.counters.ReadBytes += uint64(h.Length)
	}
	if h.Op == wire.OpRead || fetchesWhole(h) {
		m.Unlock()
		m.transfer(h, r, b)
		return
	}
	m.later(h, r, (*member).query)
	m.Unlock()
}

func fetchesWhole(h *wire.Header) bool { return h.Op == wire.OpFetch && h.Flags&wire.FlagWhole != 0 }

func (m *member) admitQuery(h *wire.Header) error {
	if err := m.admit(h.View); err != nil || h.Op == wire.OpFlush {
		return err
	}
	if !m.state.View.Complete.Has(m.self) {
		return errIncomplete
	}
	// A store that was dropped before the asker joined does not know it, and lacks writes.
	if (h.Op == wire.OpFetch || h.Op == wire.OpHole) && m.state.View.ID.Seq < h.Count {
		return errIncomplete
	}
	switch h.Op {
	case wire.OpRead, wire.OpFetch:
		return m.checkRange(h, wire.MaxPiece)
	case wire.OpHash:
		return m.checkRange(h, wire.MaxHash)
	case wire.OpExtent, wire.OpHole:
		return m.checkRange(h, m.shape.Size)
	}
	return wire.Refuse(wire.Unsupported, "unknown operation %d", h.Op)
}

// query does the disk's part of a request that counts as running.
func (m *member) query(h *wire.Header, r *rtrs.Incoming) (reply wire.Reply, n int, err error) {
	defer m.leave()
	if h.Op == wire.OpFlush {
		m.counters.Flushes++
		return reply, 0, m.flush()
	}
	rest := m.shape.Size - h.Offset
	m.Unlock()
	switch h.Op {
	case wire.OpRead:
		n, err = int(h.Length), m.readData(r.Buffer[:h.Length], h.Offset)
	case wire.OpExtent:
		reply.Length, reply.Hole, err = m.disk.Extent(store.DataOffset+h.Offset, h.Length)
	case wire.OpHole:
		reply.Length = m.holeAt(h.Offset, h.Length)
	case wire.OpHash:
		reply.Length = m.holeAt(h.Offset, rest)
		n, err = m.hashRange(h, r, reply.Length)
	case wire.OpFetch:
		reply.Length = m.holeAt(h.Offset, rest)
		n, err = m.differences(h, r, &reply)
	}
	m.Lock()
	if wire.CodeOf(err) == wire.Invalid {
		return reply, 0, err
	}
	if err != nil {
		if m.counters.Errors++; m.counters.Errors&(m.counters.Errors-1) == 0 {
			m.log.Error().Err(err).Int64("offset", h.Offset).Uint64("errors", m.counters.Errors).Msg("cannot read")
		}
		return reply, 0, wire.Refuse(wire.ReadFailed, "cannot read %v", err)
	}
	if h.Op == wire.OpFetch || h.Op == wire.OpHole {
		n = m.vouch(h, r.Buffer[:n], &reply)
	}
	return reply, n, nil
}

// vouch completes the answer to a peer, and returns its length. The table is read
// after the data, so it lists every write that the data may show.
func (m *member) vouch(h *wire.Header, data []byte, reply *wire.Reply) int {
	reply.Busy = m.load.busy(m.rt.Now())
	return len(m.table.appendTouching(data, m.chunksOf(h.Offset, h.Length), h.Count))
}

// readData names the first block that fails, so that an operator can overwrite
// it. It needs no lock.
func (m *member) readData(p []byte, off int64) error {
	if m.disk.ReadAt(p, store.DataOffset+off) == nil {
		return nil
	}
	for at := 0; at < len(p); at += wire.HashBlock {
		block := p[at:min(at+wire.HashBlock, len(p))]
		if err := m.disk.ReadAt(block, store.DataOffset+off+int64(at)); err != nil {
			return fmt.Errorf("%d bytes at pool offset %d: %w", len(block), off+int64(at), err)
		}
	}
	return nil
}

// holeAt returns the length of the hole at off, or 0. It needs no lock.
func (m *member) holeAt(off, limit int64) int64 {
	// Data is soon seen to begin, and takes long to measure.
	if _, hole, err := m.disk.Extent(store.DataOffset+off, 1); err != nil || !hole {
		return 0
	}
	if n, hole, err := m.disk.Extent(store.DataOffset+off, limit); err == nil && hole {
		return n
	}
	return 0
}
