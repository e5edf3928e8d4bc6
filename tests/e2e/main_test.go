//go:build integration

package e2e

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rmr-nbd/rmr/internal/rig"
)

const (
	kib = 1 << 10
	mib = 1 << 20
)

// workVariable tells the second run, inside the namespaces, where its folder is.
const workVariable = "RMR_E2E_WORK"

var work = os.Getenv(workVariable)

func TestMain(m *testing.M) {
	err := enter()
	if err == nil && work != "" {
		// Most tests wait for time-outs, not for the CPU. A flag still overrides this.
		_ = flag.Set("test.parallel", "6")
		os.Exit(m.Run())
	}
	// Only the second run has printed its own failure. A failed build's error is wrapped.
	if exit, ok := err.(*exec.ExitError); ok && work == "" { //nolint:errorlint // see above
		os.Exit(max(1, exit.ExitCode()))
	} else if err != nil {
		fmt.Fprintln(os.Stderr, "e2e:", err)
		os.Exit(1)
	}
}

// enter runs the tests again in new namespaces, so that no mount or port
// outlasts them; there, it makes the namespaces ready.
func enter() error {
	if work != "" {
		return errors.Join(exec.Command("ip", "link", "set", "lo", "up").Run(), unix.Mount("tmpfs", work+"/mem", "tmpfs", 0, "mode=755"))
	}
	if os.Geteuid() != 0 {
		return errors.New("these tests mount file systems and make networks; run them as root")
	}
	dir, err := os.MkdirTemp("", "e2e")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if err := errors.Join(os.Chmod(dir, 0o755), os.Mkdir(dir+"/mem", 0o755)); err != nil {
		return err
	}
	if bin := os.Getenv("RMR_BIN"); bin != "" {
		err = os.CopyFS(dir+"/bin", os.DirFS(bin))
	} else {
		err = rig.Build(dir + "/bin")
	}
	if err != nil {
		return err
	}
	cmd := exec.Command("/proc/self/exe", os.Args[1:]...)
	cmd.Env = append(os.Environ(), workVariable+"="+dir, "PATH="+os.Getenv("PATH")+":/usr/sbin:/sbin")
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS | syscall.CLONE_NEWNET, Pdeathsig: syscall.SIGKILL}
	return cmd.Run()
}

// newHost keeps its files in memory, so that a busy disk causes no time-out.
func newHost(t *testing.T) *rig.Rig {
	return rig.New(t, filepath.Join(work, "bin"), filepath.Join(work, "mem"))
}

// parallel starts most tests.
func parallel(t *testing.T) *rig.Rig {
	t.Parallel()
	return newHost(t)
}

// serveThree returns a healthy pool of three members, and its image.
func serveThree(h *rig.Rig, size int64, flags ...string) (*rig.Pool, *image) {
	h.T.Helper()
	p := h.Create("vol", size, h.Stords(3)).Serve(flags...)
	return p, newImage(p, size)
}

func stopAll(p *rig.Pool) {
	p.Host.T.Helper()
	p.Gateway.Stop()
	for _, m := range p.Members {
		m.Stop()
	}
}

// out holds the states of a member that has been dropped.
var out = []string{"reconnecting", "failed"}
