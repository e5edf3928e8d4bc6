package main

import (
	"fmt"
	"os"
	"slices"

	urfave "github.com/urfave/cli/v2"

	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// takeReadOnlyKey holds the commands that only look, and serve, which has exit statuses of its own.
var takeReadOnlyKey = []string{"status", "list", "doctor", "wait", "serve"}

// needFullKey has all other commands refuse a read-only --key-file before they ask a
// question, and before they go to a gateway on this host, which wants no key. That is for
// clarity: it is the nodes that keep such a key from doing more.
func needFullKey(commands []*urfave.Command) []*urfave.Command {
	for _, cmd := range commands {
		if !slices.Contains(takeReadOnlyKey, cmd.Name) {
			refuseReadOnlyKey(cmd)
		}
	}
	return commands
}

func refuseReadOnlyKey(cmd *urfave.Command) {
	for _, sub := range cmd.Subcommands {
		refuseReadOnlyKey(sub)
	}
	action := cmd.Action
	if action == nil {
		return
	}
	cmd.Action = func(c *urfave.Context) error {
		for _, path := range c.StringSlice("key-file") {
			if isReadOnlyKey(path) {
				return fmt.Errorf("key file %s: %w, and `%s` needs the full key; this one runs status, list, doctor and wait",
					path, rtrs.ErrReadOnlyKey, c.Command.HelpName)
			}
		}
		return action(c)
	}
}

// isReadOnlyKey leaves errors to the command, and also a pipe, which can be read only once.
func isReadOnlyKey(path string) bool {
	file, err := os.Stat(path)
	if err != nil || !file.Mode().IsRegular() {
		return false
	}
	keys, err := rtrs.LoadKeyring(path)
	return err == nil && keys.ReadOnly()
}
