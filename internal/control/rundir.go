// Package control carries commands to a running daemon over a Unix socket that
// only its owner and root can use. It knows nothing of what the commands do.
//
// A connection carries one call: a line of JSON each way, with any number of
// progress lines before the answer. Closing it cancels the call. After the answer
// to a [Stream], it carries that stream.
package control

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

const lockPatience = time.Minute

// RunDir is the folder of the sockets: RMR_RUN_DIR; else /run/rmr for root;
// else rmr in XDG_RUNTIME_DIR, a systemd unit's runtime folder, or a folder of
// the user's own among the temporary files.
func RunDir() string {
	unit, _, _ := strings.Cut(os.Getenv("RUNTIME_DIRECTORY"), ":")
	switch {
	case os.Getenv("RMR_RUN_DIR") != "":
		return os.Getenv("RMR_RUN_DIR")
	case os.Geteuid() == 0:
		return "/run/rmr"
	case os.Getenv("XDG_RUNTIME_DIR") != "":
		return filepath.Join(os.Getenv("XDG_RUNTIME_DIR"), "rmr")
	case unit != "":
		return unit
	}
	return lastResort()
}

func lastResort() string { return filepath.Join(os.TempDir(), fmt.Sprintf("rmr-%d", os.Geteuid())) }

// MakeRunDir creates [RunDir] if need be, and returns its absolute path.
func MakeRunDir() (string, error) {
	dir, err := makeRunDir()
	if err != nil {
		return "", fmt.Errorf("folder for sockets: %w; set RMR_RUN_DIR to a folder of your own", err)
	}
	return dir, nil
}

func makeRunDir() (string, error) {
	dir, err := filepath.Abs(RunDir())
	if err != nil {
		return "", err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	if dir == lastResort() {
		return dir, checkPrivate(dir)
	}
	return dir, nil
}

// OpenWayTo lets other users reach a socket in [RunDir], if the socket's own mode admits them.
// They cannot list the folder or change it. For a socket elsewhere it does nothing.
func OpenWayTo(socket string) error {
	dir := filepath.Dir(socket)
	info, err := os.Stat(dir)
	if err != nil {
		return err
	}
	runDir, _ := os.Stat(RunDir()) // If that is missing, the socket is not in it.
	const search = 0o011
	if !os.SameFile(info, runDir) || info.Mode()&search == search {
		return nil
	}
	if err := os.Chmod(dir, info.Mode()|search); err != nil {
		return fmt.Errorf("folder for sockets: %w; set RMR_RUN_DIR to a folder of your own", err)
	}
	return nil
}

// LockRunDir keeps other callers out until unlock, so that looking for a daemon and
// starting one can be a single step.
func LockRunDir(ctx context.Context) (unlock func(), err error) {
	path, err := MakeRunDir()
	if err != nil {
		return nil, err
	}
	dir, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	if err := lock(ctx, dir); err != nil {
		dir.Close()
		return nil, fmt.Errorf("cannot lock %s: %w", path, err)
	}
	return func() { dir.Close() }, nil
}

func lock(ctx context.Context, f *os.File) error {
	ctx, cancel := context.WithTimeout(ctx, lockPatience)
	defer cancel()
	for ctx.Err() == nil {
		err := syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if !errors.Is(err, syscall.EWOULDBLOCK) {
			return err
		}
		time.Sleep(10 * time.Millisecond)
	}
	return fmt.Errorf("%w while another command had it; let that end, and run this again", ctx.Err())
}

// checkPrivate refuses a folder that someone else made first.
func checkPrivate(dir string) error {
	var st syscall.Stat_t
	if err := syscall.Lstat(dir, &st); err != nil {
		return err
	}
	isFolder := st.Mode&syscall.S_IFMT == syscall.S_IFDIR
	isOurs := int(st.Uid) == os.Geteuid()
	othersCanWrite := st.Mode&0o022 != 0
	if !isFolder || !isOurs || othersCanWrite {
		return errors.New(dir + " is not private to this user")
	}
	return nil
}
