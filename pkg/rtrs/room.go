package rtrs

import "sync/atomic"

// leastSpareCost bounds the number of spare connections, however small their buffers are.
const leastSpareCost = 1 << 20

// booking is what one connection takes of a server's room.
type booking struct {
	bytes int64
	spare bool
}

func newBooking(buffers int64, spare bool) booking {
	if spare {
		return booking{bytes: max(buffers, leastSpareCost), spare: true}
	}
	return booking{bytes: buffers}
}

// room counts a server's connections and their memory against its limits. Spare connections
// have a limit of their own, so that they never keep another client out.
type room struct {
	limits      *Limits
	connections int          // guarded by the server's lock, as are check, take and leave
	reserved    atomic.Int64 // bytes that count against Limits.Memory
	spare       atomic.Int64 // and those against Limits.SpareMemory
}

func (r *room) takesSpares() bool { return r.limits.SpareMemory > 0 }

// check refuses a connection that would pass a limit.
func (r *room) check(b booking) error {
	if b.spare {
		return r.checkSpare(b)
	}
	if r.connections >= r.limits.Connections {
		return refuse(refuseLimit, "the server has its limit of %d connections; use fewer paths or clients", r.limits.Connections)
	}
	left := r.limits.Memory - r.reserved.Load()
	if b.bytes > left {
		return refuse(refuseLimit, "the connection needs %d KiB of buffers, and the server has %d of its %d KiB left; lower the queue depth, or use fewer paths",
			b.bytes>>10, max(left, 0)>>10, r.limits.Memory>>10)
	}
	return nil
}

func (r *room) checkSpare(b booking) error {
	if b.bytes > r.limits.SpareMemory-r.spare.Load() {
		return refuse(refuseSpare, "the server has no room for another spare connection")
	}
	return nil
}

func (r *room) take(b booking) {
	if !b.spare {
		r.connections++
	}
	r.account(b).Add(b.bytes)
}

// leave follows a connection's end. Its memory stays taken until free.
func (r *room) leave(b booking) {
	if !b.spare {
		r.connections--
	}
}

func (r *room) free(b booking) { r.account(b).Add(-b.bytes) }

func (r *room) account(b booking) *atomic.Int64 {
	if b.spare {
		return &r.spare
	}
	return &r.reserved
}
