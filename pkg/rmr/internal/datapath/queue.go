package datapath

import (
	"slices"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/knockout"
)

// maxBlocked bounds the requests that others may pass, since each of those is compared
// with all of them.
const maxBlocked = 128

// queue holds the requests that have bytes without a slot. They get their turns in order.
// One that cannot start although a slot is free is blocked: it overlaps a piece in flight,
// or writes are paused, or the zeroings have their share of the slots. Later requests pass it,
// unless they depend on it.
type queue struct {
	waiting list
	blocked []*Request // oldest first
}

func (q *queue) empty() bool { return q.waiting.len == 0 && len(q.blocked) == 0 }

func (q *queue) takeBlocked(i int) *Request {
	r := q.blocked[i]
	q.blocked = slices.Delete(q.blocked, i, i+1)
	return r
}

// takeOldest needs a queue that is not empty.
func (q *queue) takeOldest() *Request {
	if len(q.blocked) > 0 {
		return q.takeBlocked(0)
	}
	return q.waiting.pop()
}

// mayPass reports whether a piece of r may start before some earlier requests. Zeroings keep
// their order even if they do not overlap, or a slow one could wait for ever.
func mayPass(earlier []*Request, r *Request, piece span) bool {
	for _, e := range earlier {
		if e.Op.zeroes() && r.Op.zeroes() {
			return false
		}
		if mustKeepOrder(e.unsent(), e.Op.Changes(), piece, r.Op.Changes()) && !knockout.Off(knockout.OverlapsKeepOrder) {
			return false
		}
	}
	return true
}

// list is first in, first out. A request is in at most one.
type list struct {
	head, tail *Request
	len        int
}

func (l *list) push(r *Request) {
	r.next = nil
	if l.head == nil {
		l.head = r
	} else {
		l.tail.next = r
	}
	l.tail = r
	l.len++
}

func (l *list) pop() *Request {
	r := l.head
	l.head = r.next
	l.len--
	return r
}

// take empties the list, and returns its first request.
func (l *list) take() *Request {
	head := l.head
	*l = list{}
	return head
}
