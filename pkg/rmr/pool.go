package rmr

// One lock guards a pool. Unexported methods expect it to be held, and those that
// wait release it meanwhile.
//
// The data path (dispatch.go, slot.go) runs on the callers' and the transport's
// goroutines, and holds no policy: when a member fails it marks it a suspect and
// waits. Everything that changes the view (steer.go, assemble.go, join.go,
// members.go) is straight-line code that takes turns.

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/rs/zerolog"

	"github.com/rmr-nbd/rmr/pkg/rmr/internal/wire"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
	"github.com/rmr-nbd/rmr/pkg/sched"
)

// PoolConfig says which pool to open, and how.
type PoolConfig struct {
	Name string
	// Members holds the paths of some members, in any order. The rest are found
	// through them.
	Members [][]rtrs.Addr
	// ID, if not zero, is the identity that the pool must have.
	ID ID
	// Takeover fences a gateway that is serving the pool.
	Takeover bool
	// Resumed says that a client is still attached from an earlier gateway on
	// this host, and so may have writes that were not flushed.
	Resumed bool
	// WaitTimeout is how long too few members may be up before requests fail
	// with ErrUnavailable. With 0 they wait for ever.
	WaitTimeout time.Duration
	// OnChange is called after each change of the pool's or a member's state, in
	// order, on a goroutine of its own. It must not call Close.
	OnChange func(Status)
}

// Pool is an open pool. Its methods are safe for concurrent use.
type Pool struct {
	mon     sched.Monitor
	client  *Client
	cfg     PoolConfig
	rt      sched.Runtime
	log     zerolog.Logger
	timeout time.Duration
	pace    time.Duration // scales the waits that do not depend on a disk's speed
	gateway uint64

	shape wire.Shape
	// view is the last committed one or, until the pool has served, the newest seen.
	view     wire.View
	next     wire.ViewID // the last number given to a view
	contacts []*contact
	legs     [wire.MaxMembers + 1]leg
	serial   uint64 // orders probes and joins

	served     bool
	assembled  bool
	paused     bool
	turn       bool // somebody is changing the view
	enlistBusy bool // somebody is adding or replacing a member
	suspects   wire.Set
	lost       wire.Set // seen to lose their caches since they joined
	closing    bool
	closed     bool
	err        error // why it has ended
	closeErr   error
	tasks      int

	io       ioState
	clock    clock
	assembly assembly
	edits    edits
	news     news
}

func (c *Client) newPool(cfg PoolConfig) (*Pool, error) {
	if err := CheckName(cfg.Name); err != nil {
		return nil, err
	}
	if len(cfg.Members) == 0 {
		return nil, fmt.Errorf("pool %s: no member is named; give the address of at least one", cfg.Name)
	}
	p := &Pool{
		client: c, cfg: cfg, rt: c.rt, log: c.cfg.Log.With().Str("pool", cfg.Name).Logger(),
		timeout: c.cfg.IOTimeout, pace: min(c.cfg.IOTimeout, defaultTimeout), gateway: c.rt.Uint64() | 1, clock: newClock(c.cfg.IOTimeout),
	}
	p.mon.Init(c.rt)
	p.shape.Pool = wire.ID(cfg.ID)
	for _, paths := range cfg.Members {
		named, err := p.contact(rtrs.FormatPaths(paths))
		if err != nil {
			p.dispose()
			return nil, p.errorf("%w", err)
		}
		named.named = true
	}
	return p, nil
}

// Open returns at once, and assembles the pool in the background. Requests wait for that.
func (c *Client) Open(cfg PoolConfig) (*Pool, error) {
	p, err := c.newPool(cfg)
	if err != nil {
		return nil, err
	}
	if c.open.Add(1) > int64(c.cfg.Pools) {
		c.open.Add(-1)
		p.dispose()
		return nil, p.errorf("the client was made for %d pools at a time", c.cfg.Pools)
	}
	p.mon.Lock()
	defer p.mon.Unlock()
	if cfg.Resumed {
		p.io.acked++
	}
	p.assembly.since, p.assembly.reason = p.rt.Now(), "asking the members"
	p.spawn(p.steer)
	p.spawn(p.keepTime)
	p.spawn(p.recruit)
	return p, nil
}

// Wait returns when the pool serves, or why it never will.
func (p *Pool) Wait(ctx context.Context) error {
	p.mon.Lock()
	defer p.mon.Unlock()
	return p.await(ctx, p.settled)
}

