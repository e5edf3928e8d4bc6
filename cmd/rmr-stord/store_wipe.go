package main

import (
	urfave "github.com/urfave/cli/v2"

	"github.com/rmr-nbd/rmr/internal/cli"
	"github.com/rmr-nbd/rmr/internal/stord"
)

func storeWipeCommand() *urfave.Command {
	return &urfave.Command{
		Name:        "wipe",
		Usage:       "destroy a store that is not in use",
		ArgsUsage:   "PATH",
		Description: "A file in the daemon's folder is deleted, a file elsewhere is zeroed, and a device loses the store's metadata.",
		Flags:       withDirFlags(cli.YesFlag()),
		Action:      withAdmin(storeWipe),
	}
}

func storeWipe(c *urfave.Context, admin stord.Admin) error {
	confirm := func(consequence string) error { return cli.Confirm(c, consequence) }
	outcome, err := admin.Wipe(c.Context, c.Args().First(), confirm)
	if err != nil {
		return err
	}
	say(c.App.Writer, "%s", outcome)
	return nil
}
