package cli

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/rs/zerolog"
	urfave "github.com/urfave/cli/v2"
)

func init() { zerolog.TimeFieldFormat = "2006-01-02T15:04:05.000Z07:00" }

// Logging holds the log settings. Embed it in a config file's struct.
type Logging struct {
	LogLevel  logLevel  `toml:"log-level"`
	LogFormat logFormat `toml:"log-format"`
}

type (
	logLevel  struct{ name string }
	logFormat struct{ name string }
)

func (l *logLevel) UnmarshalText(text []byte) (err error) {
	l.name, err = oneOf(text, "trace", "debug", "info", "warn", "error")
	return err
}

func (f *logFormat) UnmarshalText(text []byte) (err error) {
	f.name, err = oneOf(text, "auto", "text", "json")
	return err
}

func oneOf(text []byte, words ...string) (string, error) {
	word := strings.ToLower(strings.TrimSpace(string(text)))
	if !slices.Contains(words, word) {
		return "", fmt.Errorf("%.80q is not one of %s", text, strings.Join(words, ", "))
	}
	return word, nil
}

// LogFlags are the flags of [Logging].
func LogFlags() []urfave.Flag {
	return []urfave.Flag{
		&urfave.StringFlag{Name: "log-level", Usage: "log from `LEVEL` up: trace, debug, info, warn or error", DefaultText: "info"},
		&urfave.StringFlag{Name: "log-format", Usage: "log as `FORMAT`: text, json, or auto for text on a terminal", DefaultText: "auto"},
	}
}

// Logger returns a logger on standard error, with the flags overriding l.
func (l Logging) Logger(c *urfave.Context) (zerolog.Logger, error) {
	if err := OverrideText(c, "log-level", &l.LogLevel); err != nil {
		return zerolog.Nop(), err
	}
	if err := OverrideText(c, "log-format", &l.LogFormat); err != nil {
		return zerolog.Nop(), err
	}
	level, err := zerolog.ParseLevel(cmp.Or(l.LogLevel.name, "info"))
	if err != nil {
		return zerolog.Nop(), err
	}
	out := c.App.ErrWriter
	if l.LogFormat.isText(out) {
		out = textWriter(out)
	}
	return zerolog.New(zerolog.SyncWriter(out)).Level(level).With().Timestamp().Logger(), nil
}

func (f logFormat) isText(out io.Writer) bool {
	switch f.name {
	case "text":
		return true
	case "json":
		return false
	}
	return IsTerminal(out)
}

func textWriter(out io.Writer) io.Writer {
	return zerolog.ConsoleWriter{
		Out:        out,
		TimeFormat: time.TimeOnly,
		NoColor:    !IsTerminal(out) || os.Getenv("NO_COLOR") != "",
		// The writer quotes fields by itself, but not the message.
		FormatPrepare: func(event map[string]any) error {
			if message, ok := event[zerolog.MessageFieldName].(string); ok {
				event[zerolog.MessageFieldName] = Printable(message)
			}
			return nil
		},
	}
}
