// Package datapath carries a pool's requests to its members and back. It is given
// a view, and reports the members that fail. It holds no policy: it never changes
// the view, and knows nothing of joins, assemblies or how members are found.
//
// A request waits in the queue (queue.go) and is cut into pieces (dispatch.go). Each
// piece takes a slot (slot.go), which sends it and collects the answers (read.go,
// write.go). All of that runs on the callers' and the transport's goroutines, under
// a lock of its own that nobody holds while waiting.
//
// When a member fails it becomes a suspect. It is sent nothing more, and the pieces
// that it owes an answer stay in their slots until the controller either sets a view
// without it, or suspends the path to assemble again.
package datapath

import (
	"errors"
	"fmt"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/invariant"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/link"
	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// ErrRange means that a request reaches beyond the end of the pool.
var ErrRange = errors.New("beyond the end of the pool")

// Config describes a data path.
type Config struct {
	Pool    string // for errors
	Runtime sched.Runtime
	Depth   int // the number of slots
	Share   int // the pool's share of each session
	Clock   link.Clock
	// Unflushed says that the client starts with writes that are not durable.
	Unflushed bool
}

// Route is a committed view, and the way to each of its active members.
type Route struct {
	View     wire.View
	Links    [wire.MaxMembers + 1]*link.Link
	Activity [wire.MaxMembers + 1]*link.Activity
}

// Path is the data path of one pool. Its methods are safe for concurrent use.
type Path struct {
	mon   sched.Monitor
	rt    sched.Runtime
	pool  string
	share int

	route   Route
	clock   link.Clock
	gate    gate
	members members
	queue   queue
	slots   slots
	ledger  ledger
	reader  reader
	meter   meter
	outbox  outbox
}

// gate says which requests may come in, and which may start.
type gate struct {
	open   bool // it has a view; otherwise it is suspended
	paused bool // writes wait
	// stalled says that nothing has finished since a suspension found pieces in flight.
	stalled bool

	slowPunch, slowZero bool

	closing error // new requests fail with it
	expired error // until the next view, all requests fail with it
	ended   error // for good
}

// refusal returns the error, if any, with which all requests fail.
func (g *gate) refusal() error {
	if g.ended != nil {
		return g.ended
	}
	return g.expired
}

// ledger numbers writes, and tells whether any needs a flush.
type ledger struct {
	last uint64 // the number of the last write
	// acked counts the acknowledged writes that need a flush, and flushed those that have had one.
	acked, flushed uint64
	retries        uint64
}

// New returns a suspended path.
func New(cfg Config) *Path {
	p := &Path{rt: cfg.Runtime, pool: cfg.Pool, share: cfg.Share, clock: cfg.Clock}
	p.mon.Init(cfg.Runtime)
	p.slots.depth = cfg.Depth
	if cfg.Unflushed {
		p.ledger.acked++
	}
	return p
}

func (p *Path) enqueue(r *Request, b *sched.Batch) {
	if err := p.gate.refusal(); err != nil {
		p.reject(r, err)
		return
	}
	r.progress = progress{queued: true}
	p.queue.waiting.push(r)
	p.dispatch(b)
}

func (p *Path) reject(r *Request, err error) {
	r.progress = progress{err: err}
	p.outbox.finished.push(r)
}

// panicked ends the path. The controller hears of it, and ends the rest of the pool.
func (p *Path) panicked(f *invariant.Failure) {
	p.members.news.Panic = f
	p.end(p.errorf("%w", f))
}

func (p *Path) errorf(format string, args ...any) error {
	return fmt.Errorf("pool %s: %w", p.pool, fmt.Errorf(format, args...))
}

// outbox holds the requests that have finished, until the lock is released.
type outbox struct {
	finished list
	couriers int // goroutines that are telling some
}

// unlockAndTell releases the lock, and calls Done for the requests that have finished.
func (p *Path) unlockAndTell(b *sched.Batch) {
	finished := p.outbox.finished.take()
	p.mon.Unlock()
	tell(finished, b)
}

// unlockForController leaves the telling to a goroutine of its own. The controller
// holds its lock, and Done may ask for the pool's status.
func (p *Path) unlockForController() {
	defer p.mon.Unlock()
	finished := p.outbox.finished.take()
	if finished == nil {
		return
	}
	p.outbox.couriers++
	p.rt.Go(func() {
		var b sched.Batch
		tell(finished, &b)
		b.Flush()
		p.mon.Lock()
		defer p.mon.Unlock()
		p.outbox.couriers--
		p.mon.Broadcast()
	})
}

func tell(r *Request, b *sched.Batch) {
	for r != nil {
		next := r.next // r is its owner's again from the call on
		r.Data = nil
		r.Done(r.err, b)
		r = next
	}
}
