package datapath

import (
	"cmp"
	"context"
	"sync/atomic"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/invariant"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// Submit gives a request its place in the order. It never blocks. What it sends leaves when b is
// flushed, or at once if b is nil.
//
// It calls no Done, so that the caller may hold a lock. If it reports that some request has
// finished, the caller must call Tell once it holds none.
func (p *Path) Submit(r *Request, b *sched.Batch) (finished bool) {
	p.mon.Lock()
	defer p.mon.Unlock()
	p.admit(r, b)
	return p.outbox.finished.len > 0
}

func (p *Path) admit(r *Request, b *sched.Batch) {
	defer invariant.Catch(p.rt, p.panicked)
	if p.gate.closing != nil && p.gate.ended == nil {
		p.reject(r, p.gate.closing)
		return
	}
	p.enqueue(r, b)
}

// Finish ends a request that has not been submitted. Tell must follow.
func (p *Path) Finish(r *Request, err error) {
	p.mon.Lock()
	defer p.mon.Unlock()
	p.reject(r, err)
}

// Tell calls Done for the requests that have finished.
func (p *Path) Tell(b *sched.Batch) {
	p.mon.Lock()
	p.unlockAndTell(b)
}

// Refusal returns the error, if any, with which all requests fail now, and whether that is for good.
func (p *Path) Refusal() (final bool, err error) {
	p.mon.Lock()
	defer p.mon.Unlock()
	return p.gate.ended != nil, p.gate.refusal()
}

// CheckRange says why a request does not lie within the pool as it is now.
func (p *Path) CheckRange(r *Request) error {
	p.mon.Lock()
	defer p.mon.Unlock()
	return p.checkRange(r)
}

// Epoch returns that of the last view.
func (p *Path) Epoch() uint64 {
	p.mon.Lock()
	defer p.mon.Unlock()
	return p.route.View.ID.Epoch
}

// Join sets the Done of some parts, so that the last to finish finishes the whole, with the first error.
func Join(whole *Request, parts []*Request) {
	var left atomic.Int64
	var first atomic.Pointer[error]
	left.Store(int64(len(parts)))
	done := func(err error, b *sched.Batch) {
		if err != nil {
			first.CompareAndSwap(nil, new(err))
		}
		stillOut := left.Add(-1)
		if stillOut > 0 {
			return
		}
		if failure := first.Load(); failure != nil {
			err = *failure
		}
		whole.Data = nil
		whole.Done(err, b)
	}
	for _, part := range parts {
		part.Done = done
	}
}

// Waiter waits for some requests.
type Waiter struct {
	mon   sched.Monitor
	left  int
	first error
}

// NewWaiter sets the Done of each request.
func NewWaiter(rt sched.Runtime, requests ...*Request) *Waiter {
	w := &Waiter{left: len(requests)}
	w.mon.Init(rt)
	done := w.done
	for _, r := range requests {
		r.Done = done
	}
	return w
}

func (w *Waiter) done(err error, _ *sched.Batch) {
	w.mon.Lock()
	defer w.mon.Unlock()
	w.first = cmp.Or(w.first, err)
	w.left--
	if w.left == 0 {
		w.mon.Broadcast()
	}
}

// Wait returns the first of their errors. If ctx ends first, they are left to finish.
func (w *Waiter) Wait(ctx context.Context) error {
	w.mon.Lock()
	defer w.mon.Unlock()
	if err := w.mon.Await(ctx, func() bool { return w.left == 0 }); err != nil {
		return err
	}
	return cmp.Or(w.first, ctx.Err())
}

// Do submits requests, and waits for them.
func (p *Path) Do(ctx context.Context, requests ...*Request) error {
	w := NewWaiter(p.rt, requests...)
	var b sched.Batch
	for _, r := range requests {
		p.Submit(r, &b)
	}
	p.Tell(&b)
	b.Flush()
	return w.Wait(ctx)
}
