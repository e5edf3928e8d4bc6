package main

import (
	"errors"
	"strings"

	urfave "github.com/urfave/cli/v2"

	"github.com/rmr-nbd/rmr/internal/cli"
	"github.com/rmr-nbd/rmr/internal/config"
	"github.com/rmr-nbd/rmr/internal/metrics"
	"github.com/rmr-nbd/rmr/internal/size"
	"github.com/rmr-nbd/rmr/internal/stord"
	"github.com/rmr-nbd/rmr/pkg/rmr/disk"
	"github.com/rmr-nbd/rmr/pkg/rmr/node"
)

const configName = "stord.toml"

// settings is the config file.
type settings struct {
	Dir     dirName        `toml:"dir"`
	Listen  []config.Paths `toml:"listen"`
	IO      ioMode         `toml:"io"`
	Metrics metrics.Addr   `toml:"metrics"`
	RDMATOS cli.TOS        `toml:"rdma-tos"`
	Zone    zoneName       `toml:"zone"`

	Checksums      bool           `toml:"checksums"`
	ChecksumMemory checksumMemory `toml:"checksum-memory"`

	cli.Security
	cli.Logging
}

type dirName struct{ path string }

func (d *dirName) UnmarshalText(text []byte) error {
	d.path = strings.TrimSpace(string(text))
	if d.path == "" {
		return errors.New("the folder's name is empty")
	}
	return nil
}

type zoneName struct{ name string }

func (z *zoneName) UnmarshalText(text []byte) error {
	z.name = strings.TrimSpace(string(text))
	return node.CheckZone(z.name)
}

type ioMode struct{ mode disk.Mode }

func (m *ioMode) UnmarshalText(text []byte) (err error) {
	word := strings.ToLower(strings.TrimSpace(string(text)))
	if word == "" {
		return errors.New("the I/O mode is empty; use auto, direct or buffered")
	}
	m.mode, err = disk.ParseMode(word)
	return err
}

// minChecksumMemory also catches a size that lacks its unit.
const minChecksumMemory = 1 << 20

type checksumMemory struct{ bytes int64 }

func (m *checksumMemory) UnmarshalText(text []byte) (err error) {
	m.bytes, err = size.Parse(string(text))
	if err != nil {
		return err
	}
	if m.bytes < minChecksumMemory {
		return errors.New("the checksums need at least 1M of memory")
	}
	return nil
}

// withDirFlags adds the flags that pick a daemon.
func withDirFlags(flags ...urfave.Flag) []urfave.Flag {
	return append([]urfave.Flag{
		&urfave.StringFlag{Name: "dir", Usage: "the daemon's folder `DIR`, with its list of stores", DefaultText: stord.DefaultDir, TakesFile: true},
		cli.ConfigFlag(configName),
	}, flags...)
}

func loadSettings(c *urfave.Context) (settings, error) {
	s := settings{Dir: dirName{stord.DefaultDir}, Checksums: true}
	if err := cli.LoadConfig(c, configName, &s); err != nil {
		return s, err
	}
	err := cli.OverrideText(c, "dir", &s.Dir)
	return s, err
}

// withAdmin makes the action of a command that has withDirFlags.
func withAdmin(action func(*urfave.Context, stord.Admin) error) urfave.ActionFunc {
	return func(c *urfave.Context) error {
		s, err := loadSettings(c)
		if err != nil {
			return err
		}
		if warning := cli.ConfigWarning(c); warning != "" {
			say(c.App.ErrWriter, "warning: %s", warning)
		}
		admin, err := stord.NewAdmin(s.Dir.path)
		if err != nil {
			return err
		}
		return action(c, admin)
	}
}
