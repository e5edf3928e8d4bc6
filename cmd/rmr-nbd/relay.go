package main

// A command finds a gateway on another host through the pool's members, and then calls
// it like one on this host. So no command has code of its own for that.

import (
	"context"
	"errors"
	"fmt"
	"time"

	urfave "github.com/urfave/cli/v2"

	"github.com/rmr-nbd/rmr/internal/control"
	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// holderPatience is how long status waits for the holder, before it shows what the members know.
const holderPatience = 2 * time.Second

var (
	// errServedHere means that there is no need to look for a gateway on another host.
	errServedHere = errors.New("a gateway on this host has the pool")
	// errOnlyStandby means that the holder has not been reached, and that the gateway on this host will not do instead.
	errOnlyStandby = errors.New("the gateway on this host only stands by")
)

// distantHolder is a pool's gateway on another host.
type distantHolder struct {
	gateway.Remote
	close func()
}

// findElsewhere returns the pool's holder, unless that is on this host.
func findElsewhere(c *urfave.Context, pool string) (distantHolder, error) {
	here, err := findLive(c, pool)
	if err == nil && here.Status.Standby {
		return findThroughStandby(c.Context, here)
	}
	if !errors.Is(err, gateway.ErrNoGateway) {
		return distantHolder{}, errServedHere
	}
	config, err := holdConfig(c, pool)
	if err != nil {
		return distantHolder{}, err
	}
	client, err := gateway.NewClient(config.ClientConfig, 1)
	if err != nil {
		return distantHolder{}, err
	}
	relay, err := client.RelayTo(pool, config.Pools[0].Members)
	if err != nil {
		client.Close()
		return distantHolder{}, err
	}
	holder := distantHolder{close: func() {
		relay.Close()
		client.Close()
	}}
	holder.Remote, err = findDistant(c.Context, relay)
	if err != nil {
		holder.close()
		return distantHolder{}, err
	}
	return holder, nil
}

// findThroughStandby leaves the command to the standby itself if nobody holds the pool, since it is about to.
func findThroughStandby(ctx context.Context, standby gateway.Remote) (distantHolder, error) {
	relay := standby.Relay()
	holder, err := relay.Find(ctx)
	if errors.Is(err, rmr.ErrNoHolder) {
		return distantHolder{}, errServedHere
	}
	if err != nil {
		return distantHolder{}, fmt.Errorf("%w; %w", err, errOnlyStandby)
	}
	ours := standby.Status.ID
	if ours != (rmr.ID{}) && holder.Status.ID != ours {
		return distantHolder{}, fmt.Errorf("pool %s: the holder that answered serves another pool of this name (%s, not %s), and %w; check the members' addresses",
			standby.Status.Pool, holder.Status.ID, ours, errOnlyStandby)
	}
	return distantHolder{holder, relay.Close}, nil
}

// findDistant overlooks a gateway that has started on this host meanwhile.
func findDistant(ctx context.Context, relay *gateway.Relay) (gateway.Remote, error) {
	holder, err := relay.Find(ctx)
	if err != nil {
		return holder, err
	}
	here, err := gateway.Find(ctx, holder.Status.Pool, holder.Status.ID)
	if err == nil && !here.Status.Ended() {
		return holder, errServedHere
	}
	return holder, nil
}

// run lets a command start over only if none of its calls can have been carried out.
func (h distantHolder) run(f func(gateway.Remote) error) error {
	err := f(h.Remote)
	if h.Status.Gateway.Command && errors.Is(err, control.ErrNotRunning) && !h.Socket.Used() {
		return fmt.Errorf("%w: %w", errHolderLeft, err)
	}
	return err
}

// lookElsewhere asks the members, and then the holder that they name, which knows more.
// That fails with a read-only key or a daemon of release 1, and the members' word then stands.
func lookElsewhere(c *urfave.Context, pool string) (s gateway.Status, err error) {
	err = withMembers(c, pool, func(client *gateway.Client, members [][]rtrs.Addr) error {
		relay, err := client.RelayTo(pool, members) // It comes first, so that both share the sessions.
		if err != nil {
			return err
		}
		defer relay.Close()
		s.Status, err = client.Survey(c.Context, pool, members)
		if err != nil || s.Holder == "" {
			return err
		}
		ctx, cancel := context.WithTimeout(c.Context, holderPatience)
		defer cancel()
		if holder, err := relay.Find(ctx); err == nil && holder.Status.ID == s.ID {
			s = gateway.Status{Status: holder.Status.Status, RemoteGateway: holder.Status.Gateway}
		}
		return nil
	})
	return s, err
}
