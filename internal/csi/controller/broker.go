package controller

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/rmr-nbd/rmr/internal/control"
	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

const (
	// holdTimeouts is for how many I/O time-outs a call waits for a pool's gateway. It takes one to drop a silent member.
	holdTimeouts = 3
	// retryPatience is how long a pool may be between two holders, and retryPause the time between looks.
	retryPatience = 2 * time.Second
	retryPause    = 20 * time.Millisecond
)

// broker leads a call to a pool's gateway. If no host has one, it holds the pool in the
// controller's own, for as long as any call uses it and no longer: no node can stage it meanwhile.
type broker struct {
	gateway  *gateway.Gateway
	patience time.Duration

	mu      sync.Mutex
	entries map[string]*entry
}

// entry is what the broker knows of a pool while any call wants it.
type entry struct {
	calls int // guarded by broker.mu

	turn   chan struct{} // has a token while a call looks at the fields below
	users  int           // the gateway has the pool unless this is 0
	socket control.Socket
}

func newBroker(g *gateway.Gateway, ioTimeout time.Duration) *broker {
	return &broker{gateway: g, patience: holdTimeouts * max(ioTimeout, 5*time.Second), entries: map[string]*entry{}}
}

// with runs f against the pool's gateway, on whichever host that is. It disturbs no
// gateway, and fails with [rmr.ErrHeld] while that of an assigned host is away.
func (b *broker) with(ctx context.Context, v volume, f func(*holder) error) error {
	return b.run(ctx, v, func(ctx context.Context, e *entry) (lease, error) { return b.findOrHold(ctx, e, v) }, f)
}

// evicting is with, but first takes the pool from one host if that has it, dead or alive.
func (b *broker) evicting(ctx context.Context, v volume, host string, f func(*holder) error) error {
	return b.run(ctx, v, func(ctx context.Context, e *entry) (lease, error) { return b.evictOrFind(ctx, e, v, host) }, f)
}

// lease is one call's way to a gateway, until it calls end.
type lease struct {
	socket control.Socket
	end    func()
}

// opener gets a lease on a pool that the controller does not hold yet. It has the entry's turn.
type opener func(context.Context, *entry) (lease, error)

func (b *broker) run(ctx context.Context, v volume, open opener, f func(*holder) error) error {
	e := b.enter(v.Pool)
	defer b.leave(v.Pool, e)
	opening, cancel := context.WithTimeout(ctx, b.patience)
	defer cancel()
	var l lease
	err := whileHeld(opening, func() (err error) {
		l, err = b.inTurn(opening, e, v, open)
		return err
	})
	if err != nil {
		return err
	}
	defer l.end()
	found := &holder{volume: v, socket: l.socket}
	if err := found.refresh(opening); err != nil {
		return err
	}
	return f(found)
}

// whileHeld repeats a step for a short while, if it meets a gateway that may be just starting or ending.
func whileHeld(ctx context.Context, step func() error) error {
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

func (b *broker) enter(pool string) *entry {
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

func (b *broker) leave(pool string, e *entry) {
	b.mu.Lock()
	defer b.mu.Unlock()
	e.calls--
	if e.calls == 0 {
		delete(b.entries, pool)
	}
}

// inTurn lets one call at a time look for the gateway, so that none relays to a hold that is about to end.
func (b *broker) inTurn(ctx context.Context, e *entry, v volume, open opener) (lease, error) {
	select {
	case e.turn <- struct{}{}:
	case <-ctx.Done():
		return lease{}, fmt.Errorf("pool %s: another call is still waiting for its gateway: %w", v.Pool, ctx.Err())
	}
	defer func() { <-e.turn }()
	if e.users > 0 {
		return b.share(e, v), nil
	}
	return open(ctx, e)
}

func (b *broker) findOrHold(ctx context.Context, e *entry, v volume) (lease, error) {
	l, notFound := b.findElsewhere(ctx, v)
	if notFound == nil || ctx.Err() != nil {
		return l, notFound
	}
	// Holding disturbs no gateway that is alive, and gives the best account of members that are missing.
	return b.holdHere(ctx, e, v, "")
}

func (b *broker) evictOrFind(ctx context.Context, e *entry, v volume, host string) (lease, error) {
	l, held := b.holdHere(ctx, e, v, host)
	if !errors.Is(held, rmr.ErrHeld) {
		return l, held
	}
	l, notFound := b.findElsewhere(ctx, v)
	if notFound != nil {
		return lease{}, held
	}
	return l, nil
}

// findElsewhere returns a gateway in another process.
func (b *broker) findElsewhere(ctx context.Context, v volume) (lease, error) {
	relay, err := b.gateway.Client().RelayTo(v.Pool, v.nodes)
	if err != nil {
		return lease{}, err
	}
	remote, err := relay.Find(ctx)
	if err != nil {
		relay.Close()
		return lease{}, err
	}
	return lease{remote.Socket, relay.Close}, nil
}

func (b *broker) holdHere(ctx context.Context, e *entry, v volume, evict string) (lease, error) {
	if err := b.gateway.Add(ctx, gateway.PoolConfig{Name: v.Pool, Members: v.nodes, Evict: evict, IgnoreDevices: true}); err != nil {
		return lease{}, err
	}
	remote, err := b.gateway.Await(ctx, v.Pool)
	if err != nil {
		b.letGo(v.Pool)
		return lease{}, err
	}
	e.socket = remote.Socket
	return b.share(e, v), nil
}

// share adds a user to a pool that is held here. It needs the entry's turn.
func (b *broker) share(e *entry, v volume) lease {
	e.users++
	return lease{e.socket, func() {
		e.turn <- struct{}{}
		defer func() { <-e.turn }()
		e.users--
		if e.users == 0 {
			b.letGo(v.Pool)
		}
	}}
}

func (b *broker) letGo(pool string) {
	// The pool has no device that could stay, and each command has flushed what it wrote.
	_ = b.gateway.Remove(context.Background(), pool, true)
}

// ask returns what the pool's gateway says, and fails if there is none.
func (b *broker) ask(ctx context.Context, v volume) (volume, error) {
	l, err := b.findElsewhere(ctx, v)
	if err != nil {
		return volume{}, err
	}
	defer l.end()
	found := holder{volume: v, socket: l.socket}
	err = found.refresh(ctx)
	return found.volume, err
}
