package settings

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	urfave "github.com/urfave/cli/v2"

	"github.com/rmr-nbd/rmr/internal/cli"
	"github.com/rmr-nbd/rmr/internal/gateway"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

// with runs f as a command that has these arguments and this config file.
func with(t *testing.T, text, args string, f urfave.ActionFunc) error {
	t.Helper()
	dir := t.TempDir()
	t.Setenv("RMR_CONFIG_DIR", dir)
	t.Setenv("RMR_RUN_DIR", filepath.Dir(dir))
	if err := os.WriteFile(filepath.Join(dir, fileName), []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	app := &urfave.App{Action: f, Flags: append(cli.SecurityFlags(),
		&urfave.StringFlag{Name: "io-timeout"}, &urfave.StringFlag{Name: "device"}, &urfave.StringSliceFlag{Name: "member"})}
	return app.Run(append([]string{"test"}, strings.Fields(args)...))
}

func serve(t *testing.T, text, args string) (g gateway.Config, err error) {
	t.Helper()
	err = with(t, text, args, func(c *urfave.Context) (err error) {
		g, err = Gateway(c, c.Args().Slice())
		return err
	})
	return g, err
}

const layered = `
insecure = true
read-only = true
io-timeout = "7s"
queue-depth = 64
member = ["top1", "top2"]
[pool.a]
member = ["a1"]
insecure = false
read-only = false
io-timeout = "9s"
device = "AUTO"
[pool.b]
`

func TestFlagsOverTableOverTop(t *testing.T) {
	for args, want := range map[string]string{
		"a":     "insecure false, read-only false, 9s, depth 64, [[a1:1234]], device auto, sockets 0",
		"b":     "insecure true, read-only true, 7s, depth 64, [[top1:1234] [top2:1234]], device , sockets 1",
		"other": "insecure true, read-only true, 7s, depth 64, [[top1:1234] [top2:1234]], device , sockets 1",
		"--io-timeout 1s --member f --device none --insecure a": "insecure true, read-only false, 1s, depth 64, [[f:1234]], device , sockets 1",
	} {
		g, err := serve(t, layered, args)
		if err != nil {
			t.Fatal(err)
		}
		p := g.Pools[0]
		got := fmt.Sprintf("insecure %v, read-only %v, %v, depth %d, %v, device %s, sockets %d",
			g.Insecure, p.ReadOnly, g.IOTimeout, g.QueueDepth, p.Members, p.Device, len(p.Listen))
		if got != want {
			t.Errorf("serve %s:\n got %s\nwant %s", args, got, want)
		}
	}
}

func TestRefusals(t *testing.T) {
	for _, c := range []struct{ text, args, want string }{
		{layered, "--insecure a b", "differ in io-timeout"},
		{layered, "b b", "named twice"},
		{layered, "--device /dev/nbd0 b c", "cannot both be /dev/nbd0"},
		{"", "a", "no member is known"},
		{"", "--member tcp://h:0 a", "port other than 0"},
		{"\n[pool.a]\nmembers = []", "a", `line 3: unknown key "pool.a.members"`},
		{"\nqueue-depth = 513", "a", "line 2"},
		{"max-reconnects = -1", "a", "line 1"},
		{"[pool.a]\ndevice = '/dev/sda'", "a", "line 2"},
		{"[pool.a]\nlisten = ['rdma://h']", "a", "line 2"},
		{"io-timeout = 5", "a", "line 1"},
		{"takeover = true", "a", "unknown key"},
		{"[pool.'../x']", "a", "../x"},
		{"socket-group = '-1'", "--member h a", `no group "-1"`},
		{"member = ['h']\nlisten = ['unix:///s']\n[pool.a]\nsocket-group = 'root'", "a b", "the same socket-group"},
		{"tls-cert = 'c'", "--member h a", "all of --tls-cert"},
		{"member = ['h']\nlisten = ['tcp://h']\n[pool.a]\nlisten = ['tcp://h', 'tcp://i']", "a b", "share tcp://h:10809"},
	} {
		if _, err := serve(t, c.text, c.args); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%q, serve %s: %v; want %q", c.text, c.args, err, c.want)
		}
	}
}

func TestSample(t *testing.T) {
	sample, err := os.ReadFile("../../../packaging/nbd.toml")
	if err != nil {
		t.Fatal(err)
	}
	load := func(text string) (s Settings) {
		if err := with(t, text, "", func(c *urfave.Context) (err error) { s, err = Load(c, "vol"); return err }); err != nil {
			t.Fatal(err)
		}
		return s
	}
	if s := load(string(sample)); differs(s.Process, Process{}) != "" || s.Members != nil {
		t.Errorf("the sample sets something: %+v", s)
	}
	active := regexp.MustCompile(`(?m)^#([a-z\[])`).ReplaceAllString(string(sample), "$1")
	for _, text := range []string{active, "\ufeff" + strings.ReplaceAll(strings.ReplaceAll(active, "rdma://", " RDMA://"), "\n", " \r\n")} {
		s := load(text)
		if len(s.Members) != 3 || s.Members[2].Addrs[0].Scheme != rtrs.SchemeRDMA || s.Grace.Duration != 2*time.Minute || s.QueueDepth.N != 128 {
			t.Errorf("with its comments removed, the sample gives %+v", s)
		}
	}
}
