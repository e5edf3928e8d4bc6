package systemd

import (
	"os"
	"runtime"
	"strconv"

	"github.com/rs/zerolog"
	"golang.org/x/sys/unix"
)

// restarted holds the id of a process that has already executed itself again.
const restarted = "RMR_IO_FLUSHER"

// Protect exempts the process from the OOM killer, and keeps its allocations
// from waiting for writes that it must itself serve. Both need
// CAP_SYS_RESOURCE; without it they are skipped.
//
// Call it before anything is opened or printed: it may start the program over,
// in the same process and with the same arguments.
func Protect(log zerolog.Logger) {
	flusher := becomeFlusher()
	oom := os.WriteFile("/proc/self/oom_score_adj", []byte("-1000"), 0)
	if flusher != nil || oom != nil {
		log.Debug().AnErr("io_flusher", flusher).AnErr("oom_score_adj", oom).
			Msg("not fully protected against a shortage of memory; that takes CAP_SYS_RESOURCE")
	}
}

// becomeFlusher executes the program again because the mark belongs to one
// thread: only threads made later inherit it, and Go has made some already.
func becomeFlusher() error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	pid := strconv.Itoa(os.Getpid())
	marked, err := unix.PrctlRetInt(unix.PR_GET_IO_FLUSHER, 0, 0, 0, 0)
	if err != nil {
		return err
	}
	if marked == 1 {
		return nil
	}
	if os.Getenv(restarted) == pid {
		return nil // The mark did not last, and another try would loop for ever.
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	if err := unix.Prctl(unix.PR_SET_IO_FLUSHER, 1, 0, 0, 0); err != nil {
		return err
	}
	if err := os.Setenv(restarted, pid); err != nil {
		return err
	}
	return unix.Exec(self, os.Args, os.Environ())
}
