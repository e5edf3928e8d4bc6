package main

import (
	"fmt"

	urfave "github.com/urfave/cli/v2"

	"github.com/rmr-nbd/rmr/internal/cli"
	"github.com/rmr-nbd/rmr/internal/control"
	"github.com/rmr-nbd/rmr/internal/gateway"
)

// send returns a step that calls a command, and prints done if it works.
func send[R any](c *urfave.Context, m control.Method[R, control.None], request R, done string) func(gateway.Remote) error {
	return func(r gateway.Remote) error {
		if _, err := m.Call(c.Context, r.Socket, request, nil); err != nil {
			return err
		}
		if r.Status.Gateway.Command {
			// A pool that waits keeps a change in memory only, until it serves.
			if _, err := gateway.AwaitServing.Call(c.Context, r.Socket, control.None{}, nil); err != nil {
				return err
			}
		}
		say(c, "pool %s: %s", r.Status.Pool, done)
		return nil
	}
}

// confirmed asks before it takes the step.
func confirmed(c *urfave.Context, consequence string, step func(gateway.Remote) error) func(gateway.Remote) error {
	return func(r gateway.Remote) error {
		if err := cli.Confirm(c, consequence); err != nil {
			return err
		}
		return step(r)
	}
}

// fetchStatus returns the present status. That of a command's own gateway was taken before any member had answered.
func fetchStatus(c *urfave.Context, r gateway.Remote) (gateway.Status, error) {
	return gateway.GetStatus.Call(c.Context, r.Socket, control.None{}, nil)
}

// latestStatus is fetchStatus for what is only shown. If the gateway does not answer, its earlier status will do.
func latestStatus(c *urfave.Context, r gateway.Remote) gateway.Status {
	s, err := fetchStatus(c, r)
	if err != nil {
		return r.Status
	}
	return s
}

// explainOldGateway names a gateway that has not understood a call for what. It returns any other error as it is.
func explainOldGateway(r gateway.Remote, what string, err error) error {
	if !control.Is(err, control.ErrUnknownMethod) {
		return err
	}
	return fmt.Errorf("pool %s: its gateway (pid %d) is too old for %s; restart it with this release, and run the command again",
		r.Status.Pool, r.Status.Gateway.PID, what)
}
