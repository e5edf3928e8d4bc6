package rig

import (
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"time"
)

// Result is what a command left behind.
type Result struct {
	Stdout, Stderr string
	Status         int
}

func (r *Rig) command(ctx context.Context, argv []string) *exec.Cmd {
	if strings.HasPrefix(argv[0], "rmr-") {
		argv = append([]string{filepath.Join(r.bin, argv[0])}, argv[1:]...)
	}
	if r.boot != "" && filepath.Dir(argv[0]) == r.bin {
		const script = `mount --bind "$0" /proc/sys/kernel/random/boot_id && exec "$@"`
		argv = append([]string{"unshare", "--mount", "sh", "-c", script, r.boot}, argv...)
	}
	if r.netns != "" {
		argv = append([]string{"nsenter", "--net=" + r.netns}, argv...)
	}
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Dir = r.Dir
	cmd.Env = append(os.Environ(), "RMR_RUN_DIR="+r.Dir, "RMR_CONFIG_DIR="+r.Dir, "PATH="+r.bin+":"+os.Getenv("PATH"))
	cmd.Env = append(cmd.Env, r.env...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	cmd.WaitDelay = time.Second
	return cmd
}

// Try runs a command in the host's folder. Only a missing program or a hang ends the test.
func (r *Rig) Try(argv ...string) Result {
	r.T.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), 3*Patience)
	defer cancel()
	var stdout, stderr strings.Builder
	cmd := r.command(ctx, argv)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	err := cmd.Run()
	if cmd.ProcessState == nil || ctx.Err() != nil {
		r.T.Fatalf("%s: did not run to its end: %v\n%s%s", strings.Join(argv, " "), err, &stdout, &stderr)
	}
	return Result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// Run returns the output of a command that must succeed.
func (r *Rig) Run(argv ...string) string {
	r.T.Helper()
	return r.Expect(0, "", argv...).Stdout
}

// Expect runs a command that must exit with that status, and print something that matches pattern.
func (r *Rig) Expect(status int, pattern string, argv ...string) Result {
	r.T.Helper()
	got := r.Try(argv...)
	if all := got.Stdout + got.Stderr; got.Status != status || !regexp.MustCompile(pattern).MatchString(all) {
		r.T.Fatalf("%s: status %d, want %d and output that matches %q:\n%s", strings.Join(argv, " "), got.Status, status, pattern, all)
	}
	return got
}

// JSON runs a command and decodes its output, whatever its status.
func JSON[V any](r *Rig, argv ...string) (v V) {
	r.T.Helper()
	got := r.Try(argv...)
	if err := json.Unmarshal([]byte(got.Stdout), &v); err != nil {
		r.T.Fatalf("%s: %v\n%s%s", strings.Join(argv, " "), err, got.Stdout, got.Stderr)
	}
	return v
}
