package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	urfave "github.com/urfave/cli/v2"

	"github.com/rmr-nbd/rmr/internal/cli"
	"github.com/rmr-nbd/rmr/internal/config"
	"github.com/rmr-nbd/rmr/internal/demo"
	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/internal/gateway/listen"
	"github.com/rmr-nbd/rmr/internal/gateway/settings"
	"github.com/rmr-nbd/rmr/internal/size"
)

func demoCommand() *urfave.Command {
	return &urfave.Command{
		Name: "demo", Usage: "run three members and a gateway on this machine",
		Description: "It serves the pool \"demo\", needs no root and no RDMA, and keeps its data between runs.",
		Flags: append([]urfave.Flag{
			&urfave.StringFlag{Name: "dir", Usage: "keep the data in `DIR`", DefaultText: "~/.local/share/rmr/demo", TakesFile: true},
			listenFlag(),
			&urfave.StringFlag{Name: "size", Value: "1G", Usage: "the pool's `SIZE` on the first run"},
			&urfave.BoolFlag{Name: "insecure", Usage: "listen beyond loopback without authentication", DisableDefaultText: true},
		}, cli.LogFlags()...),
		Action: runDemo,
	}
}

func runDemo(c *urfave.Context) error {
	config, err := demoConfig(c)
	if err != nil {
		return err
	}
	err = demo.Run(c.Context, config, func(s gateway.Status) { printHints(c, config.Dir, s) })
	return serveExit(err)
}

func demoConfig(c *urfave.Context) (config demo.Config, err error) {
	config.Insecure = c.Bool("insecure")
	config.Size, err = poolSize(c)
	if err != nil {
		return config, err
	}
	config.Dir, err = demoDir(c)
	if err != nil {
		return config, err
	}
	config.Log, err = cli.Logging{}.Logger(c)
	if err != nil {
		return config, err
	}
	if c.IsSet("listen") {
		err = cli.OverrideList(c, "listen", &config.Listen)
	} else {
		config.Listen, err = settings.DefaultListen(demo.Pool)
	}
	return config, err
}

func demoDir(c *urfave.Context) (string, error) {
	var dir config.FileName
	if err := cli.OverrideText(c, "dir", &dir); err != nil {
		return "", err
	}
	if dir.Path != "" {
		return filepath.Abs(dir.Path)
	}
	if data := os.Getenv("XDG_DATA_HOME"); filepath.IsAbs(data) {
		return filepath.Join(data, "rmr", "demo"), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", cli.Usagef("%w; say where to keep the data with --dir", err)
	}
	return filepath.Join(home, ".local", "share", "rmr", "demo"), nil
}

func printHints(c *urfave.Context, dir string, s gateway.Status) {
	fmt.Fprintf(c.App.Writer, `
Pool demo (%s) is served, with a copy on each of %d members in %s.
Try these in another terminal (Debian: libnbd-bin, qemu-utils, nbd-client):

  %[4]s status
  nbdinfo %[5]s
  qemu-io -f raw -c 'write -P 0x5a 0 4M' -c 'read -P 0x5a 0 4M' %[5]s
  %[4]s member disable demo 3     # write again, and see what it has missed
  %[4]s member enable demo 3
  sudo modprobe nbd && sudo nbd-client %[6]s /dev/nbd0 -N demo

Ctrl-C stops it. The data stays until you remove that folder.

`, size.Format(s.Size), len(s.Members), dir, cli.ShellQuote(os.Args[0]), cli.ShellQuote(s.Gateway.Listen[0].URI(demo.Pool)), nbdClientArgs(s.Gateway.Listen[0]))
}

func nbdClientArgs(a listen.Addr) string {
	if a.Network == "unix" {
		return "-unix " + cli.ShellQuote(a.Address)
	}
	i := strings.LastIndexByte(a.Address, ':')
	return strings.Trim(a.Address[:i], "[]") + " " + a.Address[i+1:]
}
