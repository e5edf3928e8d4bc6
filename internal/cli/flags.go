package cli

import (
	"encoding"
	"os"
	"path/filepath"

	urfave "github.com/urfave/cli/v2"

	"github.com/rmr-nbd/rmr/internal/config"
)

// ConfigFlag is --config, for a command whose default file is called name.
func ConfigFlag(name string) urfave.Flag {
	return &urfave.StringFlag{Name: "config", Usage: "read settings from `FILE`; flags override it", TakesFile: true, DefaultText: filepath.Join("/etc/rmr", name)}
}

// LoadConfig reads the file of [ConfigFlag]. Its errors have the status [ExitUsage].
func LoadConfig[T any](c *urfave.Context, name string, into *T) error {
	f, err := ReadConfig(c, name)
	if err != nil {
		return err
	}
	if err := config.Decode(f, into); err != nil {
		return Exit(ExitUsage, err)
	}
	return nil
}

// ReadConfig is [LoadConfig] without the decoding.
func ReadConfig(c *urfave.Context, name string) (config.File, error) {
	var file config.FileName
	if err := OverrideText(c, "config", &file); err != nil {
		return config.File{}, err
	}
	f, err := config.Read(file.Path, name)
	if err != nil {
		return config.File{}, Exit(ExitUsage, err)
	}
	return f, nil
}

// ConfigWarning is a warning if --config names an empty file, as a failed copy leaves, and else "".
func ConfigWarning(c *urfave.Context) string {
	file := c.String("config")
	if file == "" || file == os.DevNull {
		return ""
	}
	f, err := config.Read(file, "")
	if err != nil || !f.Empty() {
		return ""
	}
	return file + " is empty, so every setting without a flag has its default"
}

// Override sets *setting to get(name) if that flag was given, as in
// Override(c, "dir", c.String, &s.Dir).
func Override[T any](c *urfave.Context, name string, get func(string) T, setting *T) {
	if c.IsSet(name) {
		*setting = get(name)
	}
}

type textPointer[T any] interface {
	*T
	encoding.TextUnmarshaler
}

// OverrideText parses a StringFlag into *setting, such as a [config.Size], if it was given.
func OverrideText(c *urfave.Context, name string, setting encoding.TextUnmarshaler) error {
	if !c.IsSet(name) {
		return nil
	}
	if err := setting.UnmarshalText([]byte(c.String(name))); err != nil {
		return Usagef("--%s: %w", name, err)
	}
	return nil
}

// OverrideList replaces *setting with the parsed values of a StringSliceFlag, if it was given.
func OverrideList[T any, P textPointer[T]](c *urfave.Context, name string, setting *[]T) error {
	if !c.IsSet(name) {
		return nil
	}
	values := c.StringSlice(name)
	*setting = make([]T, len(values))
	for i, v := range values {
		if err := P(&(*setting)[i]).UnmarshalText([]byte(v)); err != nil {
			return Usagef("--%s: %w", name, err)
		}
	}
	return nil
}
