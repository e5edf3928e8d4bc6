package main

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	urfave "github.com/urfave/cli/v2"

	"github.com/rmr-nbd/rmr/internal/cli"
	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/internal/gateway/settings"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

// The exit statuses of status and wait, beside 0 for healthy.
const (
	exitDegraded = 1
	exitWorse    = 2
)

func statusCommand() *urfave.Command {
	return &urfave.Command{
		Name: "status", Usage: "show pools, members and paths", ArgsUsage: "[POOL]",
		Description: "Without POOL it shows those served on this host or listed in the config file.\n" +
			"Exit status: 0 healthy, 1 degraded, 2 worse or unknown.",
		Flags: poolFlags(
			cli.JSONFlag(), localFlag(),
			&urfave.BoolFlag{Name: "watch", Usage: "keep showing it; with --json, one line each second", DisableDefaultText: true},
			&urfave.BoolFlag{Name: "paths", Usage: "show every statistic of each path", DisableDefaultText: true},
		),
		Action: status,
	}
}

func status(c *urfave.Context) error {
	if err := checkNames(c.Args().Slice()...); err != nil {
		return err
	}
	if c.IsSet("member") && !c.Args().Present() {
		return cli.Usagef("--member needs the pool's name: rmr-nbd status POOL --member ADDR")
	}
	if c.Bool("watch") {
		return watch(c)
	}
	all, err := lookAtAll(c)
	switch {
	case !c.Bool("json"):
		fmt.Fprint(c.App.Writer, newScreen(c).render(all))
	case !c.Args().Present():
		err = errors.Join(err, cli.PrintJSON(c, all))
	case err == nil:
		err = cli.PrintJSON(c, all[0])
	}
	return statusExit(all, err)
}

func statusExit(all []gateway.Status, err error) error {
	switch {
	case err != nil:
		return cli.Exit(exitWorse, err)
	case slices.ContainsFunc(all, func(s gateway.Status) bool { return !s.Serving() }):
		return cli.Exit(exitWorse, nil)
	case slices.ContainsFunc(all, func(s gateway.Status) bool { return s.State != rmr.Healthy }):
		return cli.Exit(exitDegraded, nil)
	}
	return nil
}

// look asks the pool's gateway on this host, or else that on another, or else the members.
func look(c *urfave.Context, pool string) (gateway.Status, error) {
	if c.Bool("local") {
		return lookHere(c, pool)
	}
	r, err := findGateway(c, pool)
	if err == nil {
		return lookPastStandby(c, r)
	}
	s, configErr := settings.Load(c, pool)
	switch {
	case configErr != nil:
		return gateway.Status{}, configErr
	case len(s.Members) > 0:
		status, err := lookElsewhere(c, pool)
		// A gateway that has started here meanwhile knows whether its socket is open yet.
		if status.Holder != "" {
			if r, err := gateway.Find(c.Context, pool, status.ID); err == nil {
				return lookPastStandby(c, r)
			}
		}
		return status, err
	case errors.Is(err, gateway.ErrNoGateway):
		err = noMembers(pool, s)
	}
	return gateway.Status{}, err
}

// lookAtAll returns what it could learn, even with an error.
func lookAtAll(c *urfave.Context) ([]gateway.Status, error) {
	pools, listErr := poolsToShow(c)
	found := make([]gateway.Status, len(pools))
	errs := make([]error, len(pools))
	var asking sync.WaitGroup
	for i, pool := range pools {
		asking.Go(func() { found[i], errs[i] = look(c, pool) })
	}
	asking.Wait()
	all := []gateway.Status{}
	for i, s := range found {
		if errs[i] == nil {
			all = append(all, s)
		}
	}
	return all, errors.Join(append(errs, listErr)...)
}

func poolsToShow(c *urfave.Context) ([]string, error) {
	if c.Args().Present() {
		return c.Args().Slice(), nil
	}
	pools, err := knownPools(c)
	if len(pools) == 0 && err == nil {
		return nil, fmt.Errorf("no gateway runs on this host, and %s lists no pool; "+
			"ask the members with: rmr-nbd status POOL --member ADDR", settings.File(c))
	}
	return pools, err
}

func knownPools(c *urfave.Context) ([]string, error) {
	running, err := gateway.Running()
	listed, configErr := settings.Pools(c)
	pools := slices.Concat(running, listed)
	slices.Sort(pools)
	return slices.Compact(pools), errors.Join(err, configErr)
}
