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

// Command leads a short-lived process to a pool's gateway, and prefers one on this host. To hold the
// pool it starts a gateway. Other commands find that and use it like any other, since two would refuse each other.
type Command struct {
	Pool string
	// Local returns the pool's gateway on this host, or an error that matches [gateway.ErrNoGateway].
	Local func() (gateway.Remote, error)
	// Members says how to reach the members. It is called only if this host has no gateway.
	Members func() (gateway.ClientConfig, [][]rtrs.Addr, error)
}

// Run makes a call to the pool's gateway. If there is none, it holds the pool for that long.
func (c Command) Run(ctx context.Context, call Call) error {
	return run(ctx, c, func() (lease, error) { return relayOrHold(ctx, c) }, call)
}

// RunServed is for a call that means nothing without a running gateway. It never holds the pool.
func (c Command) RunServed(ctx context.Context, call Call) error {
	relayed, notFound := c.relay(ctx)
	if notFound == nil {
		return relayed.use(call)
	}
	local, err := c.Local()
	switch {
	case errors.Is(notFound, errOnlyStandby):
		return notFound
	case errors.Is(err, gateway.ErrNoGateway) && errors.Is(notFound, rmr.ErrNoHolder):
		return fmt.Errorf("%w, on any host; this command needs a running `rmr-nbd serve`", notFound)
	case errors.Is(err, gateway.ErrNoGateway) && !errors.Is(notFound, errServedHere):
		return notFound
	case err != nil:
		return err
	}
	return call(local)
}

// findLive overlooks a gateway that will never serve the pool again.
func (c Command) findLive() (gateway.Remote, error) {
	local, err := c.Local()
	if err == nil && local.Status.Ended() {
		return gateway.Remote{}, gateway.ErrNoGateway
	}
	return local, err
}

// relay fails with errServedHere if the call is for the gateway on this host.
func (c Command) relay(ctx context.Context) (lease, error) {
	local, err := c.findLive()
	if err == nil && local.Status.Standby {
		return relayThroughStandby(ctx, local)
	}
	if !errors.Is(err, gateway.ErrNoGateway) {
		return lease{}, errServedHere
	}
	relayed, err := c.relayThroughOwnClient(ctx)
	if err != nil {
		return lease{}, err
	}
	// The holder may have started on this host meanwhile.
	local, err = gateway.Find(ctx, c.Pool, relayed.Status.ID)
	if err == nil && !local.Status.Ended() {
		return lease{}, relayed.end(errServedHere)
	}
	return relayed, nil
}

func (c Command) relayThroughOwnClient(ctx context.Context) (lease, error) {
	config, members, err := c.Members()
	if err != nil {
		return lease{}, err
	}
	client, err := gateway.NewClient(config, 1)
	if err != nil {
		return lease{}, err
	}
	relayed, err := relayThrough(ctx, client, c.Pool, members)
	if err != nil {
		client.Close()
		return lease{}, err
	}
	end := func(failure error) error {
		defer client.Close()
		return relayed.end(failure)
	}
	return lease{relayed.Remote, end}, nil
}

// relayThroughStandby leaves the call to the standby itself if nobody holds the pool, since it is about to.
func relayThroughStandby(ctx context.Context, standby gateway.Remote) (lease, error) {
	relayed, err := findHolder(ctx, standby.Relay())
	if errors.Is(err, rmr.ErrNoHolder) {
		return lease{}, errServedHere
	}
	if err != nil {
		return lease{}, fmt.Errorf("%w; %w", err, errOnlyStandby)
	}
	ours := standby.Status.ID
	if ours != (rmr.ID{}) && relayed.Status.ID != ours {
		err := fmt.Errorf("pool %s: the holder that answered serves another pool of this name (%s, not %s), and %w; check the members' addresses",
			standby.Status.Pool, relayed.Status.ID, ours, errOnlyStandby)
		return lease{}, relayed.end(err)
	}
	return relayed, nil
}

// hold does not wait until the pool serves, since some commands are for one that cannot.
func (c Command) hold(ctx context.Context) (lease, error) {
	local, err := c.findLive()
	if !errors.Is(err, gateway.ErrNoGateway) {
		return borrow(ctx, local), err
	}
	client, members, err := c.Members()
	if err != nil {
		return lease{}, err
	}

	// Of two commands that have both found no gateway, only one may start its own.
	unlock, err := control.LockRunDir(ctx)
	if err != nil {
		return lease{}, err
	}
	defer unlock()
	local, err = c.findLive()
	if !errors.Is(err, gateway.ErrNoGateway) {
		return borrow(ctx, local), err
	}
	return startOwn(ctx, gateway.Config{ClientConfig: client, Pools: []gateway.PoolConfig{{Name: c.Pool, Members: members}}})
}

// startOwn returns a lease with which its gateway ends.
func startOwn(ctx context.Context, config gateway.Config) (lease, error) {
	own, err := gateway.Start(ctx, config)
	if err != nil {
		return lease{}, err
	}
	end := func(failure error) error {
		if failure == nil {
			_ = own.Close() // The call has got its answer.
			return nil
		}
		hasServed := own.Remote(0).Status.Holder != ""
		ended := own.Close()
		switch {
		case errors.Is(ended, rmr.ErrHeld):
			return refusedError{ended}
		case ended != nil:
			return ended // The call has failed because the pool did.
		case !hasServed && hasHolder(ctx, config):
			return refusedError{failure}
		}
		return failure
	}
	return lease{own.Remote(0), end}, nil
}

// hasHolder reports whether the members of a gateway's only pool name a holder, dead or alive.
func hasHolder(ctx context.Context, config gateway.Config) bool {
	client, err := gateway.NewClient(config.ClientConfig, 1)
	if err != nil {
		return false
	}
	defer client.Close()
	pool := config.Pools[0]
	s, err := client.Survey(ctx, pool.Name, pool.Members)
	return err == nil && s.Holder != ""
}

// borrow returns a lease on another process's gateway on this host.
func borrow(ctx context.Context, local gateway.Remote) lease {
	end := func(failure error) error {
		if ctx.Err() != nil || !isLeaving(local, failure) {
			return failure
		}
		local.AwaitEnd(ctx)
		return fmt.Errorf("%w: %w", errHolderLeft, failure)
	}
	return lease{local, end}
}

// isLeaving reports whether a call has failed because it went to another command's gateway, which is ending.
func isLeaving(local gateway.Remote, failure error) bool {
	if failure == nil || !local.Status.Gateway.Command || errors.Is(failure, control.ErrPanicked) {
		return false
	}
	isGone := errors.Is(failure, control.ErrNotRunning) || errors.Is(failure, control.ErrWentAway)
	return isGone || control.Is(failure, gateway.ErrStopping)
}
