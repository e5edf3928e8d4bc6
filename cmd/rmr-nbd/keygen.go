package main

import (
	urfave "github.com/urfave/cli/v2"

	"github.com/rmr-nbd/rmr/internal/cli"
	"github.com/rmr-nbd/rmr/internal/config"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

func keygenCommand() *urfave.Command {
	return &urfave.Command{
		Name: "keygen", Usage: "write a new key for gateways and members to share", ArgsUsage: "PATH",
		Flags: []urfave.Flag{&urfave.StringFlag{
			Name: "read-only-of", Usage: "derive a key that can only look from the full key in `FILE`", TakesFile: true,
		}},
		Action: func(c *urfave.Context) error {
			path := c.Args().First()
			if c.IsSet("read-only-of") {
				return deriveKey(c, path)
			}
			if err := rtrs.GenerateKey(path); err != nil {
				return err
			}
			say(c, "wrote %s; copy it to every host, keep it private, and give it to both daemons with --key-file", path)
			return nil
		},
	}
}

func deriveKey(c *urfave.Context, path string) error {
	var source config.FileName
	if err := cli.OverrideText(c, "read-only-of", &source); err != nil {
		return err
	}
	full, err := rtrs.LoadKeyring(source.Path)
	if err != nil {
		return cli.Exit(cli.ExitUsage, err)
	}
	if err := rtrs.GenerateReadOnlyKey(path, full); err != nil {
		return err
	}
	say(c, "wrote %s; with --key-file it runs status, list, doctor and wait on every node that has %s, and nothing else", path, source.Path)
	return nil
}
