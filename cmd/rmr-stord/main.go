// Command rmr-stord is the storage daemon of RMR for NBD. docs/nodes.md describes it.
package main

import (
	urfave "github.com/urfave/cli/v2"

	"github.com/rmr-nbd/rmr/internal/cli"
)

func main() { cli.Main(newApp()) }

func newApp() *urfave.App {
	return &urfave.App{
		Name:  "rmr-stord",
		Usage: "keep copies of replicated disks on this host",
		Description: "A pool is a replicated disk that rmr-nbd creates and serves. Each of its members is an\n" +
			"rmr-stord with one store of it, in a file or on a block device. Commands pick their daemon by --dir.",
		Commands: []*urfave.Command{
			serveCommand(),
			{Name: "store", Usage: "add, remove, wipe and list stores", Subcommands: []*urfave.Command{
				storeAddCommand(), storeRemoveCommand(), storeWipeCommand(), storeListCommand(),
			}},
			inspectCommand(),
			statusCommand(),
			checkCommand(),
			disconnectCommand(),
			{Name: "stats", Usage: "reset the counters", Subcommands: []*urfave.Command{statsResetCommand()}},
		},
	}
}
