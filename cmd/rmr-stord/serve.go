package main

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"

	urfave "github.com/urfave/cli/v2"

	"github.com/rmr-nbd/rmr/internal/cli"
	"github.com/rmr-nbd/rmr/internal/config"
	"github.com/rmr-nbd/rmr/internal/stord"
	"github.com/rmr-nbd/rmr/internal/systemd"
)

func serveCommand() *urfave.Command {
	return &urfave.Command{
		Name:        "serve",
		Usage:       "run the daemon",
		Description: "The store of a new pool is the file DIR/POOL.rmr, unless 'store add' has set a disk aside for it.",
		Flags: slices.Concat(withDirFlags(
			&urfave.StringSliceFlag{
				Name: "listen", Usage: "listen on `ADDR`, [tcp://|rdma://][HOST][:PORT]; may be repeated",
				DefaultText: "port 1234, on every address with a key or --insecure, else on loopback",
			},
			&urfave.StringFlag{Name: "io", Usage: "open stores for `MODE` I/O: direct, buffered or auto", DefaultText: "direct for devices, buffered for files"},
			&urfave.BoolFlag{Name: "checksums", Value: true, Usage: "give new stores checksums; with --checksums=false, release 1 can open them"},
			&urfave.StringFlag{Name: "checksum-memory", Usage: "keep at most `SIZE` of checksums in memory, for all stores together", DefaultText: "64M"},
			&urfave.StringFlag{Name: "metrics", Usage: "serve /metrics and /healthz on `HOST:PORT`"},
			&urfave.StringFlag{Name: "zone", Usage: "the `NAME` of the rack or room that this node shares with others; 'rmr-nbd create --copies' avoids putting two copies in one"},
			cli.TOSFlag(),
		), cli.ProfileFlags(), cli.SecurityFlags(), cli.LogFlags()),
		Action: serve,
	}
}

func serve(c *urfave.Context) error {
	cli.SurviveHangup()
	cfg, err := serveConfig(c)
	if err != nil {
		return err
	}
	systemd.Protect(cfg.Log)
	limitGarbage()
	if warning := cli.ConfigWarning(c); warning != "" {
		cfg.Log.Warn().Msg(warning)
	}
	stopProfile, err := cli.StartProfile(c)
	if err != nil {
		return err
	}
	defer stopProfile()
	daemon, err := stord.Start(cfg)
	if errors.Is(err, stord.ErrExposed) {
		return cli.Exit(cli.ExitUsage, err)
	}
	if err != nil {
		return err
	}
	systemd.Ready()
	systemd.Supervise(c.Context, daemon.Summary)
	systemd.Stopping()
	if err := daemon.Close(); err != nil {
		return err
	}
	cfg.Log.Info().Msg("stopped")
	return nil
}

// limitGarbage keeps the process near its checksum memory, which is most of its heap. By
// default Go would let garbage grow to the same size again.
func limitGarbage() {
	const percent = 20
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(percent)
	}
}

func serveConfig(c *urfave.Context) (stord.Config, error) {
	s, err := loadSettings(c)
	if err != nil {
		return stord.Config{}, err
	}
	cli.Override(c, "checksums", c.Bool, &s.Checksums)
	err = cmp.Or(
		cli.OverrideText(c, "checksum-memory", &s.ChecksumMemory),
		s.Override(c),
		cli.OverrideList(c, "listen", &s.Listen),
		cli.OverrideText(c, "io", &s.IO),
		cli.OverrideText(c, "metrics", &s.Metrics),
		cli.OverrideText(c, "rdma-tos", &s.RDMATOS),
		cli.OverrideText(c, "zone", &s.Zone),
	)
	if err != nil {
		return stord.Config{}, err
	}
	cfg := stord.Config{
		Dir: s.Dir.path, Listen: slices.Concat(config.Addrs(s.Listen)...), IO: s.IO.mode, Metrics: s.Metrics,
		Insecure: s.Insecure, Plaintext: s.Plaintext(), RDMATOS: s.RDMATOS.Byte,
		Version: cli.Release(), Zone: s.Zone.name, ChecksumMemory: s.ChecksumMemory.bytes, NoChecksums: !s.Checksums,
	}
	for _, a := range cfg.Listen {
		if a.Source != "" {
			return cfg, cli.Usagef("cannot listen on %s: only a path to a member has a source; leave out %s@", a, a.Source)
		}
	}
	cfg.Log, err = s.Logger(c)
	if err != nil {
		return cfg, err
	}
	cfg.KeyFiles = rereadable(s.KeyPaths())
	cfg.Keys, err = s.Keys()
	if cfg.Keys.ReadOnly() {
		return cfg, cli.Usagef("%s is a read-only key; give a node the full key, and it takes the read-only one too", s.KeyPaths()[0])
	}
	return cfg, err
}

// rereadable returns the absolute paths of those files that another process can read too, which leaves out pipes.
func rereadable(files []string) (paths []string) {
	for _, file := range files {
		info, err := os.Stat(file)
		if err != nil || !info.Mode().IsRegular() {
			continue
		}
		if path, err := filepath.Abs(file); err == nil {
			paths = append(paths, path)
		}
	}
	return paths
}
