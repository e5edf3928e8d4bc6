package main

import (
	"errors"
	"flag"
	"fmt"
	"slices"

	urfave "github.com/urfave/cli/v2"

	"github.com/rmr-nbd/rmr/internal/cli"
	"github.com/rmr-nbd/rmr/internal/config"
	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/internal/gateway/settings"
	"github.com/rmr-nbd/rmr/internal/size"
	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

func cloneCommand() *urfave.Command {
	return &urfave.Command{
		Name: "clone", Usage: "make a new, independent pool from a snapshot", ArgsUsage: "POOL@NAME NEW",
		Description: "--member names the members of NEW, which by default are on the same nodes as those of POOL.\n" +
			"If neither a gateway on this host nor the config file knows POOL, it is looked for there too.\n" +
			"NEW cannot be served until it is whole. If a clone is cut short, run it again.",
		Flags:  poolFlags(unaskedYes()),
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
	err = withGatewayHere(withoutMembers(c), pool, step)
	if errors.Is(err, errNoMembers) && c.IsSet("member") {
		return withGatewayHere(c, pool, step)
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
	snapshot, err := fetchSource(c, r, name)
	if err != nil {
		return err
	}
	origin, err := fetchStatus(c, r)
	if err != nil {
		return err
	}
	client, members, err := cloneClient(c, origin, newPool)
	if err != nil {
		return err
	}
	defer client.Close()
	shape := rmr.CreateConfig{Name: newPool, Size: snapshot.Size, ChunkSize: origin.ChunkSize, BlockSize: origin.BlockSize, Members: members}
	if !c.IsSet("member") {
		shape.Members, shape.Witness = splitWitness(origin.Members, members)
	}

	snapshots := &remoteSnapshots{gateway: r}
	defer snapshots.close()
	source, err := snapshots.SnapshotData(c.Context, name)
	if err != nil {
		return err
	}
	progress := cli.NewProgress(c.App.ErrWriter, "clone")
	result, err := client.Clone(c.Context, source, shape, progress.Set)
	progress.Close()
	if err != nil {
		return fmt.Errorf("clone %s: %w", c.Args().First(), explainClone(c, err))
	}
	say(c, "pool %s: cloned from %s, %s; %s", newPool, c.Args().First(), size.Format(shape.Size), describeCopy(result))
	for i, paths := range shape.Members {
		say(c, "  member %d: %s", i+1, rtrs.FormatPaths(paths))
	}
	sayWitness(c, shape)
	reportDisks(c, client, shape)
	return nil
}

// splitWitness keeps the node of the origin's witness, which may have no room, from getting data.
// nodes has the paths of each of the origin's members.
func splitWitness(origin []rmr.MemberStatus, nodes [][]rtrs.Addr) (members [][]rtrs.Addr, witness []rtrs.Addr) {
	for i, paths := range nodes {
		if origin[i].Witness {
			witness = paths
		} else {
			members = append(members, paths)
		}
	}
	if len(members) != 2 {
		return members, nil // A new pool gets a witness only beside two members.
	}
	return members, witness
}

// explainClone keeps the news that the unfinished pool could not be deleted.
func explainClone(c *urfave.Context, err error) error {
	if errors.Is(err, rmr.ErrUnfinishedClone) {
		return err
	}
	return orInterrupted(c, err)
}

// cloneClient reaches the new pool's nodes with the settings of its own table in the config file or,
// if it has none, with those of the pool that it comes from.
func cloneClient(c *urfave.Context, origin gateway.Status, newPool string) (*gateway.Client, [][]rtrs.Addr, error) {
	tables, err := settings.Pools(c)
	if err != nil {
		return nil, nil, err
	}
	table := origin.Pool
	if slices.Contains(tables, newPool) {
		table = newPool
	}
	s, err := settings.Load(c, table)
	if err != nil {
		return nil, nil, err
	}
	if !c.IsSet("member") {
		s.Members = nil
		for _, m := range origin.Members {
			paths, err := rtrs.ParsePaths(m.Address)
			if err != nil {
				return nil, nil, fmt.Errorf("pool %s: member %d: %w; name the clone's members with --member", origin.Pool, m.ID, err)
			}
			s.Members = append(s.Members, config.Paths{Addrs: paths})
		}
	}
	clientConfig, members, err := memberConfig(c, newPool, s)
	if err != nil {
		return nil, nil, err
	}
	client, err := gateway.NewClient(clientConfig, 1)
	return client, members, err
}
