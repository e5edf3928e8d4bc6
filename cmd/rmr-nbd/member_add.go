package main

import (
	"fmt"
	"slices"

	urfave "github.com/urfave/cli/v2"

	"github.com/rmr-nbd/rmr/internal/cli"
	"github.com/rmr-nbd/rmr/internal/control"
	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

func addMember(c *urfave.Context, pool string) error {
	paths, err := pathsArg(c, 1)
	if err != nil {
		return err
	}
	return withGateway(c, pool, func(r gateway.Remote) error {
		overwrites, err := wouldOverwrite(c, r, paths)
		if err != nil {
			return err
		}
		if overwrites != "" {
			if err := cli.Confirm(c, overwrites); err != nil {
				return err
			}
		}
		return addNode(c, r, paths)
	})
}

// addNode succeeds for a node that is a member already, so that a script can run the command again.
func addNode(c *urfave.Context, r gateway.Remote, paths []rtrs.Addr) error {
	pool := r.Status.Pool
	if _, err := gateway.AwaitServing.Call(c.Context, r.Socket, control.None{}, nil); err != nil {
		return err
	}
	before, err := fetchStatus(c, r)
	if err != nil {
		return err
	}
	id, err := callAdd(c, r, paths)
	if err != nil {
		return err
	}
	wasMember := slices.ContainsFunc(before.Members, func(m rmr.MemberStatus) bool { return m.ID == id })
	switch {
	case wasMember:
		say(c, "pool %s: %s is member %d already; nothing was changed", pool, rtrs.FormatPaths(paths), id)
	case c.Bool("witness"):
		say(c, "pool %s: member %d is added as the witness; release 1 refuses the pool until that is removed", pool, id)
	default:
		say(c, "pool %s: member %d is added; %s", pool, id, syncHint(pool))
		warnOfNewDisk(c, r, paths)
	}
	return nil
}

func callAdd(c *urfave.Context, r gateway.Remote, paths []rtrs.Addr) (id int, err error) {
	if !c.Bool("witness") {
		return gateway.AddMember.Call(c.Context, r.Socket, paths, nil)
	}
	id, err = gateway.AddWitness.Call(c.Context, r.Socket, paths, nil)
	if control.Is(err, control.ErrUnknownMethod) {
		return 0, fmt.Errorf("pool %s: its gateway, rmr-nbd on %s, is too old for a witness; upgrade and restart that first", r.Status.Pool, r.Status.Holder)
	}
	return id, err
}

// wouldOverwrite returns a consequence to confirm if the node has a former member's copy, and else "".
func wouldOverwrite(c *urfave.Context, r gateway.Remote, paths []rtrs.Addr) (string, error) {
	if c.Bool("yes") {
		return "", nil
	}
	what, err := gateway.WouldOverwrite.Call(c.Context, r.Socket, paths, nil)
	if control.Is(err, control.ErrUnknownMethod) {
		return "", nil // A gateway of release 1 cannot tell.
	}
	if err != nil {
		return "", err
	}
	if what == "" {
		return "", nil
	}
	return what + ", and this overwrites it", nil
}
