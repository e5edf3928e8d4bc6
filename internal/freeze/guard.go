package freeze

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/signal"
	"time"

	"golang.org/x/sys/unix"
)

// The ioctls of linux/fs.h, as amd64 and arm64 number them.
const (
	fiFreeze = 0xc0045877
	fiThaw   = 0xc0045878
)

// mountDescriptor is the one on which the guard inherits the mount point.
const mountDescriptor = 3

// order is what the guard reads on its standard input.
type order struct{ Limit time.Duration }

// step is how far the guard has come.
type step string

const (
	stepFreezing step = "freezing"
	stepFrozen   step = "frozen"
	stepThawed   step = "thawed"
)

// maxReports is one for each step.
const maxReports = 3

// report is what the guard writes on its standard output.
type report struct {
	Step        step
	Errno       unix.Errno // why the step has failed
	SharesGroup bool       // with stepFreezing
	Expired     bool       // with stepThawed
}

// Guard is all that the process does which [Mount.Freeze] starts.
func Guard() error {
	signal.Ignore(unix.SIGINT, unix.SIGTERM, unix.SIGHUP, unix.SIGQUIT, unix.SIGPIPE, unix.SIGTSTP)
	var o order
	if err := json.NewDecoder(os.Stdin).Decode(&o); err != nil {
		return errors.New("this command is only for the program's own use")
	}
	expired := time.After(o.Limit)
	released := make(chan struct{})
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		close(released)
	}()
	left := leaveControlGroup()
	_ = writeExisting("/proc/self/oom_score_adj", "-1000")

	// This leaves little to write while the file system's users wait.
	_ = unix.Syncfs(mountDescriptor)
	select {
	case <-released:
		return nil
	default:
	}

	mount := os.NewFile(mountDescriptor, "the mount point")
	tell(report{Step: stepFreezing, SharesGroup: !left})
	errno := ioctl(mount, fiFreeze)
	tell(report{Step: stepFrozen, Errno: errno})
	if errno != 0 {
		return nil //nolint:nilerr // The report has told the caller.
	}
	last := report{Step: stepThawed}
	select {
	case <-released:
	case <-expired:
		last.Expired = true
	}
	last.Errno = ioctl(mount, fiThaw)
	mount.Close() // The caller may unmount as soon as it has the report.
	tell(last)
	return nil
}

// tell goes on if the caller is dead.
func tell(r report) { _ = json.NewEncoder(os.Stdout).Encode(r) }

func ioctl(file *os.File, request uintptr) unix.Errno {
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, file.Fd(), request, 0)
	return errno
}

// leaveControlGroup moves this process to the root of each hierarchy by which systemd may find a unit's processes.
func leaveControlGroup() (left bool) {
	for _, root := range []string{"/sys/fs/cgroup", "/sys/fs/cgroup/unified", "/sys/fs/cgroup/systemd"} {
		err := writeExisting(root+"/cgroup.procs", "0")
		left = left || err == nil
	}
	return left
}

func writeExisting(path, text string) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteString(text)
	return errors.Join(err, file.Close())
}
