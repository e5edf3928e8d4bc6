// Package settings merges rmr-nbd's config file with its flags. It knows nothing
// of the commands that use them.
package settings

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	urfave "github.com/urfave/cli/v2"

	"github.com/rmr-nbd/rmr/internal/cli"
	"github.com/rmr-nbd/rmr/internal/config"
	"github.com/rmr-nbd/rmr/internal/gateway/listen"
	"github.com/rmr-nbd/rmr/internal/metrics"
	"github.com/rmr-nbd/rmr/pkg/rmr"
)

const fileName = "nbd.toml"

// Settings are those of one pool.
type Settings struct {
	Process
	Members     []config.Paths  `toml:"member"`
	Listen      []listen.Addr   `toml:"listen"`
	SocketGroup string          `toml:"socket-group"`
	Device      Device          `toml:"device"`
	Grace       config.Duration `toml:"grace"`
	WaitTimeout config.Duration `toml:"wait-timeout"`
	ReadOnly    bool            `toml:"read-only"`
	Standby     bool            `toml:"standby"`
	Migratable  bool            `toml:"migratable"`
	KeepSlow    bool            `toml:"keep-slow-members"`

	// Where they came from, for messages.
	source config.File
	tables []string
}

// Process holds the settings on which the pools of one process must agree.
type Process struct {
	cli.Logging
	cli.Security
	QueueDepth    queueDepth   `toml:"queue-depth"`
	Connections   connections  `toml:"connections"`
	IOTimeout     ioTimeout    `toml:"io-timeout"`
	Policy        Policy       `toml:"path-policy"`
	MaxReconnects Count        `toml:"max-reconnects"`
	RDMATOS       cli.TOS      `toml:"rdma-tos"`
	Metrics       metrics.Addr `toml:"metrics"`
	TLSCert       string       `toml:"tls-cert"`
	TLSKey        string       `toml:"tls-key"`
	TLSCA         string       `toml:"tls-ca"`
}

type file struct {
	Settings
	Pool map[string]Settings `toml:"pool"`
}

func decode(source config.File, f *file) error {
	if err := config.Decode(source, f); err != nil {
		return cli.Exit(cli.ExitUsage, err)
	}
	for name := range f.Pool {
		if err := rmr.CheckName(name); err != nil {
			return cli.Usagef("%s: table [pool.%q]: %w", source.Path, name, err)
		}
	}
	return nil
}

// File is the path of the config file that the command reads, or would if it existed.
func File(c *urfave.Context) string { return config.Path(c.String("config"), fileName) }

// Pools lists the pools that have a table in the config file.
func Pools(c *urfave.Context) ([]string, error) {
	f, err := readLayers(c)
	return f.names, err
}

// Load returns a pool's settings: the flags, over its table, over the top of
// the file. Its errors have the status [cli.ExitUsage].
func Load(c *urfave.Context, pool string) (Settings, error) {
	f, err := readLayers(c)
	if err != nil {
		return Settings{}, err
	}
	return f.settings(c, pool)
}

// layers is a config file in which each pool's table lies over the top.
type layers struct {
	source config.File
	top    Settings
	tables map[string]Settings
	names  []string // of the tables, sorted
}

// readLayers reads the file only once, since somebody may be rewriting it.
func readLayers(c *urfave.Context) (layers, error) {
	source, err := cli.ReadConfig(c, fileName)
	if err != nil {
		return layers{}, err
	}
	var first file
	if err := decode(source, &first); err != nil {
		return layers{}, err
	}
	// Reading a table onto the top's values lets it set one back to false or zero.
	again := file{Pool: map[string]Settings{}}
	for name := range first.Pool {
		again.Pool[name] = first.clone()
	}
	if err := decode(source, &again); err != nil {
		return layers{}, err
	}
	return layers{source: source, top: first.Settings, tables: again.Pool, names: slices.Sorted(maps.Keys(first.Pool))}, nil
}

// settings lays the flags over a pool's table, or over the top if it has none.
func (f layers) settings(c *urfave.Context, pool string) (Settings, error) {
	s, ok := f.tables[pool]
	if !ok {
		s = f.top.clone()
	}
	s.source = f.source
	s.tables = f.names
	err := s.override(c)
	return s, err
}

// clone returns a copy that shares nothing which a decoder would write to.
func (s Settings) clone() Settings {
	s.Members = slices.Clone(s.Members)
	s.Listen = slices.Clone(s.Listen)
	s.KeyFiles = slices.Clone(s.KeyFiles)
	if s.Encrypt != nil {
		s.Encrypt = new(*s.Encrypt)
	}
	return s
}

// WhyNoMembers says what the config file lacks, for a pool without members.
func (s Settings) WhyNoMembers(pool string) string {
	table := config.Table("pool", pool)
	switch {
	case s.source.Missing:
		return s.source.Path + " does not exist"
	case s.source.Empty():
		return s.source.Path + " is empty"
	case slices.Contains(s.tables, pool):
		return s.source.Path + " has no member under " + table
	case len(s.tables) > 0:
		return s.source.Path + " has no table " + table + ", only for " + strings.Join(s.tables, ", ")
	}
	return s.source.Path + " has no table " + table
}

func (s *Settings) override(c *urfave.Context) error {
	cli.Override(c, "read-only", c.Bool, &s.ReadOnly)
	cli.Override(c, "standby", c.Bool, &s.Standby)
	cli.Override(c, "keep-slow-members", c.Bool, &s.KeepSlow)
	cli.Override(c, "migratable", c.Bool, &s.Migratable)
	cli.Override(c, "socket-group", c.String, &s.SocketGroup)
	cli.Override(c, "tls-cert", c.String, &s.TLSCert)
	cli.Override(c, "tls-key", c.String, &s.TLSKey)
	cli.Override(c, "tls-ca", c.String, &s.TLSCA)
	return cmp.Or(
		s.Override(c),
		cli.OverrideList(c, "member", &s.Members),
		cli.OverrideList(c, "listen", &s.Listen),
		cli.OverrideText(c, "device", &s.Device),
		cli.OverrideText(c, "grace", &s.Grace),
		cli.OverrideText(c, "wait-timeout", &s.WaitTimeout),
		cli.OverrideText(c, "queue-depth", &s.QueueDepth),
		cli.OverrideText(c, "connections", &s.Connections),
		cli.OverrideText(c, "io-timeout", &s.IOTimeout),
		cli.OverrideText(c, "rdma-tos", &s.RDMATOS),
		cli.OverrideText(c, "path-policy", &s.Policy),
		cli.OverrideText(c, "max-reconnects", &s.MaxReconnects),
		cli.OverrideText(c, "metrics", &s.Metrics),
		cli.OverrideText(c, "log-level", &s.LogLevel),
		cli.OverrideText(c, "log-format", &s.LogFormat),
	)
}
