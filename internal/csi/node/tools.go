package node

// A process that waits for a device cannot exit until the device answers. If the plugin is killed
// at such a moment, only its successor can answer, and the kubelet starts none until every process
// of the old container has gone. Then all volumes of the host would fail, at the end of their grace.
// So whatever does I/O on a device is another process, which is born in a cgroup outside the container.

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// tools runs other programs, never through a shell.
type tools struct {
	cgroup *os.File // or nil
}

func openTools(cgroup string) (*tools, error) {
	if cgroup == "" {
		return new(tools), nil
	}
	dir, err := openCgroup(cgroup)
	if err != nil {
		return nil, fmt.Errorf("the cgroup for tools: %w; give a folder in the host's writable cgroup v2 tree, such as /sys/fs/cgroup/rmr-csi", err)
	}
	return &tools{cgroup: dir}, nil
}

func openCgroup(path string) (*os.File, error) {
	if err := ignoring(os.ErrExist, os.Mkdir(path, 0o755)); err != nil {
		return nil, err
	}
	var fileSystem unix.Statfs_t
	if err := unix.Statfs(path, &fileSystem); err != nil {
		return nil, err
	}
	if fileSystem.Type != unix.CGROUP2_SUPER_MAGIC {
		return nil, fmt.Errorf("%s is not a cgroup of version 2", path)
	}
	return os.Open(path)
}

func (t *tools) close() {
	if t.cgroup != nil {
		t.cgroup.Close()
	}
}

// run is output, for a program whose status says all.
func (t *tools) run(ctx context.Context, program string, args ...string) error {
	_, err := t.output(ctx, program, args...)
	return err
}

// output returns what a program has printed. If ctx ends, it kills the program
// and returns at once, since the program may be unable to exit.
func (t *tools) output(ctx context.Context, program string, args ...string) (string, error) {
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stdout = &stdout
	cmd.Stderr = &stderr
	cmd.Env = append(os.Environ(), "LC_ALL=C")
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if t.cgroup != nil {
		cmd.SysProcAttr.UseCgroupFD = true
		cmd.SysProcAttr.CgroupFD = int(t.cgroup.Fd())
	}
	err := untilDone(ctx, cmd.Run)
	if ctx.Err() != nil {
		return "", context.Cause(ctx)
	}
	if err != nil {
		complaint := strings.Join(strings.Fields(stderr.String()), " ")
		return "", fmt.Errorf("%s: %w: %.500s", program, err, complaint)
	}
	return stdout.String(), nil
}
