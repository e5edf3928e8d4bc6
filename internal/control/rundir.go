// Package control carries commands to a running daemon over a Unix socket that
// only its owner and root can use. It knows nothing of what the commands do.
//
// A connection carries one call: a line of JSON each way, with any number of
// progress lines before the answer. Closing it cancels the call.
package control

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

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
