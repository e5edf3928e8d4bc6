package config

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

type common struct {
	Insecure bool `toml:"insecure"`
}

type sample struct {
	common
	Dir     string           `toml:"dir"`
	Depth   int              `toml:"depth"`
	Rate    Size             `toml:"rate"`
	Timeout Duration         `toml:"timeout"`
	Listen  []Paths          `toml:"listen"`
	Pool    map[string]table `toml:"pool"`
}

type table struct {
	Rate Size `toml:"rate"`
}

func load(t *testing.T, text string) (sample, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "a.toml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	s := sample{Depth: 7}
	return s, loadFile(path, "", &s)
}

func TestSpellingMakesNoDifference(t *testing.T) {
	const plain = "insecure = true\nrate = \"1M\"\ntimeout = \"5s\"\nlisten = [\"tcp://a\"]\n[pool.vol]\nrate = 4096\n"
	want := sample{
		common: common{true}, Depth: 7, Rate: Size{1 << 20}, Timeout: Duration{5 * time.Second},
		Listen: []Paths{{[]rtrs.Addr{{Scheme: rtrs.SchemeTCP, Host: "a", Port: 1234}}}},
		Pool:   map[string]table{"vol": {Size{4096}}},
	}
	for name, text := range map[string]string{
		"plain":  plain,
		"crlf":   strings.ReplaceAll(plain, "\n", " \r\n"),
		"cr":     strings.ReplaceAll(plain, "\n", "\r"),
		"nbsp":   strings.ReplaceAll(plain, " ", "\u00a0"),
		"bom":    "\ufeff" + plain,
		"utf-16": "\xff\xfe" + strings.Join(strings.Split(plain, ""), "\x00") + "\x00",
		"case":   strings.NewReplacer("1M", " 1 mib", "5s", "5 S ", "tcp", " TCP").Replace(plain),
	} {
		if got, err := load(t, text); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestQuotedTextIsKept(t *testing.T) {
	if got, err := load(t, "# it's\ndir =\u00a0\"a\\\"\u00a0b\""); err != nil || got.Dir != "a\"\u00a0b" {
		t.Errorf("got %q, %v", got.Dir, err)
	}
}

func TestErrorsNameTheLine(t *testing.T) {
	for text, want := range map[string]string{
		`dri = "x"`:                 `line 2: unknown key "dri"`,
		"[pool.vol]\nsize = 1":      `line 3: unknown key "pool.vol.size"`,
		`rate = "1X"`:               `line 2: "1X" is not a size`,
		`rate = -1`:                 `line 2: "-1" is not a size`,
		`rate = true`:               `line 2: "true" is not a size`,
		`rate = ["1M"]`:             `line 2: the value must be text in quotes`,
		`timeout = 5`:               `line 2: "5" is not a duration`,
		`insecure = "yes"`:          `line 2: the value must be true or false`,
		`depth = "many"`:            `line 2: the value must be a whole number`,
		`dir = 1`:                   `line 2: the value must be text in quotes`,
		`listen = "a"`:              `line 2: the value must be a list`,
		"listen = [\n\"udp://a\"]":  `line 3: address "udp://a"`,
		`dir = /srv`:                `line 2: `,
		"depth = 1\ndepth = 2":      `line 3: `,
		"[pool.a]\n[pool.a]":        `line 3: `,
		"[rate]\nbytes = 1":         `line 3: unknown key "rate.bytes"`,
		"dir = \"\x1b[2J\"\nx = 1 ": `line 2: `,
	} {
		_, err := load(t, "# comment\n"+text+"\n")
		if err == nil || !strings.Contains(err.Error(), "a.toml: "+want) || strings.Contains(err.Error(), "\x1b") {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}

func TestOnlyTheDefaultFileMayBeMissing(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("RMR_CONFIG_DIR", dir)
	var s sample
	if err := loadFile("", "a.toml", &s); err != nil {
		t.Fatal(err)
	}
	path := filepath.Join(dir, "a.toml")
	if err := loadFile(path, "a.toml", &s); err == nil {
		t.Fatal("a missing file that was asked for gave no error")
	}
	if err := os.WriteFile(path, []byte("depth = 3"), 0o600); err != nil {
		t.Fatal(err)
	}
	if err := loadFile("", "a.toml", &s); err != nil || s.Depth != 3 {
		t.Fatalf("depth %d, %v", s.Depth, err)
	}
}

func loadFile(path, name string, into *sample) error {
	f, err := Read(path, name)
	if err != nil {
		return err
	}
	return Decode(f, into)
}
