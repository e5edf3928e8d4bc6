package main

import (
	"errors"
	"io/fs"
	"os"

	urfave "github.com/urfave/cli/v2"

	"github.com/rmr-nbd/rmr/internal/cli"
	"github.com/rmr-nbd/rmr/internal/stord"
)

func storeRemoveCommand() *urfave.Command {
	return &urfave.Command{
		Name:        "remove",
		Usage:       "stop a pool's store and take it off the list",
		ArgsUsage:   "POOL",
		Description: "The disk keeps its data: 'store add' takes it back, and 'store wipe' destroys it.",
		Flags: withDirFlags(
			&urfave.BoolFlag{Name: "force", Usage: "even while a gateway is using the store", DisableDefaultText: true},
			cli.YesFlag(),
		),
		Action: withAdmin(storeRemove),
	}
}

func storeRemove(c *urfave.Context, admin stord.Admin) error {
	pool := c.Args().First()
	if c.Bool("force") {
		if err := cli.Confirm(c, "pool "+pool+" loses this copy at once, and its I/O waits if too few are left"); err != nil {
			return err
		}
	}
	path, err := admin.Remove(c.Context, pool, c.Bool("force"))
	if err != nil {
		return err
	}
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		say(c.App.Writer, "pool %s is no longer listed; %s does not exist, so there is nothing to wipe", pool, path)
		return nil
	}
	say(c.App.Writer, "pool %s is no longer listed; %s keeps its data until %s", pool, path, admin.Command("store", "wipe", path))
	return nil
}
