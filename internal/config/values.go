package config

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/rmr-nbd/rmr/internal/size"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// Size is a number of bytes, written as [size.Parse] takes it.
type Size struct {
	Bytes int64 `toml:"-"`
}

// UnmarshalText implements [encoding.TextUnmarshaler].
func (s *Size) UnmarshalText(text []byte) error {
	n, err := size.Parse(string(text))
	s.Bytes = n
	return err
}

// Duration is a time that is not negative, written with its unit.
type Duration struct {
	time.Duration `toml:"-"`
}

// UnmarshalText implements [encoding.TextUnmarshaler].
func (d *Duration) UnmarshalText(text []byte) error {
	v, err := time.ParseDuration(strings.ToLower(strings.Join(strings.Fields(string(text)), "")))
	if err != nil || v < 0 {
		return fmt.Errorf("%.80q is not a duration; give a number with its unit, such as 500ms, 5s or 2m", text)
	}
	d.Duration = v
	return nil
}

// FileName names a file or a folder, and is never empty.
type FileName struct {
	Path string `toml:"-"`
}

// UnmarshalText implements [encoding.TextUnmarshaler].
func (f *FileName) UnmarshalText(text []byte) error {
	if strings.TrimSpace(string(text)) == "" {
		return errors.New("the name is empty")
	}
	f.Path = string(text)
	return nil
}

// Paths is one address, or several joined by commas, as [rtrs.ParsePaths] takes them.
type Paths struct {
	Addrs []rtrs.Addr `toml:"-"`
}

// UnmarshalText implements [encoding.TextUnmarshaler].
func (p *Paths) UnmarshalText(text []byte) (err error) {
	p.Addrs, err = rtrs.ParsePaths(string(text))
	return err
}

// Addrs unwraps a list of [Paths].
func Addrs(list []Paths) [][]rtrs.Addr {
	var all [][]rtrs.Addr
	for _, p := range list {
		all = append(all, p.Addrs)
	}
	return all
}
