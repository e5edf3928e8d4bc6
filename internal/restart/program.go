package restart

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// carrierVariable holds PID:DESCRIPTOR across an exec.
	carrierVariable = "RMR_RESTART"
	running         = "/proc/self/exe"
	tryPatience     = 20 * time.Second
)

// Program is the path by which this process was started. An upgrade puts another file there.
type Program string

// ThisProgram must be called early, while the file is still the one that runs.
func ThisProgram() (Program, error) {
	// The name on the command line comes first, since an upgrade may change where a link points.
	found, _ := exec.LookPath(os.Args[0])
	path, err := filepath.Abs(found)
	if err == nil && !Program(path).Replaced() {
		return Program(path), nil
	}
	path, err = os.Executable()
	if err != nil {
		return "", fmt.Errorf("cannot find this program's file: %w", err)
	}
	return Program(path), nil
}

// Replaced reports whether the file is no longer the one that runs.
func (p Program) Replaced() bool {
	onDisk, err := os.Stat(string(p))
	if err != nil {
		return true
	}
	self, err := os.Stat(running)
	return err != nil || !os.SameFile(onDisk, self)
}

// Try runs the file as a child, with input on its standard input. If that fails, the error holds what it has printed.
func (p Program) Try(ctx context.Context, args []string, input []byte) error {
	ctx, cancel := context.WithTimeout(ctx, tryPatience)
	defer cancel()
	cmd := exec.CommandContext(ctx, string(p), args...)
	cmd.Stdin = bytes.NewReader(input)
	cmd.WaitDelay = time.Second
	out, err := cmd.CombinedOutput()
	if err != nil {
		return fmt.Errorf("%s: %w: %.500s", p, err, strings.TrimSpace(string(out)))
	}
	return nil
}

// Exec replaces this process with the file, which gets the same arguments and the bundle.
// It returns only if it fails.
func (p Program) Exec(b Bundle) error {
	carrier, err := pack(b)
	if err != nil {
		return err
	}
	defer carrier.Close()
	if _, err := unix.FcntlInt(carrier.Fd(), unix.F_SETFD, 0); err != nil {
		return err
	}
	env := append(os.Environ(), fmt.Sprintf("%s=%d:%d", carrierVariable, os.Getpid(), carrier.Fd()))
	return fmt.Errorf("run %s: %w", p, syscall.Exec(string(p), os.Args, env))
}

// Inherit returns what the predecessor has left, which may be nothing, and whether that
// was this same process before an [Program.Exec]. Call it once, before any child is started.
func Inherit() (b Bundle, executed bool, err error) {
	carrier := executedCarrier()
	executed = carrier != nil
	if !executed {
		carrier = storedCarrier()
	}
	if carrier == nil {
		return Bundle{}, false, nil
	}
	b, err = unpack(carrier)
	return b, executed, err
}

func executedCarrier() *os.File {
	number, ours := strings.CutPrefix(os.Getenv(carrierVariable), strconv.Itoa(os.Getpid())+":")
	_ = os.Unsetenv(carrierVariable) // It cannot fail.
	fd, err := strconv.ParseUint(number, 10, 31)
	if !ours || err != nil {
		return nil
	}
	return os.NewFile(uintptr(fd), "carrier")
}
