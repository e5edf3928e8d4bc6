package main

import (
	"errors"
	"flag"
	"fmt"
	"slices"

	urfave "github.com/urfave/cli/v2"

	"github.com/rmr-nbd/rmr/internal/cli"
	"github.com/rmr-nbd/rmr/internal/control"
	"github.com/rmr-nbd/rmr/internal/doctor"
	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/internal/gateway/settings"
	"github.com/rmr-nbd/rmr/internal/size"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

func cloneCommand() *urfave.Command {
	return &urfave.Command{
		Name: "clone", Usage: "make a new, independent pool from a snapshot", ArgsUsage: "POOL@NAME NEW",
		Description: "--member names the members of NEW, which by default are on the same nodes as those of POOL.\n" +
			"Repeat it for each copy that NEW is to have.\n" +
			"If neither a gateway on this host nor the config file knows POOL, it is looked for on those nodes too.\n" +
			"If POOL is served on another host, its gateway makes the clone, and must reach the members of NEW.\n" +
			"But if the config file gives NEW other keys than POOL, the data passes through this host.\n" +
			"NEW cannot be served until it is whole. If a clone is cut short, run it again.",
		Flags:  poolFlags(ignoredYes()),
		Action: clone,
	}
}

func clone(c *urfave.Context) error {
	pool, name, err := parseSnapshot(c.Args().Get(0))
	if err != nil {
		return err
	}
	newPool := c.Args().Get(1)
	if err := checkNames(newPool); err != nil {
		return err
	}
	step := func(r gateway.Remote) error { return cloneFrom(c, r, name, newPool) }
	err = withGateway(withoutMembers(c), pool, step)
	if errors.Is(err, errNoMembers) && c.IsSet("member") {
		return withGateway(c, pool, step)
	}
	return err
}

// withoutMembers returns the command line as if it had no --member.
func withoutMembers(c *urfave.Context) *urfave.Context {
	unset := flag.NewFlagSet(c.Command.Name, flag.ContinueOnError)
	unset.Var(urfave.NewStringSlice(), "member", "")
	inner := urfave.NewContext(c.App, unset, c)
	inner.Command = c.Command
	return inner
}

func cloneFrom(c *urfave.Context, r gateway.Remote, name, newPool string) error {
	if _, err := fetchSource(c, r, name); err != nil {
		return err
	}
	s, ownKeys, err := cloneSettings(c, r.Status.Pool, newPool)
	if err != nil {
		return err
	}
	request := gateway.CloneRequest{Snapshot: name, Pool: rmr.CreateConfig{Name: newPool}}
	if c.IsSet("member") {
		request.Pool.Members, err = s.MemberAddrs(newPool)
		if err != nil {
			return err
		}
	}

	var cloned gateway.Cloned
	progress := cli.NewProgress(c.App.ErrWriter, "clone")
	if r.Socket.IsRelayed() && !ownKeys {
		cloned, err = gateway.CloneSnapshot.Call(c.Context, r.Socket, request, progress.Set)
	} else {
		cloned, err = cloneHere(c, r, s, request, progress.Set)
	}
	progress.Close()
	if err != nil {
		return fmt.Errorf("clone %s: %w", c.Args().First(), explainClone(c, explainOldGateway(r, "clones", err)))
	}
	reportClone(c, r, cloned)
	return nil
}

// cloneSettings are those of the new pool's own table in the config file or, if it has none,
// those of the pool that it comes from. ownKeys says that the two name different keys.
func cloneSettings(c *urfave.Context, origin, newPool string) (s settings.Settings, ownKeys bool, err error) {
	tables, err := settings.Pools(c)
	if err != nil {
		return s, false, err
	}
	inherited, err := settings.Load(c, origin)
	if err != nil || !slices.Contains(tables, newPool) {
		return inherited, false, err
	}
	s, err = settings.Load(c, newPool)
	return s, !slices.Equal(s.KeyPaths(), inherited.KeyPaths()), err
}

// cloneHere does in this process what [gateway.CloneSnapshot] does in the gateway, so that
// the new pool can have keys that the gateway lacks.
func cloneHere(c *urfave.Context, r gateway.Remote, s settings.Settings, request gateway.CloneRequest, progress control.Progress) (gateway.Cloned, error) {
	origin, err := fetchStatus(c, r)
	if err != nil {
		return gateway.Cloned{}, err
	}
	config, err := commandConfig(c, s)
	if err != nil {
		return gateway.Cloned{}, err
	}
	client, err := gateway.NewClient(config, 1)
	if err != nil {
		return gateway.Cloned{}, err
	}
	defer client.Close()
	snapshots := &remoteSnapshots{gateway: r}
	defer snapshots.close()
	source, err := snapshots.SnapshotData(c.Context, request.Snapshot)
	if err != nil {
		return gateway.Cloned{}, err
	}
	return client.CloneOf(c.Context, origin, source, request.Pool, progress)
}

// explainClone keeps the news that the unfinished pool could not be deleted.
func explainClone(c *urfave.Context, err error) error {
	if errors.Is(err, rmr.ErrUnfinishedClone) {
		return err
	}
	return orInterrupted(c, err)
}

func reportClone(c *urfave.Context, origin gateway.Remote, cloned gateway.Cloned) {
	pool := cloned.Pool
	say(c, "pool %s: cloned from %s, %s; %s", pool.Name, c.Args().First(), size.Format(pool.Size), describeCopy(cloned.Copy))
	sayMembers(c, pool)
	if c.IsSet("member") && len(pool.Members) == 1 {
		warnOf(c, pool.Name, "it has only one copy, since --member names the members of the clone; `rmr-nbd member add "+pool.Name+" ADDR"+reachFlags(c)+"` gives it another")
	}
	warn(c, pool.Name, doctor.JudgeSpace(cloned.Rooms, pool.Size, 0))
	// The clone has the blocks of its origin, so sectors that the origin has too are no news.
	findings := doctor.JudgeSectors(cloned.Rooms, pool.BlockSize)
	if findings != nil && countLargeSectors(c, origin, pool.BlockSize) == 0 {
		warn(c, pool.Name, findings)
	}
}
