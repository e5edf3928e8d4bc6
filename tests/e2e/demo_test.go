//go:build integration

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/rmr-nbd/rmr/internal/rig"
)

// asNobody returns a way to type lines as an ordinary user, who has no settings and finds the commands in bin.
func asNobody(h *rig.Rig, bin string) func(line string) []string {
	const nobody = 65534
	h.Must(os.Chown(h.Dir, nobody, nobody))
	return func(line string) []string {
		return []string{
			"setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "--pdeathsig=KILL",
			"env", "-i", "HOME=" + h.Dir, "XDG_RUNTIME_DIR=" + h.Dir, "PATH=" + bin + ":/usr/bin:/bin", "sh", "-c", line,
		}
	}
}

// startDemo returns the lines that the demo suggests, except the one that needs root.
func startDemo(h *rig.Rig, user func(string) []string, flags string) (demo *rig.Process, suggested []string) {
	demo = h.Start(user("exec rmr-nbd demo " + flags)...)
	demo.Await("Ctrl-C")
	h.Run(user("rmr-nbd wait demo --timeout 1m")...)
	for line := range strings.Lines(demo.Log()) {
		if strings.HasPrefix(line, "  ") && !strings.Contains(line, "sudo ") {
			suggested = append(suggested, strings.TrimSpace(line))
		}
	}
	return demo, suggested
}

func TestDemo(t *testing.T) {
	h := parallel(t)
	user := asNobody(h, filepath.Join(work, "bin"))
	demo, suggested := startDemo(h, user, `--dir "it's here"`)
	outcomes := []struct {
		status int
		output string
	}{
		{0, "wrote"}, {0, "healthy"},
		{0, "^$"}, {0, "wrote"}, {1, "degraded"}, {0, "3 of 3 copies"},
		{0, "512 bytes"}, {0, "bad on member 2; repaired"},
		{0, "before"}, {0, "wrote"}, {0, "( 77){16}"}, {0, "before"},
	}
	if len(suggested) != len(outcomes) {
		t.Fatalf("the demo suggests %q", suggested)
	}
	for i, line := range suggested {
		h.Expect(outcomes[i].status, outcomes[i].output, user(line)...)
	}
	uri := demo.Await(`'nbd\+unix:.*'`)[0]
	demo.Signal(syscall.SIGINT)
	demo.Expect(0, "")

	demo, _ = startDemo(h, user, `--dir "it's here"`)
	h.Run(user("qemu-io -f raw -c 'read -P 0xff 0 1M' " + uri)...)
	demo.Kill()
	h.Eventually("the members have followed the demo", func() bool {
		return h.Try("sh", "-c", `for lock in */member*/stord.lock; do flock --nonblock "$lock" true || exit; done`).Status == 0
	})
}

// It tests what is committed. Compiling would starve other tests, so it runs alone.
func TestInstallFromClone(t *testing.T) {
	h := newHost(t)
	root, err := filepath.Abs("../..")
	h.Must(err)
	h.Must(os.Chmod(h.Dir, 0o755))
	h.Run("git", "clone", "--quiet", "--depth=1", "file://"+root, "clone")
	h.Run("env", "-C", "clone", "GOBIN="+h.Path("bin"), "GOPROXY=off", "go", "install", "./cmd/...")
	h.Must(os.RemoveAll(h.Path("clone")))
	for _, command := range []string{"rmr-nbd", "rmr-stord"} {
		h.Expect(0, "tcp", h.Path("bin/"+command), "--version")
	}
	home := h.Host()
	user := asNobody(home, h.Path("bin"))
	demo, suggested := startDemo(home, user, "")
	home.Expect(0, "wrote", user(suggested[0])...)
	demo.Stop()
}
