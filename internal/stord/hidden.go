package stord

// Commands find their daemon through the lock file in its folder. Once another
// file system covers the folder, or the folder is deleted, that file is out of
// reach, although the daemon runs. Only /proc still shows who has it open.

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// checkHidden says so if a daemon holds a lock file that once had this folder's
// path and no longer has it.
func (f folder) checkHidden() error {
	lock := filepath.Join(resolve(string(f)), lockName)
	current, _ := identify(lock)
	for _, process := range daemonProcesses() {
		descriptors, _ := filepath.Glob(filepath.Join(process, "fd", "*"))
		for _, descriptor := range descriptors {
			target, _ := os.Readlink(descriptor)
			if target == lock+" (deleted)" {
				return fmt.Errorf("rmr-stord (pid %s) is running, but its folder %s, or the file %s in it, has been deleted or replaced; "+
					"see that 'rmr-nbd status' calls this member safe to stop, and restart the daemon", filepath.Base(process), f, lockName)
			}
			if target != lock {
				continue
			}
			if held, err := identify(descriptor); err == nil && held != current {
				return fmt.Errorf("rmr-stord (pid %s) is running, but another file system has been mounted over its folder %s, and hides its stores; "+
					"unmount that, or restart the daemon if the stores are on the new file system", filepath.Base(process), f)
			}
		}
	}
	return nil
}

// resolve follows the links in as much of a path as exists.
func resolve(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	parent := filepath.Dir(path)
	if parent == path {
		return path
	}
	return filepath.Join(resolve(parent), filepath.Base(path))
}

// daemonProcesses returns the folders in /proc of the processes that may run a
// storage daemon. It leaves out those in containers, where the same path means
// another folder.
func daemonProcesses() []string {
	ourRoot, _ := identify("/")
	all, _ := filepath.Glob("/proc/[0-9]*")
	var found []string
	for _, process := range all {
		name, _ := os.ReadFile(filepath.Join(process, "comm"))
		if !strings.HasPrefix(string(name), "rmr-") {
			continue
		}
		if root, err := identify(filepath.Join(process, "root")); err == nil && root == ourRoot {
			found = append(found, process)
		}
	}
	return found
}
