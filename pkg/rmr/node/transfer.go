package node

import (
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/store"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// transfer does a read, a whole fetch or a recorded write that counts as running.
// It takes the cheapest way that the disk offers: at once, through the disk's queue,
// or on a goroutine of its own. The caller does not hold the lock.
func (m *member) transfer(h *wire.Header, r *rtrs.Incoming, b *sched.Batch) {
	try, start, slow := Disk.TryReadAt, Disk.StartReadAt, (*member).query
	if h.Op == wire.OpWrite {
		try, start, slow = Disk.TryWriteAt, Disk.StartWriteAt, (*member).apply
	}
	p, off := r.Buffer[:h.Length], store.DataOffset+h.Offset
	if try(m.disk, p, off) {
		m.transferred(h, r, b)
	} else if j := m.newJob(h, r); !start(m.disk, p, off, j.ended, b) {
		j.free()
		m.Lock()
		m.later(h, r, slow)
		m.Unlock()
	}
}

// end follows a job's time in the disk's queue.
func (j *job) end(err error, b *sched.Batch) {
	m, r, h := j.m, j.r, j.h
	if j.free(); err == nil {
		m.transferred(&h, r, b)
		return
	}
	m.Lock()
	defer m.Unlock()
	if h.Op != wire.OpWrite {
		m.later(&h, r, (*member).query) // which finds the bad block
		return
	}
	m.later(&h, r, func(*member, *wire.Header, *rtrs.Incoming) (wire.Reply, int, error) {
		defer m.leave()
		return wire.Reply{}, 0, m.fail("write", err)
	})
}

func (m *member) transferred(h *wire.Header, r *rtrs.Incoming, b *sched.Batch) {
	var reply wire.Reply
	n := int(h.Length)
	if h.Op == wire.OpFetch {
		n = comparer{}.pack(r.Buffer[:n], &reply)
	}
	m.Lock()
	switch h.Op {
	case wire.OpWrite:
		n = 0
		m.flusher.written++
	case wire.OpFetch:
		n = m.vouch(h, r.Buffer[:n], &reply)
	}
	m.leave()
	m.Unlock()
	answer(r, reply, n, nil, b)
}
