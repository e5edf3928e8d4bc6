package main

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/rs/zerolog"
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
		Description: "It serves the pool \"demo\", needs no root and no RDMA, and keeps its data between runs.\n" +
			"It prints commands to try, which kill a member, spoil a sector and take a snapshot.",
		Flags: append([]urfave.Flag{
			&urfave.StringFlag{Name: "dir", Usage: "keep the data in `DIR`", DefaultText: "~/.local/share/rmr/demo", TakesFile: true},
			listenFlag(),
			&urfave.StringFlag{Name: "size", Value: "1G", Usage: "the pool's `SIZE` on the first run"},
			cli.InsecureFlag(),
		}, cli.LogFlags()...),
		Action: runDemo,
	}
}

const demoMemberCommandName = "demo-member"

// demoMemberCommand is how the demo starts its members, since rmr-stord may not be installed.
func demoMemberCommand() *urfave.Command {
	return &urfave.Command{
		Name: demoMemberCommandName, ArgsUsage: "DIR", Hidden: true, Flags: cli.LogFlags(),
		Action: func(c *urfave.Context) error {
			log, err := cli.Logging{}.Logger(c)
			if err != nil {
				return err
			}
			dir := c.Args().First()
			cli.SurviveHangup()
			return demo.ServeMember(c.Context, dir, log.With().Str("stord", filepath.Base(dir)).Logger())
		},
	}
}

// demoMemberLine runs that command. Members log only their warnings and errors.
func demoMemberLine(c *urfave.Context, level zerolog.Level) ([]string, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	return []string{
		self, demoMemberCommandName,
		"--log-level", max(level, zerolog.WarnLevel).String(), "--log-format", cmp.Or(c.String("log-format"), "auto"),
	}, nil
}

func runDemo(c *urfave.Context) error {
	config, err := demoConfig(c)
	if err != nil {
		return err
	}
	err = demo.Run(c.Context, config, func(s gateway.Status) { printHints(c, config, s) })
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
	config.MemberCommand, err = demoMemberLine(c, config.Log.GetLevel())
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

const demoHints = `
Pool demo ({size}) is served, with a copy on each of 3 members in {dir}.
Try these in another terminal. They use qemu-io, which Debian has in qemu-utils.

Write to the pool, and look at it:
  qemu-io -f raw -c 'write -P 0x5a 0 1M' {uri}
  {rmr-nbd} status demo

Kill member 3. The pool goes on, and the member catches up when it returns after {downtime}:
  kill -9 "$(cat {pid})"
  qemu-io -f raw -c 'write -P 0x77 0 1M' {uri}
  {rmr-nbd} status demo
  {rmr-nbd} wait demo

Spoil a sector of member 2. Its checksum gives it away, and another copy mends it:
  dd if=/dev/urandom of={store} bs=512 seek=2048 count=1 conv=notrunc
  {rmr-nbd} scrub demo --repair

Take a snapshot, overwrite the data, and read the old data from the snapshot:
  {rmr-nbd} snapshot create demo before
  qemu-io -f raw -c 'write -P 0xff 0 1M' {uri}
  qemu-io -f raw -r -c 'read -v 0 16' {snapshot}
  {rmr-nbd} snapshot delete demo before --yes

With root and nbd-client, the pool can also be a block device:
  sudo modprobe nbd && sudo nbd-client {socket} /dev/nbd0 -N demo

Ctrl-C stops the demo. The data stays until you remove its folder.

`

func printHints(c *urfave.Context, config demo.Config, s gateway.Status) {
	socket := s.Gateway.Listen[0]
	fmt.Fprint(c.App.Writer, strings.NewReplacer(
		"{size}", size.Format(s.Size),
		"{dir}", config.Dir,
		"{downtime}", demo.Downtime.String(),
		"{rmr-nbd}", cli.ShellQuote(os.Args[0]),
		"{uri}", cli.ShellQuote(socket.URI(demo.Pool)),
		"{snapshot}", cli.ShellQuote(socket.URI(demo.Pool+"@before")),
		"{pid}", cli.ShellQuote(config.PIDFile(3)),
		"{store}", cli.ShellQuote(config.Store(2)),
		"{socket}", nbdClientArgs(socket),
	).Replace(demoHints))
}

func nbdClientArgs(a listen.Addr) string {
	if a.Network == "unix" {
		return "-unix " + cli.ShellQuote(a.Address)
	}
	i := strings.LastIndexByte(a.Address, ':')
	return strings.Trim(a.Address[:i], "[]") + " " + a.Address[i+1:]
}
