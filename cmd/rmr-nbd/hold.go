package main

// If no host has a gateway, a command holds the pool itself, in a gateway that
// serves no client. Other commands find that gateway and use it like any other,
// since two would refuse each other. It ends with the command that made it, so
// those others must be ready to start over.

import (
	"context"
	"errors"
	"fmt"

	urfave "github.com/urfave/cli/v2"

	"github.com/rmr-nbd/rmr/internal/control"
	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/internal/gateway/settings"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

// maxAttempts bounds how often a command starts over.
const maxAttempts = 5

// errHolderLeft means that the command whose gateway was used has ended first.
var errHolderLeft = errors.New("another command that held the pool has ended")

// withGateway runs f against the pool's gateway, on whichever host that is. If there is
// none, it holds the pool itself for that long. f may be called again after it has failed.
func withGateway(c *urfave.Context, pool string, f func(gateway.Remote) error) error {
	return startingOver(func() error { return attemptAnywhere(c, pool, f) })
}

func startingOver(attempt func() error) error {
	var err error
	for range maxAttempts {
		err = attempt()
		if !errors.Is(err, errHolderLeft) {
			break
		}
	}
	return err
}

// attemptAnywhere goes on to hold the pool whyever no holder has answered. That disturbs
// no gateway that is alive, and gives the best account of members that are missing.
func attemptAnywhere(c *urfave.Context, pool string, f func(gateway.Remote) error) error {
	holder, notFound := findElsewhere(c, pool)
	if notFound == nil {
		defer holder.close()
		return holder.run(f)
	}
	if errors.Is(notFound, errOnlyStandby) {
		return notFound
	}
	err := attemptHere(c, pool, f)
	if errors.Is(err, rmr.ErrHeld) {
		return fmt.Errorf("run this command on the host of the pool's gateway, since relaying it has failed:\n%w\nand it cannot be run here:\n%w", notFound, err)
	}
	return err
}

func attemptHere(c *urfave.Context, pool string, f func(gateway.Remote) error) error {
	r, own, err := findOrHold(c, pool)
	if err != nil {
		return err
	}
	err = f(r)
	if own != nil {
		return release(own, err)
	}
	if err != nil && holderLeft(c.Context, r, err) {
		return fmt.Errorf("%w: %w", errHolderLeft, err)
	}
	return err
}

// findOrHold returns the pool's gateway and, if it had to start that, the means to end it.
func findOrHold(c *urfave.Context, pool string) (r gateway.Remote, own *gateway.Gateway, err error) {
	r, err = findLive(c, pool)
	if !errors.Is(err, gateway.ErrNoGateway) {
		return r, nil, err
	}
	config, err := holdConfig(c, pool)
	if err != nil {
		return r, nil, err
	}

	// Of two commands that have both found no gateway, only one may start its own.
	unlock, err := control.LockRunDir(c.Context)
	if err != nil {
		return r, nil, err
	}
	defer unlock()
	r, err = findLive(c, pool)
	if !errors.Is(err, gateway.ErrNoGateway) {
		return r, nil, err
	}
	own, err = gateway.Start(c.Context, config)
	if err != nil {
		return r, nil, err
	}
	return own.Remote(0), own, nil
}

// findLive overlooks a gateway that will never serve the pool again.
func findLive(c *urfave.Context, pool string) (gateway.Remote, error) {
	r, err := findGateway(c, pool)
	if err == nil && r.Status.Ended() {
		return gateway.Remote{}, gateway.ErrNoGateway
	}
	return r, err
}

func holdConfig(c *urfave.Context, pool string) (gateway.Config, error) {
	s, err := settings.Load(c, pool)
	if err != nil {
		return gateway.Config{}, err
	}
	if len(s.Members) == 0 {
		return gateway.Config{}, noMembers(pool, s)
	}
	client, members, err := memberConfig(c, pool, s)
	client.Recovering = c.Command.Name == "recover"
	return gateway.Config{ClientConfig: client, Pools: []gateway.PoolConfig{{Name: pool, Members: members}}}, err
}

// release ends a command's own gateway, and returns the best account of the command's failure.
func release(own *gateway.Gateway, failure error) error {
	ended := own.Close()
	switch {
	case failure == nil:
		return nil
	case ended != nil:
		return ended // The command failed because the pool did.
	}
	return failure
}

// holderLeft reports whether a call has failed because it went to another
// command's gateway, which is ending. It then waits until that has let go of the pool.
func holderLeft(ctx context.Context, r gateway.Remote, failure error) bool {
	if !r.Status.Gateway.Command || ctx.Err() != nil || errors.Is(failure, control.ErrPanicked) {
		return false
	}
	gone := errors.Is(failure, control.ErrNotRunning) || errors.Is(failure, control.ErrWentAway)
	if !gone && !control.Is(failure, gateway.ErrStopping) {
		return false
	}
	r.AwaitEnd(ctx)
	return true
}
