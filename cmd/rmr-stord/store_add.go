package main

import (
	"os"

	urfave "github.com/urfave/cli/v2"

	"github.com/rmr-nbd/rmr/internal/cli"
	"github.com/rmr-nbd/rmr/internal/stord"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

func storeAddCommand() *urfave.Command {
	return &urfave.Command{
		Name:      "add",
		Usage:     "give a pool a block device, or a file outside the daemon's folder",
		ArgsUsage: "POOL PATH",
		Description: "A disk that holds the pool's store already is taken as it is. Any other is zeroed and set aside,\n" +
			"for 'rmr-nbd create', 'member add' or 'member replace' to use.",
		Flags: withDirFlags(
			&urfave.BoolFlag{Name: "assume-zero", Usage: "skip the zeroing of a device that is known to read as zeros", DisableDefaultText: true},
			&urfave.BoolFlag{Name: "force", Usage: "overwrite a file system, another pool's store or other data", DisableDefaultText: true},
			cli.YesFlag(),
		),
		Action: withAdmin(storeAdd),
	}
}

func storeAdd(c *urfave.Context, admin stord.Admin) error {
	pool := c.Args().Get(0)
	path := c.Args().Get(1)
	if err := rmr.CheckName(pool); err != nil {
		return cli.Exit(cli.ExitUsage, err)
	}
	progress := cli.NewProgress(c.App.ErrWriter, "zeroing "+path)
	o := stord.AddOptions{
		Force: c.Bool("force"), AssumeZero: c.Bool("assume-zero"), Progress: progress.Set,
		Warn:    func(warning string) { say(c.App.ErrWriter, "warning: %s", warning) },
		Confirm: func(consequence string) error { return cli.Confirm(c, consequence) },
	}
	if cli.IsTerminal(os.Stdin) {
		o.ConfirmUnknown = o.Confirm
	}
	added, err := admin.Add(c.Context, pool, path, o)
	progress.Close()
	if err != nil {
		return err
	}
	if added.Adopted {
		say(c.App.Writer, "%s is listed for pool %s, and keeps what it holds", added.Path, pool)
	} else {
		say(c.App.Writer, "%s is set aside for pool %s; 'rmr-nbd create', 'member add' or 'member replace' will use it", added.Path, pool)
	}
	if !added.Attached {
		say(c.App.Writer, "the daemon is not running, and will open it when it starts")
	}
	return nil
}
