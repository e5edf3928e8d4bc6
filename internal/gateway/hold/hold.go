// Package hold leads a call to a pool's gateway, on whichever host that is. If no host has
// one, it holds the pool for the call, in a gateway that serves no client. It knows nothing
// of flags, of Kubernetes, or of what the call does.
//
// This file has the rules. A [Command] follows them for a process that makes one call and
// exits, and a [Broker] for a daemon that makes many at once.
package hold

import (
	"context"
	"errors"
	"fmt"

	"github.com/rmr-nbd/rmr/internal/control"
	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// maxAttempts bounds how often a call starts over.
const maxAttempts = 5

var (
	// errHolderLeft means that the process whose gateway was used has ended first.
	errHolderLeft = errors.New("another command that held the pool has ended")
	// errServedHere means that there is no need to look for a gateway on another host.
	errServedHere = errors.New("a gateway on this host has the pool")
	// errOnlyStandby means that the holder has not been reached, and that the gateway on this host will not do instead.
	errOnlyStandby = errors.New("the gateway on this host only stands by")
)

// Call is what is done with a pool's gateway. It may be made again after it has failed,
// since a gateway that only holds the pool ends with the call that started it.
type Call func(gateway.Remote) error

// HeldError says that a pool's holder can be neither reached nor replaced.
type HeldError struct {
	Relaying error
	Holding  error // matches [rmr.ErrHeld], unless the holder is not yet known to be alive
}

func (e *HeldError) Error() string {
	return fmt.Sprintf("%v (relaying to its gateway has failed too: %v)", e.Holding, e.Relaying)
}

func (e *HeldError) Unwrap() []error { return []error{e.Relaying, e.Holding} }

// refusedError is the failure of a call whose own gateway has never served, since
// the members name another holder. So nothing of the call has been carried out.
type refusedError struct{ error }

func (e refusedError) Unwrap() error { return e.error }

// route has the two ways to one pool's gateway.
type route interface {
	// relay finds the holder through the members.
	relay(context.Context) (lease, error)
	// hold returns a gateway on this host, and has one take the pool if need be.
	hold(context.Context) (lease, error)
}

// lease is one call's use of a gateway.
type lease struct {
	gateway.Remote
	// end gives the gateway back, and returns the best account of the call's failure.
	end func(failure error) error
}

// use ends the lease also if the call panics.
func (l lease) use(call Call) (err error) {
	defer func() { err = l.end(err) }()
	return call(l.Remote)
}

// run makes a call on a lease that open gives, and starts over with a new one if the holder has left.
func run(ctx context.Context, r route, open func() (lease, error), call Call) error {
	var err error
	for range maxAttempts {
		err = attempt(ctx, r, open, call)
		if !errors.Is(err, errHolderLeft) {
			break
		}
	}
	return err
}

func attempt(ctx context.Context, r route, open func() (lease, error), call Call) error {
	l, err := open()
	if err != nil {
		return err
	}
	err = l.use(call)
	refused, isRefused := errors.AsType[refusedError](err)
	if !isRefused {
		return err
	}
	relayed, err := relayAfterRefusal(ctx, r, refused.error)
	if err != nil {
		return err
	}
	return relayed.use(call)
}

// relayOrHold goes on to hold the pool whyever no holder has answered. That disturbs
// no gateway that is alive, and gives the best account of members that are missing.
func relayOrHold(ctx context.Context, r route) (lease, error) {
	relayed, notFound := r.relay(ctx)
	switch {
	case notFound == nil:
		return relayed, nil
	case errors.Is(notFound, errOnlyStandby):
		return lease{}, notFound
	case ctx.Err() != nil && !errors.Is(notFound, errServedHere):
		return lease{}, notFound
	}
	l, err := holdOrRelay(ctx, r)
	mayHaveHolder := !errors.Is(notFound, rmr.ErrNoHolder) && !errors.Is(notFound, errServedHere)
	if mayHaveHolder && errors.Is(err, context.DeadlineExceeded) {
		return lease{}, fmt.Errorf("%w (relaying to its gateway had failed before: %w)", err, notFound)
	}
	return l, err
}

// holdOrRelay relays only if the pool is another's.
func holdOrRelay(ctx context.Context, r route) (lease, error) {
	held, err := r.hold(ctx)
	if errors.Is(err, rmr.ErrHeld) {
		return relayAfterRefusal(ctx, r, err)
	}
	return held, err
}

// relayAfterRefusal may be the second attempt to relay. The holder may have been starting or too busy at the first.
func relayAfterRefusal(ctx context.Context, r route, refusal error) (lease, error) {
	relayed, notFound := r.relay(ctx)
	switch {
	case notFound == nil:
		return relayed, nil
	case errors.Is(notFound, rmr.ErrNoHolder) && !errors.Is(refusal, rmr.ErrHeld):
		return lease{}, refusal // Nothing shows any more that the pool is another's.
	}
	return lease{}, &HeldError{Relaying: notFound, Holding: refusal}
}

// relayThrough finds the holder with a client's sessions.
func relayThrough(ctx context.Context, client *gateway.Client, pool string, members [][]rtrs.Addr) (lease, error) {
	relay, err := client.RelayTo(pool, members)
	if err != nil {
		return lease{}, err
	}
	return findHolder(ctx, relay)
}

// findHolder takes the relay over. Its lease lets a call start over only if nothing of it can have been carried out.
func findHolder(ctx context.Context, relay *gateway.Relay) (lease, error) {
	holder, err := relay.Find(ctx)
	if err != nil {
		relay.Close()
		return lease{}, err
	}
	end := func(failure error) error {
		relay.Close()
		if holder.Status.Gateway.Command && errors.Is(failure, control.ErrNotRunning) && !holder.Socket.Used() {
			return fmt.Errorf("%w: %w", errHolderLeft, failure)
		}
		return failure
	}
	return lease{holder, end}, nil
}
