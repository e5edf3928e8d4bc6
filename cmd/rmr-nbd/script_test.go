package main

import (
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/rmr-nbd/rmr/internal/gateway/nbdtest"
	"github.com/rmr-nbd/rmr/internal/stord"
	"github.com/rmr-nbd/rmr/pkg/rmr/disk"
	"github.com/rmr-nbd/rmr/pkg/rmr/node"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

func TestMain(m *testing.M) { testscript.Main(m, map[string]func(){"rmr-nbd": main}) }

func TestScripts(t *testing.T) { runScripts(t, "testdata") }

// members are a script's storage daemons, by name.
type members map[string]*stord.Daemon

func runScripts(t *testing.T, dir string) {
	testscript.Run(t, testscript.Params{
		Dir: dir,
		Setup: func(env *testscript.Env) error {
			run, err := os.MkdirTemp("", "run") // short, for the sake of socket paths
			env.Defer(func() { os.RemoveAll(run) })
			env.Setenv("RMR_RUN_DIR", run)
			env.Setenv("RMR_CONFIG_DIR", env.WorkDir)
			env.Setenv("GORACE", "atexit_sleep_ms=0")
			env.Values["members"], env.Values["systemd"] = members{}, new(supervisor)
			return err
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"exits": exits, "up": up, "down": down, "put": put, "get": get, "spoil": spoil, "occupy": occupy, "expand": expand,
			"systemd": actAsSystemd, "hears": hears,
		},
	})
}

// exits STATUS COMMAND... demands an exact exit status.
func exits(ts *testscript.TestScript, _ bool, args []string) {
	status, err := 0, ts.Exec(args[1], args[2:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		status = exit.ExitCode()
	} else {
		ts.Check(err)
	}
	if strconv.Itoa(status) != args[0] {
		ts.Fatalf("exit status %d", status)
	}
}

// up NAME... starts storage daemons at $NAME, which it sets the first time, with the key in $KEY.
// With $CHECKSUMS set to false, their new stores have none. $ZONE is their zone.
func up(ts *testscript.TestScript, _ bool, names []string) {
	for _, name := range names {
		c := stord.Config{Dir: ts.MkAbs(name), Listen: []rtrs.Addr{{Scheme: rtrs.SchemeTCP, Host: "127.0.0.1"}}}
		c.NoChecksums = ts.Getenv("CHECKSUMS") == "false"
		c.Zone = ts.Getenv("ZONE")
		var err error
		if addr := ts.Getenv(name); addr != "" {
			c.Listen, err = rtrs.ParsePaths(addr)
			ts.Check(err)
		}
		if key := ts.Getenv("KEY"); key != "" {
			c.Keys, err = rtrs.LoadKeyring(ts.MkAbs(key))
			ts.Check(err)
		}
		d, err := stord.Start(c)
		ts.Check(err)
		ts.Defer(func() { _ = d.Close() })
		ts.Value("members").(members)[name] = d
		ts.Setenv(name, rtrs.FormatPaths(d.Addrs()))
	}
}

// down NAME... stops them in order.
func down(ts *testscript.TestScript, _ bool, names []string) {
	for _, name := range names {
		ts.Check(ts.Value("members").(members)[name].Close())
	}
}

func transfer(ts *testscript.TestScript, pool string, command uint32, p []byte) {
	c, err := nbdtest.Dial("unix", filepath.Join(ts.Getenv("RMR_RUN_DIR"), pool+".sock"), "")
	ts.Check(err)
	defer c.Close()
	ts.Check(c.Do(command, p, 0))
}

// put POOL TEXT writes to the start of a pool, durably.
func put(ts *testscript.TestScript, _ bool, args []string) {
	transfer(ts, args[0], nbdtest.Write|nbdtest.FUA, []byte(args[1]))
}

// get POOL TEXT demands that the pool starts with the text.
func get(ts *testscript.TestScript, _ bool, args []string) {
	p := make([]byte, len(args[1]))
	if transfer(ts, args[0], nbdtest.Read, p); string(p) != args[1] {
		ts.Fatalf("read %q", p)
	}
}

// spoil STORE changes the start of a store's data behind its daemon's back.
func spoil(ts *testscript.TestScript, _ bool, args []string) {
	path := ts.MkAbs(args[0])
	d, err := disk.Open(path, disk.Options{ReadOnly: true})
	ts.Check(err)
	defer d.Close()
	info, err := node.Inspect(d)
	ts.Check(err)
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	ts.Check(err)
	defer f.Close()
	_, err = f.WriteAt([]byte("rot"), info.DataOffset)
	ts.Check(err)
}

// occupy FILE takes the loopback port that the file names.
func occupy(ts *testscript.TestScript, _ bool, args []string) {
	l, err := net.Listen("tcp", "127.0.0.1:"+strings.TrimSpace(ts.ReadFile(args[0])))
	ts.Check(err)
	ts.Defer(func() { l.Close() })
}

// expand FILE puts the variables' values into a file.
func expand(ts *testscript.TestScript, _ bool, args []string) {
	ts.Check(os.WriteFile(ts.MkAbs(args[0]), []byte(os.Expand(ts.ReadFile(args[0]), ts.Getenv)), 0o600))
}

type supervisor struct{ net.PacketConn }

// actAsSystemd takes the notifications of the programs that follow.
func actAsSystemd(ts *testscript.TestScript, _ bool, _ []string) {
	path := filepath.Join(ts.Getenv("RMR_RUN_DIR"), "notify")
	conn, err := net.ListenPacket("unixgram", path)
	ts.Check(err)
	ts.Defer(func() { conn.Close() })
	ts.Check(conn.SetDeadline(time.Now().Add(time.Minute)))
	ts.Value("systemd").(*supervisor).PacketConn = conn
	ts.Setenv("NOTIFY_SOCKET", path)
}

// hears TEXT waits for a notification that starts so. READY=1 must not come before it.
func hears(ts *testscript.TestScript, _ bool, args []string) {
	for p := make([]byte, 4096); ; {
		n, _, err := ts.Value("systemd").(*supervisor).ReadFrom(p)
		ts.Check(err)
		if text := string(p[:n]); strings.HasPrefix(text, args[0]) {
			return
		} else if text == "READY=1" {
			ts.Fatalf("ready too early")
		}
	}
}
