package main

import (
	"fmt"
	"slices"

	urfave "github.com/urfave/cli/v2"

	"github.com/rmr-nbd/rmr/internal/cli"
	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

func memberCommand() *urfave.Command {
	return &urfave.Command{
		Name: "member", Usage: "add, remove, replace, disable or enable a member",
		Subcommands: []*urfave.Command{
			{
				Name: "add", Usage: "add a member, which then fetches the data from its peers", ArgsUsage: "POOL ADDR",
				Description: "It asks first if that node still holds a former member's copy, which it then overwrites.",
				Flags: poolFlags(
					&urfave.BoolFlag{Name: "witness", Usage: "beside two members, let the node vote and hold no data", DisableDefaultText: true},
					cli.YesFlag(),
				),
				Action: poolAction(addMember),
			},
			{
				Name: "remove", Usage: "take a member out for good", ArgsUsage: "POOL ID",
				Flags: poolFlags(cli.YesFlag()), Action: memberAction(removeMember),
			},
			{
				Name: "replace", Usage: "put an empty store in a member's place, under the same id", ArgsUsage: "POOL ID ADDR",
				Flags: poolFlags(cli.YesFlag()), Action: memberAction(replaceMember),
			},
			{
				Name: "disable", Usage: "take a member out for maintenance", ArgsUsage: "POOL ID",
				Flags: poolFlags(ignoredYes()),
				Action: memberAction(func(c *urfave.Context, pool string, id int) error {
					return withGateway(c, pool, send(c, gateway.DisableMember, id, fmt.Sprintf("member %d is in maintenance, and safe to stop", id)))
				}),
			},
			{
				Name: "enable", Usage: "bring a member back; it fetches only what it missed", ArgsUsage: "POOL ID",
				Flags: poolFlags(ignoredYes()),
				Action: memberAction(func(c *urfave.Context, pool string, id int) error {
					return withGateway(c, pool, send(c, gateway.EnableMember, id, fmt.Sprintf("member %d is enabled; %s", id, syncHint(pool))))
				}),
			},
		},
	}
}

func syncHint(pool string) string {
	return "it resyncs while the pool is served, and `rmr-nbd wait " + pool + "` shows the progress"
}

func removeMember(c *urfave.Context, pool string, id int) error {
	remove := send(c, gateway.RemoveMember, id, fmt.Sprintf("member %d is removed", id))
	return withGateway(c, pool, func(r gateway.Remote) error {
		s := latestStatus(c, r)
		consequence := givesUp(pool, id, s.Witness().ID == id)
		if leavesOneCopy(s, id) {
			consequence += ", and leaves only one"
		}
		return confirmed(c, consequence, remove)(r)
	})
}

func leavesOneCopy(s gateway.Status, removed int) bool {
	copies := s.DataMembers()
	return len(copies) == 2 && slices.ContainsFunc(copies, func(m rmr.MemberStatus) bool { return m.ID == removed })
}

func replaceMember(c *urfave.Context, pool string, id int) error {
	paths, err := pathsArg(c, 2)
	if err != nil {
		return err
	}
	return withGateway(c, pool, func(r gateway.Remote) error {
		overwrites, err := wouldOverwrite(c, r, paths)
		if err != nil {
			return err
		}
		witness := isWitness(c, r, id)
		done := fmt.Sprintf("member %d is replaced", id)
		if !witness {
			done += "; " + syncHint(pool)
		}
		replace := send(c, gateway.ReplaceMember, gateway.MemberPaths{Member: id, Paths: paths}, done)
		consequence := givesUp(pool, id, witness)
		if overwrites != "" {
			consequence += "; " + overwrites
		}
		if err := cli.Confirm(c, consequence); err != nil {
			return err
		}
		if err := replace(r); err != nil {
			return err
		}
		warnOfNewDisk(c, r, paths)
		return nil
	})
}

func givesUp(pool string, id int, witness bool) string {
	if witness {
		return fmt.Sprintf("this gives up the witness of pool %s, member %d, which holds no data", pool, id)
	}
	return fmt.Sprintf("this gives up member %d's copy of pool %s for good", id, pool)
}
