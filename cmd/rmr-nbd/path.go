package main

import (
	"fmt"

	urfave "github.com/urfave/cli/v2"

	"github.com/rmr-nbd/rmr/internal/control"
	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

func pathCommand() *urfave.Command {
	return &urfave.Command{
		Name: "path", Usage: "add, remove, disconnect or reconnect a path to a member",
		Subcommands: []*urfave.Command{
			pathVerb("add", "add a path, or the new address of a member that has moved", "added", gateway.AddPath, withGateway),
			pathVerb("remove", "remove a path from the pool", "removed", gateway.RemovePath, withGateway),
			pathVerb("disconnect", "stop using a path until reconnect, or the gateway's next start", "disconnected", gateway.DisconnectPath, withRunning),
			pathVerb("reconnect", "connect a path again now", "reconnecting", gateway.ReconnectPath, withRunning),
		},
	}
}

func pathVerb(name, usage, done string, m control.Method[gateway.MemberPaths, control.None],
	with func(*urfave.Context, string, func(gateway.Remote) error) error,
) *urfave.Command {
	return &urfave.Command{
		Name: name, Usage: usage, ArgsUsage: "POOL ID ADDR", Flags: poolFlags(ignoredYes()),
		Action: memberAction(func(c *urfave.Context, pool string, id int) error {
			paths, err := pathsArg(c, 2)
			if err != nil {
				return err
			}
			return with(c, pool, send(c, m, gateway.MemberPaths{Member: id, Paths: paths},
				fmt.Sprintf("member %d: path %s is %s", id, rtrs.FormatPaths(paths), done)))
		}),
	}
}
