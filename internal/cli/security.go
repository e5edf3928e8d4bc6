package cli

import (
	urfave "github.com/urfave/cli/v2"

	"github.com/rmr-nbd/rmr/internal/config"
)

// Security holds the settings for keys. Embed it in a config file's struct,
// then call Override, and Keys and Plaintext for the rtrs.Config.
type Security struct {
	KeyFiles []config.FileName `toml:"key-file"`
	Insecure bool              `toml:"insecure"`
	Encrypt  *bool             `toml:"encrypt"` // nil: true
}

// SecurityFlags are the flags of [Security], for a command that listens.
func SecurityFlags() []urfave.Flag { return append(KeyFlags(), InsecureFlag()) }

// InsecureFlag is --insecure.
func InsecureFlag() urfave.Flag {
	return &urfave.BoolFlag{Name: "insecure", Usage: "listen beyond loopback without authentication", DisableDefaultText: true}
}

// KeyFlags are the flags of [Security] that also concern a command that only connects.
func KeyFlags() []urfave.Flag {
	return []urfave.Flag{
		&urfave.StringSliceFlag{Name: "key-file", Usage: "authenticate with the key in `FILE`; repeat it to accept several", TakesFile: true},
		&urfave.BoolFlag{Name: "encrypt", Value: true, Usage: "with a key, run TCP paths over TLS; --encrypt=false only authenticates"},
	}
}

// Override applies the flags that were given.
func (s *Security) Override(c *urfave.Context) error {
	Override(c, "insecure", c.Bool, &s.Insecure)
	if c.IsSet("encrypt") {
		s.Encrypt = new(c.Bool("encrypt"))
	}
	return OverrideList(c, "key-file", &s.KeyFiles)
}

// KeyPaths lists the key files.
func (s Security) KeyPaths() []string {
	var paths []string
	for _, file := range s.KeyFiles {
		paths = append(paths, file.Path)
	}
	return paths
}

// Plaintext is the value for rtrs.Config.Plaintext.
func (s Security) Plaintext() bool { return s.Encrypt != nil && !*s.Encrypt }
