package hold

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

const (
	// holdTimeouts is for how many I/O time-outs a call waits for a pool's gateway. It takes one to drop a silent member.
	holdTimeouts = 3
	// retryPatience is how long a pool may be between two holders, and retryPause the first time between looks.
	retryPatience = 2 * time.Second
	retryPause    = 20 * time.Millisecond
)

// Broker leads a daemon's calls to the gateways of any pools. It holds a pool in the daemon's own
// gateway, for as long as any call uses it and no longer, since no host can serve it meanwhile.
type Broker struct {
	// Patience is how long a call waits for a gateway. Change it only while no call is under way.
	Patience time.Duration
	gateway  *gateway.Gateway

	mu      sync.Mutex
	entries map[string]*entry
}

// entry is what the broker knows of a pool while any call wants it.
type entry struct {
	calls int // guarded by Broker.mu

	turn  chan struct{} // has a token while a call looks for the gateway, or changes users
	users int           // the broker's gateway has the pool unless this is 0
}

// Pool says which pool a call is for.
type Pool struct {
	Name    string
	Members [][]rtrs.Addr
	// Evict, if set, is a host from which the pool is taken first if that has it, dead or alive.
	Evict string
}

// NewBroker takes a gateway that is [gateway.Config.Dynamic], and to which nobody else adds pools.
func NewBroker(g *gateway.Gateway, ioTimeout time.Duration) *Broker {
	return &Broker{Patience: holdTimeouts * max(ioTimeout, 5*time.Second), gateway: g, entries: map[string]*entry{}}
}

// Run makes a call to the pool's gateway. It disturbs none but that of [Pool.Evict],
// and fails with [rmr.ErrHeld] while that of an assigned host is away.
func (b *Broker) Run(ctx context.Context, pool Pool, call Call) error {
	r := brokerRoute{Pool: pool, entry: b.enter(pool.Name), gateway: b.gateway}
	defer b.leave(pool.Name, r.entry)
	ctx, cancel := context.WithTimeout(ctx, b.Patience)
	defer cancel()
	open := func() (l lease, err error) {
		err = WhileHeld(ctx, func() (err error) {
			l, err = r.openInTurn(ctx)
			return err
		})
		return l, err
	}
	return run(ctx, r, open, call)
}

// WhileHeld repeats a step for a short while, if it meets a gateway that may be just starting or ending.
func WhileHeld(ctx context.Context, step func() error) error {
	deadline := time.Now().Add(retryPatience)
	for pause := retryPause; ; pause *= 2 {
		err := step()
		if !errors.Is(err, rmr.ErrHeld) || time.Now().Add(pause).After(deadline) {
			return err
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(pause):
		}
	}
}

func (b *Broker) enter(pool string) *entry {
	b.mu.Lock()
	defer b.mu.Unlock()
	e := b.entries[pool]
	if e == nil {
		e = &entry{turn: make(chan struct{}, 1)}
		b.entries[pool] = e
	}
	e.calls++
	return e
}

func (b *Broker) leave(pool string, e *entry) {
	b.mu.Lock()
	defer b.mu.Unlock()
	e.calls--
	if e.calls == 0 {
		delete(b.entries, pool)
	}
}

// brokerRoute is the [route] of one call.
type brokerRoute struct {
	Pool
	*entry
	gateway *gateway.Gateway
}

// openInTurn lets one call at a time look for the gateway, so that none relays to a hold that is about to end.
func (r brokerRoute) openInTurn(ctx context.Context) (lease, error) {
	select {
	case r.turn <- struct{}{}:
	case <-ctx.Done():
		return lease{}, fmt.Errorf("pool %s: another call is still waiting for its gateway: %w", r.Name, ctx.Err())
	}
	defer func() { <-r.turn }()
	switch {
	case r.users > 0:
		return r.share(ctx)
	case r.Evict != "":
		return holdOrRelay(ctx, r)
	}
	return relayOrHold(ctx, r)
}

func (r brokerRoute) relay(ctx context.Context) (lease, error) {
	return relayThrough(ctx, r.gateway.Client(), r.Name, r.Members)
}

// hold needs the turn, and waits until the pool serves.
func (r brokerRoute) hold(ctx context.Context) (lease, error) {
	if err := r.gateway.Add(ctx, gateway.PoolConfig{Name: r.Name, Members: r.Members, Evict: r.Evict, IgnoreDevices: true}); err != nil {
		return lease{}, err
	}
	l, err := r.share(ctx)
	if err != nil {
		r.letGo()
	}
	return l, err
}

// share adds a user to a pool that is held here. It needs the turn.
func (r brokerRoute) share(ctx context.Context) (lease, error) {
	own, err := r.gateway.Await(ctx, r.Name)
	if err != nil {
		return lease{}, err
	}
	r.users++
	return lease{own, r.endUse}, nil
}

func (r brokerRoute) endUse(failure error) error {
	r.turn <- struct{}{}
	defer func() { <-r.turn }()
	r.users--
	if r.users == 0 {
		r.letGo()
	}
	return failure
}

func (r brokerRoute) letGo() {
	// The pool has no device that could stay, and each command has flushed what it wrote.
	_ = r.gateway.Remove(context.Background(), r.Name, true)
}
