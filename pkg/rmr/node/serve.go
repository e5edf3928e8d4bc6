package node

import (
	"sync"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// serve runs on a connection's goroutine. It finishes there what the cache can
// take at once, and leaves the rest to the disk's queue or a goroutine each, so
// that a slow disk sees many requests and holds up no other store.
func (n *Node) serve(r *rtrs.Incoming, b *sched.Batch) {
	var h wire.Header
	if err := h.Parse(r.Header); err != nil {
		answer(r, wire.Reply{}, 0, err, b)
		return
	}
	if len(r.Buffer) < wire.MaxData {
		answer(r, wire.Reply{}, 0, wire.Refuse(wire.Invalid, "the session's buffers are too small"), b)
		return
	}
	if h.Op.Control() {
		n.control(h, r, b)
		return
	}
	m := n.byStore(h.Store)
	switch {
	case m == nil:
		answer(r, wire.Reply{}, 0, errNoSuchStore, b)
	case h.Op == wire.OpWrite || h.Op == wire.OpZero:
		m.startChange(&h, r, b)
	default:
		m.startQuery(&h, r, b)
	}
}

func answer(r *rtrs.Incoming, reply wire.Reply, n int, err error, b *sched.Batch) {
	// The request's header has been parsed, and reusing it spares an allocation.
	header := reply.Append(r.Header[:0], err)
	r.Reply(header, n, b)
}

// job is a request on a goroutine of its own, or in the disk's queue.
type job struct {
	m    *member
	r    *rtrs.Incoming
	h    wire.Header
	work func(m *member, h *wire.Header, r *rtrs.Incoming) (wire.Reply, int, error)
	// Bound once, to spare an allocation each time.
	run   func()
	ended func(error, *sched.Batch)
}

var jobs sync.Pool

func (m *member) newJob(h *wire.Header, r *rtrs.Incoming) *job {
	j, _ := jobs.Get().(*job)
	if j == nil {
		j = new(job)
		j.run, j.ended = j.do, j.end
	}
	j.m, j.r, j.h = m, r, *h
	return j
}

func (j *job) free() {
	j.m, j.r = nil, nil
	jobs.Put(j)
}

// later has work called with the lock held, and its result answered.
func (m *member) later(h *wire.Header, r *rtrs.Incoming, work func(*member, *wire.Header, *rtrs.Incoming) (wire.Reply, int, error)) {
	j := m.newJob(h, r)
	j.work = work
	m.tasks++
	m.rt.Go(j.run)
}

func (j *job) do() {
	m, r := j.m, j.r
	m.Lock()
	reply, n, err := j.work(m, &j.h, r)
	m.endTask()
	m.Unlock()
	j.free()
	if err != nil {
		n = 0
	}
	answer(r, reply, n, err, nil)
}

var errRange = wire.Refuse(wire.Invalid, "the range is empty, too long, or beyond the end of the pool")

func (m *member) checkRange(h *wire.Header, limit int64) error {
	if h.Length <= 0 || h.Length > limit || h.Offset+h.Length > m.shape.Size {
		return errRange
	}
	return nil
}
