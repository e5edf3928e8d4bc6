package main

import (
	"errors"
	"fmt"

	urfave "github.com/urfave/cli/v2"

	"github.com/rmr-nbd/rmr/internal/control"
	"github.com/rmr-nbd/rmr/internal/gateway"
)

var errNotServedHere = errors.New("this host does not serve it")

func localFlag() urfave.Flag {
	return &urfave.BoolFlag{Name: "local", Usage: "count the pool as served only if this host serves it, and ask no other", DisableDefaultText: true}
}

// lookHere is look for --local. A standby shows as waiting.
func lookHere(c *urfave.Context, pool string) (gateway.Status, error) {
	r, err := findGateway(c, pool)
	if err != nil {
		return gateway.Status{}, err
	}
	if r.Status.Gateway.Command {
		return gateway.Status{}, fmt.Errorf("pool %s: %w; a command (pid %d) holds it while it runs", pool, errNotServedHere, r.Status.Gateway.PID)
	}
	return r.Status, nil
}

// lookPastStandby returns the status of a gateway on this host or, if that stands by, of the holder.
func lookPastStandby(c *urfave.Context, r gateway.Remote) (gateway.Status, error) {
	if !r.Status.Standby {
		return r.Status, nil
	}
	return gateway.GetHolderStatus.Call(c.Context, r.Socket, control.None{}, nil)
}
