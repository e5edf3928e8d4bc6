// Package config loads a daemon's TOML file into a struct, strictly. It knows
// nothing of flags, or of what the keys mean.
package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/pelletier/go-toml/v2"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxFile = 1 << 20

// Dir is the folder of the default files: RMR_CONFIG_DIR, or /etc/rmr.
func Dir() string { return cmp.Or(os.Getenv("RMR_CONFIG_DIR"), "/etc/rmr") }

// Path is the file that [Read] reads for the same arguments.
func Path(path, name string) string { return cmp.Or(path, filepath.Join(Dir(), name)) }

// File is what one reading has found, whatever becomes of the file afterwards.
type File struct {
	Path    string
	Missing bool
	text    []byte
}

// Empty reports whether the file held nothing but white space.
func (f File) Empty() bool { return !f.Missing && len(bytes.TrimSpace(f.text)) == 0 }

// Read reads the file at path. With an empty path it reads the file called name in [Dir], if there is one.
func Read(path, name string) (File, error) {
	file := Path(path, name)
	text, err := read(file)
	switch {
	case path == "" && errors.Is(err, fs.ErrNotExist):
		return File{Path: file, Missing: true}, nil
	case err != nil:
		return File{}, fmt.Errorf("config file: %w", err)
	}
	return File{Path: file, text: text}, nil
}

// Decode fills the fields that have toml tags, and leaves alone those that the file does not mention.
func Decode[T any](f File, into *T) error {
	if f.Missing {
		return nil
	}
	if err := decode(f.text, into); err != nil {
		return explain[T](f.Path, f.text, err)
	}
	return nil
}

func decode[T any](text []byte, into *T) error {
	return toml.NewDecoder(bytes.NewReader(text)).DisallowUnknownFields().Decode(into)
}

// Table spells the header of a table within another, as in [pool.vol].
func Table(outer, name string) string {
	if strings.Contains(name, ".") {
		name = strconv.Quote(name)
	}
	return "[" + outer + "." + name + "]"
}

func read(file string) ([]byte, error) {
	if info, err := os.Stat(file); err == nil && !info.Mode().IsRegular() {
		return pipes.read(file)
	}
	return readText(file)
}

// readText returns UTF-8 with plain line ends, whatever an editor made of the file.
func readText(file string) ([]byte, error) {
	f, err := os.Open(file)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(f, unicode.BOMOverride(transform.Nop)), maxFile+1))
	if err != nil {
		return nil, err
	}
	if len(text) > maxFile {
		return nil, fmt.Errorf("%s is larger than 1 MiB; is it the right file?", file)
	}
	text = bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n"))
	return plainSpaces(bytes.ReplaceAll(text, []byte("\r"), []byte("\n"))), nil
}

var textOrSpace = regexp.MustCompile(`"(?:\\.|[^"\\\n])*"|'[^'\n]*'|#.*|[\p{Zs}\x{200b}]`)

// plainSpaces replaces the odd spaces that pasting from a web page brings, outside quotes.
func plainSpaces(text []byte) []byte {
	return textOrSpace.ReplaceAllFunc(text, func(match []byte) []byte {
		if match[0] < utf8.RuneSelf {
			return match
		}
		return []byte(" ")
	})
}
