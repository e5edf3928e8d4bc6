package datapath

// maxSetAside bounds the zeroings that other requests may pass, since each of those
// is compared with all of them.
const maxSetAside = 128

// queue holds the requests that have bytes without a slot. They start in order, with
// one exception: a zeroing can take long, so one that has used up its share of the
// slots is set aside, and the requests that do not overlap it pass.
type queue struct {
	waiting, setAside list
}

func (q *queue) empty() bool { return q.waiting.len == 0 && q.setAside.len == 0 }

// overlapsSetAside reports whether an earlier zeroing has yet to reach a part of s.
func (q *queue) overlapsSetAside(s span) bool {
	for r := q.setAside.head; r != nil; r = r.next {
		if r.unsent().overlaps(s) {
			return true
		}
	}
	return false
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