// Ended waits until the pool has ended for good, and returns why, or ctx's error.
func (p *Pool) Ended(ctx context.Context) error {
	p.mon.Lock()
	defer p.mon.Unlock()
	return p.await(ctx, func() bool { return false })
}

// await waits until ready, unless the pool or ctx ends.
func (p *Pool) await(ctx context.Context, ready func() bool) error {
	err := p.mon.Await(ctx, func() bool { return p.err != nil || ready() })
	switch {
	case p.err != nil:
		return p.err
	case err != nil && !p.assembled:
		return p.errorf("%s: %w", p.assembly.reason, err)
	}
	return err
}

// Close finishes the requests that it can, flushes, and lets go of the members.
// It returns an error if acknowledged writes are left unflushed.
func (p *Pool) Close() (err error) {
	p.mon.Lock()
	if p.closing {
		p.mon.Until(func() bool { return p.closed })
		defer p.mon.Unlock()
		return p.closeErr
	}
	p.closing = true
	if p.served && p.err == nil && !p.windDown() && p.io.unflushed() {
		err = p.errorf("closed without a last flush: %s", p.assembly.reason)
	}
	p.closeErr = err
	p.end(p.errorf("%w", ErrClosed))
	p.deliver()
	p.mon.Until(func() bool { return len(p.io.busy) == 0 && p.tasks == 0 })
	p.release(p.contacts...)
	p.mon.Unlock()
	p.dispose()
	p.client.open.Add(-1)
	return err
}

// windDown leaves the members with nothing in doubt, and reports whether it could.
func (p *Pool) windDown() bool {
	drain := func() bool {
		p.mon.Within(maxExtensions*p.timeout, func() bool { return p.io.idle() || p.err != nil || p.assembly.blocked })
		return p.io.idle() && p.assembled
	}
	if !drain() {
		return false
	}
	p.enqueue(&Request{Op: OpFlush, Done: func(error, *sched.Batch) {}}, nil)
	if p.deliver(); !drain() {
		return false
	}
	// The second round passes on the marks that the first has raised.
	for range 2 {
		_, _ = p.each(p.view.Active, func(id int) error { p.poll(id, true); return nil })
	}
	return !p.io.unflushed()
}

// dispose gives the links back. The caller does not hold the lock.
func (p *Pool) dispose() {
	p.mon.Lock()
	if p.err == nil {
		p.err = ErrClosed
	}
	p.mon.Broadcast()
	p.mon.Until(func() bool { return p.tasks == 0 })
	contacts := p.contacts
	p.mon.Unlock()
	for _, c := range contacts {
		c.link.Put()
	}
	p.mon.Lock()
	defer p.mon.Unlock()
	p.closed = true
	p.mon.Broadcast()
}

// end stops the pool for good.
func (p *Pool) end(why error) {
	if p.err != nil {
		return
	}
	p.err = why
	p.halt()
	p.failAll(why)
	if !errors.Is(why, ErrClosed) {
		p.announce()
	}
	p.mon.Broadcast()
}

// spawn runs f with the lock held, on a goroutine that Close waits for.
func (p *Pool) spawn(f func()) {
	p.tasks++
	p.rt.Go(func() {
		p.mon.Lock()
		defer p.mon.Unlock()
		f()
		p.deliver()
		p.tasks--
		p.mon.Broadcast()
	})
}

// each runs f for some members side by side, and returns those for which it
// failed, with the first of their errors.
func (p *Pool) each(ids wire.Set, f func(id int) error) (failed wire.Set, first error) {
	left := ids
	for id := range ids.All() {
		p.spawn(func() {
			if err := f(id); err != nil {
				if failed |= wire.One(id); failed.First() == id {
					first = fmt.Errorf("%s: %w", p.nameOf(id), err)
				}
			}
			left &^= wire.One(id)
		})
	}
	p.mon.Until(func() bool { return left == 0 })
	return failed, first
}

// sleep waits for d, and reports whether the pool is still running.
func (p *Pool) sleep(d time.Duration) bool {
	return !p.mon.Within(d, func() bool { return p.err != nil })
}

func (p *Pool) errorf(format string, args ...any) error {
	return fmt.Errorf("pool %s: %w", p.cfg.Name, fmt.Errorf(format, args...))
}

func (p *Pool) nameOf(id int) string { return fmt.Sprintf("member %d (%s)", id, p.addressOf(id)) }

func (p *Pool) addressOf(id int) string {
	if c := p.legs[id].contact; c != nil {
		return c.link.Addr()
	}
	return p.view.Members[id].Addr
}
