package limit

import "github.com/rmr-nbd/rmr/pkg/rmr/internal/datapath"

// queue is first in, first out. It allocates only when it is longer than ever before.
type queue struct {
	requests []*datapath.Request
	head     int
	pushed   uint64 // in all
}

func (q *queue) empty() bool               { return q.head == len(q.requests) }
func (q *queue) oldest() *datapath.Request { return q.requests[q.head] }

func (q *queue) push(r *datapath.Request) {
	q.requests = append(q.requests, r)
	q.pushed++
}

func (q *queue) pop() *datapath.Request {
	r := q.oldest()
	q.head++
	if 2*q.head >= len(q.requests) {
		left := copy(q.requests, q.requests[q.head:])
		clear(q.requests[left:])
		q.requests = q.requests[:left]
		q.head = 0
	}
	return r
}
