package main

import (
	"errors"
	"fmt"
	"slices"

	"github.com/rs/zerolog"
	urfave "github.com/urfave/cli/v2"

	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/internal/gateway/settings"
	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

var errNoMembers = errors.New("no gateway on this host serves it, and no member is known")

func noMembers(pool string, s settings.Settings) error {
	return fmt.Errorf("pool %s: %w: %s; start `rmr-nbd serve`, or give --member", pool, errNoMembers, s.WhyNoMembers(pool))
}

// memberConfig says how a short-lived command reaches a pool's members.
func memberConfig(c *urfave.Context, pool string, s settings.Settings) (config gateway.ClientConfig, members [][]rtrs.Addr, err error) {
	members, err = s.MemberAddrs(pool)
	if err != nil {
		return config, nil, err
	}
	config, err = commandConfig(c, s)
	return config, members, err
}

// commandConfig is for a short-lived command's client, which logs only on request.
func commandConfig(c *urfave.Context, s settings.Settings) (config gateway.ClientConfig, err error) {
	log := zerolog.Nop()
	if c.IsSet("log-level") {
		log, err = s.Logger(c)
		if err != nil {
			return config, err
		}
	}
	return s.Client(log)
}

// withMembers runs f with a client of its own, and disturbs no gateway.
func withMembers(c *urfave.Context, pool string, f func(*gateway.Client, [][]rtrs.Addr) error) error {
	s, err := settings.Load(c, pool)
	if err != nil {
		return err
	}
	config, members, err := memberConfig(c, pool, s)
	if err != nil {
		return err
	}
	client, err := gateway.NewClient(config, 1)
	if err != nil {
		return err
	}
	defer client.Close()
	return f(client, members)
}

func survey(c *urfave.Context, pool string) (s gateway.Status, err error) {
	err = withMembers(c, pool, func(client *gateway.Client, members [][]rtrs.Addr) (err error) {
		s.Status, err = client.Survey(c.Context, pool, members)
		return err
	})
	return s, err
}

// findGateway returns the pool's gateway on this host. It leaves the default
// config file unread, so that a mistake there does not cut off a running pool.
func findGateway(c *urfave.Context, pool string) (gateway.Remote, error) {
	if !c.IsSet("member") && !c.IsSet("config") {
		return gateway.Find(c.Context, pool, rmr.ID{})
	}
	s, err := settings.Load(c, pool)
	if err != nil {
		return gateway.Remote{}, err
	}
	r, err := gateway.Find(c.Context, pool, rmr.ID{})
	switch {
	case errors.Is(err, gateway.ErrNoGateway):
		return r, err
	case len(s.Members) == 0:
		return r, err // Nothing says which pool of that name is meant.
	case err == nil && usesGivenMember(r.Status, s):
		return r, nil
	}
	// Names are not unique. The members that were given say which pool is meant.
	meant, surveyErr := survey(c, pool)
	switch {
	case surveyErr != nil:
		return gateway.Remote{}, surveyErr
	case meant.ID == rmr.ID{}:
		return gateway.Remote{}, fmt.Errorf("pool %s: %w with those members", pool, gateway.ErrNoGateway)
	}
	return gateway.Find(c.Context, pool, meant.ID)
}

// usesGivenMember reports whether the gateway uses one of the given members, or cannot tell yet.
func usesGivenMember(status gateway.Status, s settings.Settings) bool {
	var used []rtrs.Addr
	for _, m := range status.Members {
		paths, _ := rtrs.ParsePaths(m.Address)
		used = append(used, paths...)
		for _, p := range m.Paths {
			paths, _ = rtrs.ParsePaths(p.Addr)
			used = append(used, paths...)
		}
	}
	for _, m := range s.Members {
		if slices.ContainsFunc(m.Addrs, func(a rtrs.Addr) bool { return slices.Contains(used, a) }) {
			return true
		}
	}
	return status.ID == rmr.ID{}
}

// withRunning is for commands that mean nothing without a running gateway, on whichever host.
func withRunning(c *urfave.Context, pool string, f func(gateway.Remote) error) error {
	return commandFor(c, pool).RunServed(c.Context, f)
}

// withRunningHere is for commands that concern a device or a file of the gateway's host.
func withRunningHere(c *urfave.Context, pool string, f func(gateway.Remote) error) error {
	r, err := findGateway(c, pool)
	if errors.Is(err, gateway.ErrNoGateway) {
		return fmt.Errorf("%w, and %w; run it where `rmr-nbd serve` runs, as the same user", err, gateway.ErrLocalOnly)
	}
	if err != nil {
		return err
	}
	return f(r)
}
