// Command rmr-nbd serves replicated pools over NBD, and manages them.
package main

import (
	urfave "github.com/urfave/cli/v2"

	"github.com/rmr-nbd/rmr/internal/cli"
)

func main() { cli.Main(newApp()) }

func newApp() *urfave.App {
	return &urfave.App{
		Name:  "rmr-nbd",
		Usage: "serve and manage replicated block devices",
		Description: "A pool is a disk of which each member, an rmr-stord, keeps a full copy.\n" +
			"To try one on this machine, run: rmr-nbd demo\n\n" +
			"Commands go to the pool's gateway on this host. Without one they use the\n" +
			"members given by --member, or by /etc/rmr/nbd.toml, which relay them to a\n" +
			"gateway on another host.",
		Commands: needFullKey([]*urfave.Command{
			demoCommand(), demoMemberCommand(), keygenCommand(), createCommand(), serveCommand(),
			statusCommand(), listCommand(), waitCommand(), doctorCommand(), detachCommand(),
			growCommand(), setCommand(), syncCommand(), memberCommand(), pathCommand(),
			snapshotCommand(),
			copyCommand(), cloneCommand(),
			scrubCommand(), upgradeCommand(), statsCommand(), recoverCommand(), deleteCommand(),
		}),
	}
}
