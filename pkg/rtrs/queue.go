package rtrs

// requestQueue is first in, first out. It is linked through the requests, and
// so allocates nothing.
type requestQueue struct{ head, tail *Request }

func (q *requestQueue) empty() bool { return q.head == nil }

func (q *requestQueue) push(r *Request) {
	r.next = nil
	if q.empty() {
		q.head = r
	} else {
		q.tail.next = r
	}
	q.tail = r
}

// pop needs a queue that is not empty.
func (q *requestQueue) pop() *Request {
	r := q.head
	q.unlink(nil, r)
	return r
}

// remove reports whether r was in the queue. It touches r only if it was.
func (q *requestQueue) remove(r *Request) bool {
	var before *Request
	for at := q.head; at != nil; at = at.next {
		if at == r {
			q.unlink(before, r)
			return true
		}
		before = at
	}
	return false
}

// unlink takes out r, which follows before, or is the head if before is nil.
func (q *requestQueue) unlink(before, r *Request) {
	if before == nil {
		q.head = r.next
	} else {
		before.next = r.next
	}
	if q.tail == r {
		q.tail = before
	}
	r.next = nil
}
