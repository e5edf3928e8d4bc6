package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/rmr-nbd/rmr/internal/config"
	"github.com/rmr-nbd/rmr/pkg/rmr"
	"github.com/rmr-nbd/rmr/pkg/rtrs"
)

func TestServe(t *testing.T) {
	r := newRig(t)
	d := r.serve()
	d.await("WATCHDOG=1")
	r.run("serve", 1, "another rmr-stord")
	r.create("vol")
	d.await("STATUS=1 of 1 stores attached")
	r.must(d.Process.Signal(syscall.SIGHUP))

	p := r.open("vol")
	_, err := p.WriteAt([]byte("vol"), 0)
	r.must(errors.Join(err, p.Flush()))
	r.run("status", 0, "vol   complete  1       4 MiB", "intent: ", "2 (6 B)", "tcp://gw@127.0.0.1:")
	r.run("inspect node/vol.rmr --maps", 0, "(this store)", "offset 0, length")
	r.run("store remove vol", 1, "is using this store", "--force")
	r.run("store remove vol --force", 1, "--yes")
	r.run("stats reset", 0)
	if s := r.status(); s.Listed[0].Writes != 0 || s.Listed[0].IO != "buffered" || s.PID != d.Process.Pid {
		t.Errorf("got %+v", s)
	}
	r.run("disconnect nope", 1, "there is no path")

	// An orderly stop leaves nothing in doubt, and no socket.
	d.stop()
	_ = p.Close() // It has lost its only member.
	if out := r.run("inspect node/vol.rmr", 0); !regexp.MustCompile(`map intent +0 B`).MatchString(out) {
		t.Errorf("after a stop:\n%s", out)
	}
	if left, _ := os.ReadDir(r.path("run")); len(left) != 0 {
		t.Errorf("left behind: %v", left)
	}
	for line := range strings.Lines(d.log.String()) {
		if !json.Valid([]byte(line)) {
			t.Errorf("not JSON: %s", line)
		}
	}

	r.must(r.serve().Process.Kill())
	r.run("store list", 0, "vol.rmr")
	r.serve()
	r.verify("vol")
}

func TestServeWithAKey(t *testing.T) {
	r := newRig(t)
	r.must(rtrs.GenerateKey(r.path("key")))
	r.serve("--key-file", "key")
	client, members := r.gateway()
	if err := client.Create(r.ctx, rmr.CreateConfig{Name: "vol", Size: poolSize, Members: members}); err == nil || !strings.Contains(err.Error(), "key") {
		t.Fatalf("without the key: %v", err)
	}
	var err error
	r.keys, err = rtrs.LoadKeyring(r.path("key"))
	r.must(err)
	r.create("vol")
	defer r.open("vol").Close()
	r.run("status", 0, "tcp+tls")
}

func TestCheckUsesTheKeyOfTheDaemon(t *testing.T) {
	r := newRig(t)
	r.must(rtrs.GenerateKey(r.path("key")))
	var err error
	r.keys, err = rtrs.LoadKeyring(r.path("key"))
	r.must(err)
	d := r.serve("--key-file", "key")
	r.create("vol")
	r.run("check safe-to-stop", 0, "is safe to stop")
	status := r.status()
	if !slices.Equal(status.KeyFiles, []string{r.path("key")}) {
		t.Errorf("another folder would not find the key files %q", status.KeyFiles)
	}

	d.stop()
	r.serve("--key-file", "key", "--encrypt=false", "--listen", status.Listen[0])
	r.run("check safe-to-stop", 0, "is safe to stop")
	r.run("check safe-to-stop --encrypt", 1, "cannot tell")
}

func TestBadSettingsExitWith2(t *testing.T) {
	r := newRig(t)
	r.run("serve --listen 192.0.2.1", 2, "without a key", "--key-file", "--insecure")
	r.run("serve --listen 127.0.0.1@127.0.0.1", 2, "source")
	r.run("serve --io fast", 2, "--io")
	r.run("serve --metrics 9234", 2, "HOST:PORT")
	r.run("serve --rdma-tos 256", 2, "--rdma-tos", "0 to 255")
	r.run("serve --config nope.toml", 2, "nope.toml")
	r.must(errors.Join(rtrs.GenerateKey(r.path("key")), os.Chmod(r.path("key"), 0o644)))
	r.run("serve --key-file key", 2, "chmod")
	r.write("stord.toml", "\ufeffdir = 'node'\r\nlisten = ['127.0.0.1:0']\r\nio = 'fast'\r\n")
	r.run("serve", 2, "stord.toml: line 3")
	if _, err := os.Stat(r.path("node")); err == nil {
		t.Error("a refused start made the folder")
	}
}

func TestEmptySettingsAreNamed(t *testing.T) {
	r := newRig(t)
	r.write("io.toml", "dir = 'node'\nio = \"\"\n")
	r.run("store list --config io.toml", 2, "io.toml: line 2", "auto, direct or buffered")
	r.run("serve --io=", 2, "--io: ", "auto, direct or buffered")
	r.run("status --config=", 2, "--config: the name is empty")

	r.write("empty.toml", "\n")
	r.run("status --config empty.toml --dir node", 1, "empty.toml is empty", "not running")
	d := r.serve("--config", "empty.toml", "--dir", "node", "--listen", "127.0.0.1:0")
	d.stop()
	if !strings.Contains(d.log.String(), `"message":"empty.toml is empty`) {
		t.Errorf("the log does not name the file:\n%s", &d.log)
	}
}

func TestAFolderThatIsDeletedUnderTheDaemon(t *testing.T) {
	r := newRig(t)
	d := r.serve()
	r.must(os.RemoveAll(r.path("node")))
	r.run("status", 1, fmt.Sprintf("rmr-stord (pid %d) is running", d.Process.Pid), "deleted")
}

func TestTheSampleConfigHasEveryFlag(t *testing.T) {
	r := newRig(t)
	const path = "../../packaging/stord.toml"
	var s settings
	load := func(path string) {
		f, err := config.Read(path, "")
		r.must(err)
		r.must(config.Decode(f, &s))
	}
	load(path)
	if s.Insecure || s.Plaintext() || !reflect.ValueOf(s.Listen).IsNil() {
		t.Errorf("the sample is not safe as it is: %+v", s)
	}
	sample, err := os.ReadFile(path)
	r.must(err)
	all := regexp.MustCompile(`(?m)^#([a-z])`).ReplaceAllString(string(sample), "$1")
	r.write("all.toml", all)
	load(r.path("all.toml"))
	for _, f := range serveCommand().Flags {
		if name := f.Names()[0]; name != "config" && name != "cpu-profile" && name != "profiles" && !strings.Contains(all, "\n"+name+" = ") {
			t.Errorf("the sample lacks %s", name)
		}
	}
}
