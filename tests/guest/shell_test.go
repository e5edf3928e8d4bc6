//go:build guest

package guest

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

// patience bounds each step. It is long because the CPU is emulated, and may be shared.
var patience = 5 * time.Minute

var soak = os.Getenv("RMR_SOAK") == "1"

func TestMain(m *testing.M) {
	if _, err := os.Stat("/run/guest"); err != nil {
		fmt.Fprintln(os.Stderr, "these tests overwrite disks; run them with scripts/guest-test or scripts/system-test")
		os.Exit(2)
	}
	if os.Getenv("RMR_PACKAGES") != "" {
		patience *= 3 // One command of the manual may read a whole pool.
	}
	// From the shared folder, each start of a program would read it anew.
	const bin = "/run/rmr-bin"
	if path, err := exec.LookPath("rmr-nbd"); err == nil && os.Getenv("RMR_PACKAGES") == "" && os.CopyFS(bin, os.DirFS(filepath.Dir(path))) == nil {
		os.Setenv("PATH", bin+":"+os.Getenv("PATH"))
	}
	m.Run()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// try runs a script, and returns its output and exit status.
func try(t *testing.T, format string, args ...any) (string, int) {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	script := fmt.Sprintf(format, args...)
	cmd := exec.CommandContext(ctx, "bash", "-eo", "pipefail", "-c", script)
	cmd.WaitDelay = time.Second
	out, err := cmd.CombinedOutput()
	if cmd.ProcessState == nil || ctx.Err() != nil {
		t.Fatalf("%s\ndid not finish: %v\n%s", script, err, out)
	}
	return strings.TrimSpace(string(out)), cmd.ProcessState.ExitCode()
}

// sh runs a script that must succeed.
func sh(t *testing.T, format string, args ...any) string {
	t.Helper()
	out, status := try(t, format, args...)
	if status != 0 {
		t.Fatalf("%s\nexit status %d:\n%s", fmt.Sprintf(format, args...), status, out)
	}
	return out
}

// refused runs a script that must fail with the given words.
func refused(t *testing.T, words, format string, args ...any) {
	t.Helper()
	if out, status := try(t, format, args...); status == 0 || !strings.Contains(out, words) {
		t.Fatalf("%s\nshould fail with %q; exit status %d:\n%s", fmt.Sprintf(format, args...), words, status, out)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for began := time.Now(); !done(); time.Sleep(100 * time.Millisecond) {
		if time.Since(began) > patience {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// step runs a subtest on which the later ones build.
func step(t *testing.T, name string, f func(*testing.T)) {
	t.Helper()
	if !t.Run(name, f) {
		t.FailNow()
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	must(t, err)
	return strings.TrimSpace(string(text))
}

func number(t *testing.T, text string) int64 {
	t.Helper()
	n, err := strconv.ParseInt(text, 10, 64)
	must(t, err)
	return n
}

var kernelTrouble = regexp.MustCompile(`(?m)^.*(I/O error|EXT4-fs error|Aborting journal|XFS .*(Corruption|error)|oom-kill|BUG:).*$`)

// noKernelErrors also sees the errors of writeback, which reach no application. It empties the log.
func noKernelErrors(t *testing.T) {
	t.Helper()
	if found := kernelTrouble.FindAllString(sh(t, "dmesg --read-clear"), 10); found != nil {
		t.Errorf("the kernel reports:\n%s", strings.Join(found, "\n"))
	}
}

// process is a program in the background. Its output is added to a file.
type process struct {
	cmd  *exec.Cmd
	log  string
	done chan struct{}
}

func start(t *testing.T, log string, command ...string) *process {
	t.Helper()
	file, err := os.OpenFile(log, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	must(t, err)
	defer file.Close()
	p := &process{exec.Command(command[0], command[1:]...), log, make(chan struct{})}
	p.cmd.Stdout, p.cmd.Stderr = file, file
	must(t, p.cmd.Start())
	go func() {
		_ = p.cmd.Wait() // The status is in ProcessState.
		close(p.done)
	}()
	return p
}

func (p *process) running() bool {
	select {
	case <-p.done:
		return false
	default:
		return true
	}
}

func (p *process) mustRun(t *testing.T) {
	t.Helper()
	if !p.running() {
		t.Fatalf("%s ended: %v\n%s", filepath.Base(p.log), p.cmd.ProcessState, p.tail(t))
	}
}

// wait requires the program to end with status 0.
func (p *process) wait(t *testing.T) {
	t.Helper()
	eventually(t, filepath.Base(p.log)+" ends", func() bool { return !p.running() })
	if !p.cmd.ProcessState.Success() {
		t.Fatalf("%s: %v\n%s", filepath.Base(p.log), p.cmd.ProcessState, p.tail(t))
	}
}

func (p *process) stop(t *testing.T) {
	t.Helper()
	must(t, p.cmd.Process.Signal(syscall.SIGTERM))
	p.wait(t)
}

func (p *process) kill(t *testing.T) {
	t.Helper()
	_ = p.cmd.Process.Kill() // It may have ended already.
	eventually(t, filepath.Base(p.log)+" dies", func() bool { return !p.running() })
}

func (p *process) tail(t *testing.T) string { return sh(t, "tail -n 60 %s", p.log) }
