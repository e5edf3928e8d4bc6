package controller

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/rmr-nbd/rmr/internal/control"
	"github.com/rmr-nbd/rmr/internal/csi"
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

// holder is a pool's gateway, and what it has last said. Unlike a survey, that is committed.
type holder struct {
	volume
	socket control.Socket
}

func (h *holder) refresh(ctx context.Context) error {
	s, err := gateway.GetStatus.Call(ctx, h.socket, control.None{}, nil)
	if err != nil {
		return err
	}
	if s.ID != h.ID {
		return fmt.Errorf("pool %s: its gateway serves another pool of this name, %s", h.Pool, s.ID)
	}
	h.Status = s.Status
	return nil
}

func (h *holder) setProperty(ctx context.Context, key, value string) error {
	return command(ctx, h, gateway.SetProperty, gateway.Property{Key: key, Value: value})
}

func (h *holder) setState(ctx context.Context, s state) error {
	return h.setProperty(ctx, stateProperty, string(s))
}

func (h *holder) snapshots(ctx context.Context) ([]rmr.SnapshotInfo, error) {
	return gateway.ListSnapshots.Call(ctx, h.socket, control.None{}, nil)
}

// dropSnapshot succeeds if there is none of that name.
func (h *holder) dropSnapshot(ctx context.Context, name string) error {
	err := command(ctx, h, gateway.DeleteSnapshot, name)
	if csi.Is(err, rmr.ErrNoSnapshot) {
		return nil
	}
	return err
}

func command[R any](ctx context.Context, h *holder, m control.Method[R, control.None], request R) error {
	_, err := m.Call(ctx, h.socket, request, nil)
	return err
}

// holders leads to a pool's gateway. If no host has one, it holds the pool in the
// controller's own, for as long as any call uses it and no longer: no node can stage it meanwhile.
type holders struct {
	gateway  *gateway.Gateway
	patience time.Duration

	mu    sync.Mutex
	holds map[string]*hold // of the pools that calls use or wait for
}

// hold is a pool's place in the controller's gateway.
type hold struct {
	calls int // guarded by holders.mu

	turn   chan struct{} // has a token while a call looks at the fields below
	users  int           // the gateway has the pool unless this is 0
	socket control.Socket
}

func newHolders(g *gateway.Gateway, ioTimeout time.Duration) *holders {
	return &holders{gateway: g, patience: holdTimeouts * max(ioTimeout, 5*time.Second), holds: map[string]*hold{}}
}

// with runs f against the pool's gateway, on whichever host that is. It disturbs no
// gateway, and fails with [rmr.ErrHeld] while that of an assigned host is away.
func (hs *holders) with(ctx context.Context, v volume, f func(*holder) error) error {
	return hs.run(ctx, v, func(ctx context.Context, h *hold) (lease, error) { return hs.findOrHold(ctx, h, v) }, f)
}

// evicting is with, but first takes the pool from one host if that has it, dead or alive.
func (hs *holders) evicting(ctx context.Context, v volume, host string, f func(*holder) error) error {
	return hs.run(ctx, v, func(ctx context.Context, h *hold) (lease, error) { return hs.evictOrFind(ctx, h, v, host) }, f)
}

// lease is one call's way to a gateway.
type lease struct {
	socket control.Socket
	end    func()
}

type opener func(context.Context, *hold) (lease, error)

func (hs *holders) run(ctx context.Context, v volume, open opener, f func(*holder) error) error {
	h := hs.enter(v.Pool)
	defer hs.leave(v.Pool, h)
	opening, cancel := context.WithTimeout(ctx, hs.patience)
	defer cancel()
	var l lease
	err := whileHeld(opening, func() (err error) {
		l, err = hs.inTurn(opening, h, v, open)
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

func (hs *holders) enter(pool string) *hold {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	h := hs.holds[pool]
	if h == nil {
		h = &hold{turn: make(chan struct{}, 1)}
		hs.holds[pool] = h
	}
	h.calls++
	return h
}

func (hs *holders) leave(pool string, h *hold) {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	h.calls--
	if h.calls == 0 {
		delete(hs.holds, pool)
	}
}

// inTurn lets one call at a time look for the gateway, so that none relays to a hold that is about to end.
func (hs *holders) inTurn(ctx context.Context, h *hold, v volume, open opener) (lease, error) {
	select {
	case h.turn <- struct{}{}:
	case <-ctx.Done():
		return lease{}, fmt.Errorf("pool %s: another call is still waiting for its gateway: %w", v.Pool, ctx.Err())
	}
	defer func() { <-h.turn }()
	if h.users > 0 {
		return hs.share(h, v), nil
	}
	return open(ctx, h)
}

func (hs *holders) findOrHold(ctx context.Context, h *hold, v volume) (lease, error) {
	l, notFound := hs.find(ctx, v)
	if notFound == nil || ctx.Err() != nil {
		return l, notFound
	}
	// Holding disturbs no gateway that is alive, and gives the best account of members that are missing.
	return hs.hold(ctx, h, v, "")
}

func (hs *holders) evictOrFind(ctx context.Context, h *hold, v volume, host string) (lease, error) {
	l, held := hs.hold(ctx, h, v, host)
	if !errors.Is(held, rmr.ErrHeld) {
		return l, held
	}
	l, notFound := hs.find(ctx, v)
	if notFound != nil {
		return lease{}, held
	}
	return l, nil
}

// find returns a gateway in another process.
func (hs *holders) find(ctx context.Context, v volume) (lease, error) {
	relay, err := hs.gateway.Client().RelayTo(v.Pool, v.nodes)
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

func (hs *holders) hold(ctx context.Context, h *hold, v volume, evict string) (lease, error) {
	if err := hs.gateway.Add(ctx, gateway.PoolConfig{Name: v.Pool, Members: v.nodes, Evict: evict, IgnoreDevices: true}); err != nil {
		return lease{}, err
	}
	remote, err := hs.gateway.Await(ctx, v.Pool)
	if err != nil {
		hs.letGo(v.Pool)
		return lease{}, err
	}
	h.socket = remote.Socket
	return hs.share(h, v), nil
}

// share needs the turn.
func (hs *holders) share(h *hold, v volume) lease {
	h.users++
	return lease{h.socket, func() {
		h.turn <- struct{}{}
		defer func() { <-h.turn }()
		h.users--
		if h.users == 0 {
			hs.letGo(v.Pool)
		}
	}}
}

func (hs *holders) letGo(pool string) {
	// The pool has no device that could stay, and each command has flushed what it wrote.
	_ = hs.gateway.Remove(context.Background(), pool, true)
}

// ask returns what the pool's gateway says, and fails if there is none.
func (hs *holders) ask(ctx context.Context, v volume) (volume, error) {
	l, err := hs.find(ctx, v)
	if err != nil {
		return volume{}, err
	}
	defer l.end()
	found := holder{volume: v, socket: l.socket}
	err = found.refresh(ctx)
	return found.volume, err
}
