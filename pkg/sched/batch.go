package sched

import "slices"

// Flusher is an output queue. Implement it on a pointer.
type Flusher interface {
	// Flush starts sending what is queued. It must not block.
	Flush()
}

// Batch lets many requests share one system call or doorbell. A goroutine that
// reads requests passes its Batch down with each, the layers below queue their
// output and [Batch.Add] the queue, and the reader calls [Batch.Flush] before it
// blocks. A Batch belongs to one goroutine and is never kept by a callee.
// A nil *Batch sends at once.
type Batch struct {
	queues []Flusher
}

// Add has f flushed when the batch ends. Call it without holding f's locks.
func (b *Batch) Add(f Flusher) {
	if b == nil {
		f.Flush()
		return
	}
	if !slices.Contains(b.queues, f) {
		b.queues = append(b.queues, f)
	}
}

// Flush flushes every queue added since the last call.
func (b *Batch) Flush() {
	if b == nil {
		return
	}
	for i := 0; i < len(b.queues); i++ {
		f := b.queues[i]
		b.queues[i] = nil
		f.Flush()
	}
	b.queues = b.queues[:0]
}
