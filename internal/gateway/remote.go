package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/rmr-nbd/rmr/internal/control"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

const (
	socketPrefix = "nbd-"
	askTimeout   = 5 * time.Second
	stopPatience = 30 * time.Second
	// rivalTimeout is for the other gateways once one is known to serve. The
	// one that it took over from is often frozen.
	rivalTimeout = 200 * time.Millisecond
)

// ErrNoGateway means that no gateway on this host has the pool.
var ErrNoGateway = errors.New("no gateway on this host serves it")

// Remote is a running gateway's pool, as seen from another process.
type Remote struct {
	Socket control.Socket
	Status Status // as it was when found
}

// AwaitEnd waits until a gateway that is stopping has let go of the pool, or ctx ends.
func (r Remote) AwaitEnd(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, stopPatience)
	defer cancel()
	for ctx.Err() == nil && r.Socket.Live() {
		pause(ctx)
	}
}

// Running lists the pools that have a gateway on this host.
func Running() ([]string, error) {
	all, err := control.Find(socketPrefix)
	var names []string
	for _, s := range all {
		names = append(names, strings.TrimPrefix(s.Name, socketPrefix))
	}
	return slices.Compact(names), err
}

// sockets returns the control sockets for a pool's name, newest first.
func sockets(pool string) ([]control.Socket, error) {
	all, err := control.Find(socketPrefix + pool)
	return slices.DeleteFunc(all, func(s control.Socket) bool { return s.Name != socketPrefix+pool }), err
}

func ask(ctx context.Context, s control.Socket) (Remote, error) {
	status, err := GetStatus.Call(ctx, s, control.None{}, nil)
	status.ServedHere = status.isServedHere() // Release 1 does not say.
	return Remote{s, status}, err
}

// Find returns the gateway on this host that has the pool. Of several it prefers
// one that serves, and then the newest. If id is not zero, only that pool will do.
func Find(ctx context.Context, pool string, id rmr.ID) (Remote, error) {
	all, err := sockets(pool)
	if err != nil {
		return Remote{}, err
	}
	var best Remote
	var silent error
	for _, s := range all {
		timeout := askTimeout
		if best.Status.Serving() {
			timeout = rivalTimeout
		}
		ctx, cancel := context.WithTimeout(ctx, timeout)
		r, err := ask(ctx, s)
		cancel()
		switch {
		case errors.Is(err, control.ErrNotRunning), errors.Is(err, control.ErrWentAway):
			// It has exited since its socket was found.
		case err != nil:
			silent = fmt.Errorf("its gateway does not answer: %w", err)
		case id != rmr.ID{} && r.Status.ID != id:
		case r.Status.Serving() && best.Status.Serving() && r.Status.ID != best.Status.ID:
			return Remote{}, fmt.Errorf("pool %s: two pools of that name are served on this host; choose one with --member", pool)
		case rank(r.Status) > rank(best.Status):
			best = r
		}
	}
	if rank(best.Status) == 0 {
		return Remote{}, fmt.Errorf("pool %s: %w", pool, cmp.Or(silent, ErrNoGateway))
	}
	return best, nil
}

func rank(s Status) int {
	switch {
	case s.Gateway == nil:
		return 0
	case s.Ended():
		return 1
	case !s.Serving():
		return 2
	}
	return 3
}
