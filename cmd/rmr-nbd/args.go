package main

import (
	"slices"
	"strconv"

	urfave "github.com/urfave/cli/v2"

	"github.com/rmr-nbd/rmr/internal/cli"
	"github.com/rmr-nbd/rmr/internal/config"
	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// poolFlags are the flags of a command that may talk to members and does not listen, after its own.
func poolFlags(own ...urfave.Flag) []urfave.Flag {
	// Release 1 has this flag on every command, so scripts may give it.
	insecure := &urfave.BoolFlag{Name: "insecure", Usage: "has no effect, except on 'serve' and 'demo'", DisableDefaultText: true}
	return slices.Concat(own, memberFlags(), cli.KeyFlags(), cli.LogFlags(), []urfave.Flag{insecure})
}

// memberFlags say where the members are.
func memberFlags() []urfave.Flag {
	return []urfave.Flag{
		&urfave.StringSliceFlag{Name: "member", Usage: "reach a member at `ADDR`, as in rdma://HOST[:PORT] or tcp://HOST[:PORT]; " +
			"commas join its paths; repeat it for each member"},
		cli.ConfigFlag("nbd.toml"),
	}
}

// ignoredYes lets a script give --yes to a command that has no question.
func ignoredYes() urfave.Flag {
	return &urfave.BoolFlag{Name: "yes", Aliases: []string{"y"}, Hidden: true}
}

func policyFlag() urfave.Flag {
	return &urfave.StringFlag{Name: "path-policy", Usage: "choose among a member's paths by `POLICY`: min-inflight, round-robin or min-latency"}
}

func reconnectsFlag() urfave.Flag {
	return &urfave.StringFlag{Name: "max-reconnects", Usage: "stop dialling a path after `N` failed attempts in a row, until 'path reconnect'; 0 tries for ever"}
}

// poolAction checks the first argument, which is a pool's name.
func poolAction(action func(c *urfave.Context, pool string) error) urfave.ActionFunc {
	return func(c *urfave.Context) error {
		if err := checkNames(c.Args().First()); err != nil {
			return err
		}
		return action(c, c.Args().First())
	}
}

// memberAction checks the arguments POOL ID.
func memberAction(action func(c *urfave.Context, pool string, id int) error) urfave.ActionFunc {
	return poolAction(func(c *urfave.Context, pool string) error {
		id, err := memberID(c.Args().Get(1))
		if err != nil {
			return err
		}
		return action(c, pool, id)
	})
}

func checkNames(pools ...string) error {
	for _, pool := range pools {
		if err := rmr.CheckName(pool); err != nil {
			return cli.Exit(cli.ExitUsage, err)
		}
	}
	return nil
}

func memberID(text string) (int, error) {
	id, err := strconv.ParseInt(text, 10, 32)
	if err != nil || id < 1 {
		return 0, cli.Usagef("%.80q is not a member's id; give the number that `rmr-nbd status` shows", text)
	}
	return int(id), nil
}

func pathsArg(c *urfave.Context, i int) ([]rtrs.Addr, error) {
	paths, err := rtrs.ParsePaths(c.Args().Get(i))
	if err != nil {
		return nil, cli.Exit(cli.ExitUsage, err)
	}
	return paths, nil
}

// sizeFlag returns 0 for a flag that has no value.
func sizeFlag(c *urfave.Context, name string) (int64, error) {
	var s config.Size
	if !c.IsSet(name) && c.String(name) == "" {
		return 0, nil
	}
	if err := s.UnmarshalText([]byte(c.String(name))); err != nil {
		return 0, cli.Usagef("--%s: %w", name, err)
	}
	return s.Bytes, nil
}

// poolSize reads --size, which must be there.
func poolSize(c *urfave.Context) (int64, error) {
	n, err := sizeFlag(c, "size")
	if err != nil {
		return 0, err
	}
	if n == 0 {
		return 0, cli.Usagef("give the pool's size, as in --size 100G")
	}
	return n, nil
}
