package rmr

import (
	"context"
	"math"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/datapath"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// Op is the kind of a request.
type Op uint8

// The kinds of request.
const (
	OpRead Op = iota
	OpWrite
	// OpFlush makes every write that has been acknowledged durable.
	OpFlush
	// OpZero makes a range read as zeros, and gives its space back unless NoHole is set.
	OpZero
	// OpTrim says that a range is no longer needed. It is OpZero if every member's disk
	// can give the space back, and otherwise does nothing. It never takes space, and so
	// leaves alone what a snapshot still shares with the pool.
	OpTrim
)

// Request is one operation, of any size and alignment. It belongs to the pool
// from Submit until Done is called, and can then be used again.
type Request struct {
	Op     Op
	Offset int64
	// Length is that of the range to zero or trim.
	Length int64
	// Data is read into, or written. Memory from rtrs.Endpoint.Alloc goes over
	// RDMA without a copy.
	Data []byte
	// FUA makes a write or zeroing durable before it is acknowledged.
	FUA    bool
	NoHole bool
	// Fast makes OpZero fail at once with syscall.ENOTSUP, and change nothing, if a
	// member's disk would have to write the zeros, or a snapshot needs a copy first.
	Fast bool
	// Done is called once, perhaps before Submit returns. It must not block.
	Done func(err error, b *sched.Batch)

	inner datapath.Request
}

// Submit starts a request. It never blocks. What it sends leaves when b is
// flushed, or at once if b is nil.
func (p *Pool) Submit(r *Request, b *sched.Batch) {
	in := &r.inner
	*in = datapath.Request{Offset: r.Offset, FUA: r.FUA, Done: r.Done}
	switch r.Op {
	case OpRead:
		in.Op = datapath.Read
		in.SetData(r.Data)
	case OpWrite:
		in.Op = datapath.Write
		in.SetData(r.Data)
	case OpFlush:
		in.Op = datapath.Flush
		in.Offset = 0
	case OpZero:
		in.Op = datapath.Zero
		in.Length = r.Length
		in.NoHole = r.NoHole
		in.Fast = r.Fast
	case OpTrim:
		in.Op = datapath.Trim
		in.Length = r.Length
	default:
		r.Done(p.errorf("unknown operation %d", r.Op), b)
		return
	}
	p.submit(in, b)
}

func (p *Pool) submit(r *datapath.Request, b *sched.Batch) {
	// A flush claims the pool too, since its client may have written through a gateway that has crashed.
	if p.migration != nil {
		p.migration.startClaim()
	}
	p.limiter.Submit(r, b)
}

func (p *Pool) do(r *datapath.Request) error {
	waiter := datapath.NewWaiter(p.client.rt, r)
	p.submit(r, nil)
	return waiter.Wait(context.Background())
}

func (p *Pool) transfer(op datapath.Op, data []byte, off int64) (int, error) {
	r := &datapath.Request{Op: op, Offset: off}
	r.SetData(data)
	if err := p.do(r); err != nil {
		return 0, err
	}
	return len(data), nil
}

// ReadAt reads all of data or fails. A read beyond the end fails with ErrRange.
func (p *Pool) ReadAt(data []byte, off int64) (int, error) {
	return p.transfer(datapath.Read, data, off)
}

// WriteAt writes to every active member. The data is durable after Flush.
func (p *Pool) WriteAt(data []byte, off int64) (int, error) {
	return p.transfer(datapath.Write, data, off)
}

// Flush makes every write that has been acknowledged durable.
func (p *Pool) Flush() error { return p.do(&datapath.Request{Op: datapath.Flush}) }

// Zero makes a range read as zeros, and gives its space back.
func (p *Pool) Zero(off, n int64) error {
	return p.do(&datapath.Request{Op: datapath.Zero, Offset: off, Length: n})
}

// Extent reports whether the byte at off lies in a hole, which reads as zeros,
// and for how many bytes that stays so: at least 1, and at most limit.
func (p *Pool) Extent(off, limit int64) (n int64, hole bool, err error) {
	if err := p.checkLimit(limit); err != nil {
		return 0, false, err
	}
	r := datapath.NewExtent(off, min(limit, math.MaxInt32+1))
	if err := p.do(r); err != nil {
		return 0, false, err
	}
	n, hole = r.Extent()
	return n, hole, nil
}

func (p *Pool) checkLimit(limit int64) error {
	if limit <= 0 {
		return p.errorf("the limit of an extent must be positive")
	}
	return nil
}
