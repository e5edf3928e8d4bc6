package main

// A command calls a gateway on another host like one on this host, and holds the pool itself
// if no host has one. Package hold does both, so no command has code of its own for that.

import (
	"errors"
	"fmt"

	urfave "github.com/urfave/cli/v2"

	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/internal/gateway/hold"
	"github.com/rmr-nbd/rmr/internal/gateway/settings"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// withGateway runs f against the pool's gateway, on whichever host that is. If there is
// none, it holds the pool itself for that long. f may be called again after it has failed.
func withGateway(c *urfave.Context, pool string, f func(gateway.Remote) error) error {
	err := commandFor(c, pool).Run(c.Context, f)
	if held, isHeld := errors.AsType[*hold.HeldError](err); isHeld {
		return fmt.Errorf("run this command on the host of the pool's gateway, since relaying it has failed:\n%w\nand it cannot be run here:\n%w", held.Relaying, held.Holding)
	}
	return err
}

// commandFor says where the flags and the config file have a command look for a pool.
func commandFor(c *urfave.Context, pool string) hold.Command {
	return hold.Command{
		Pool:    pool,
		Local:   func() (gateway.Remote, error) { return findGateway(c, pool) },
		Members: func() (gateway.ClientConfig, [][]rtrs.Addr, error) { return holdConfig(c, pool) },
	}
}

func holdConfig(c *urfave.Context, pool string) (gateway.ClientConfig, [][]rtrs.Addr, error) {
	s, err := settings.Load(c, pool)
	if err != nil {
		return gateway.ClientConfig{}, nil, err
	}
	if len(s.Members) == 0 {
		return gateway.ClientConfig{}, nil, noMembers(pool, s)
	}
	client, members, err := memberConfig(c, pool, s)
	client.Recovering = c.Command.Name == "recover"
	return client, members, err
}

// lookElsewhere describes a pool that has no gateway on this host.
func lookElsewhere(c *urfave.Context, pool string) (s gateway.Status, err error) {
	err = withMembers(c, pool, func(client *gateway.Client, members [][]rtrs.Addr) (err error) {
		s, err = client.Describe(c.Context, pool, members)
		return err
	})
	return s, err
}
