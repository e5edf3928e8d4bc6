package node

import (
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/store"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// transfer does a read, or a recorded write, that counts as running. It takes the
// cheapest way that the disk offers: at once, through the disk's queue, or on a
// goroutine of its own. The caller does not hold the lock.
func (m *member) transfer(h *wire.Header, r *rtrs.Incoming, b *sched.Batch) {
	p, off, writes := r.Buffer[:h.Length], store.DataOffset+h.Offset, h.Op == wire.OpWrite
	if writes && m.disk.TryWriteAt(p, off) || !writes && m.disk.TryReadAt(p, off) {
		m.transferred(h, r, true, b)
		return
	}
	j := m.newJob(h, r)
	if writes && !m.disk.StartWriteAt(p, off, j.ended, b) || !writes && !m.disk.StartReadAt(p, off, j.ended, b) {
		j.end(false, b)
	}
}

// end follows a job's time in the disk's queue.
func (j *job) end(ok bool, b *sched.Batch) {
	m, r, h := j.m, j.r, j.h
	j.free()
	m.transferred(&h, r, ok, b)
}

// transferred answers, or else takes the slow way, which also finds out what is wrong.
func (m *member) transferred(h *wire.Header, r *rtrs.Incoming, ok bool, b *sched.Batch) {
	n, slow := int(h.Length), (*member).query
	if h.Op == wire.OpWrite {
		n, slow = 0, (*member).apply
	}
	m.Lock()
	if !ok {
		m.later(h, r, slow)
		m.Unlock()
		return
	}
	if h.Op == wire.OpWrite {
		m.flusher.written++
	}
	m.leave()
	m.Unlock()
	answer(r, wire.Reply{}, n, nil, b)
}
