//go:build guest

package guest

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

const (
	snapshotMount = "/mnt/snapshot"
	// freezeFlags leave a guest on a busy host the time to write out its cache.
	freezeFlags = "--freeze " + mountPoint + " --freeze-timeout 1h"
)

func TestGuestSnapshots(t *testing.T) {
	c := newLoneMember(t)
	c.startGateway(t)
	t.Cleanup(func() {
		try(t, "set +e; umount %s; rmr-nbd snapshot detach vol plain --force; rmr-nbd snapshot detach vol frozen --force", snapshotMount)
	})
	awaitHealthy(t)
	mountExt4(t)
	step(t, "under load", testSnapshotsUnderLoad)
	step(t, "thawed after a kill", func(t *testing.T) {
		testThawAfterKill(t, func() (pid int, kill func()) {
			command := start(t, "/run/create.log", "rmr-nbd", "snapshot", "create", "vol", "killed", "--freeze", mountPoint, "--freeze-timeout", "1h")
			return command.cmd.Process.Pid, func() { command.kill(t) }
		})
	})
	noKernelErrors(t)
}

// newLoneMember makes a small pool of one member, which is quick under emulation. It starts no gateway.
func newLoneMember(t *testing.T) *cluster {
	c := &cluster{dir: t.TempDir(), members: []string{"--member", fmt.Sprintf(overTCP, port(0))}, flags: []string{"--device", "auto"}}
	t.Cleanup(func() { c.tearDown(t) })
	c.startStord(t, 0)
	sh(t, "mkdir -p %s %s; dmesg --clear", mountPoint, snapshotMount)
	whenReachable(t, "rmr-nbd create vol --size 32M "+strings.Join(c.members, " "))
	return c
}

// needsRecovery reads ext4's flag for a journal that is in use. Freezing clears it.
func needsRecovery(t *testing.T, device string) bool {
	t.Helper()
	const incompatibleFeatures, recoveryFlag = 1024 + 0x60, 0x4
	file, err := os.Open(device)
	must(t, err)
	defer file.Close()
	var features [1]byte
	_, err = file.ReadAt(features[:], incompatibleFeatures)
	must(t, err)
	return features[0]&recoveryFlag != 0
}

// testSnapshotsUnderLoad leaves the snapshot "frozen" attached and mounted.
func testSnapshotsUnderLoad(t *testing.T) {
	b := openBank(t, "wal")
	b.advance(t)
	// A snapshot may have one transfer more than was answered.
	take := func(arguments string) (least, most int64) {
		least = b.Committed()
		sh(t, "rmr-nbd snapshot create vol %s", arguments)
		most = b.Committed() + 1
		b.advance(t)
		return least, most
	}
	plainLeast, plainMost := take("plain")
	frozenLeast, frozenMost := take("frozen " + freezeFlags)
	must(t, b.Close())
	b.audit(t)

	sh(t, "rmr-nbd snapshot attach vol plain; rmr-nbd snapshot attach vol frozen")
	equal(t, "the plain snapshot needs recovery", needsRecovery(t, poolDevice+"@plain"), true)
	equal(t, "the frozen snapshot needs recovery", needsRecovery(t, poolDevice+"@frozen"), false)
	equal(t, "read-only flag", sh(t, "blockdev --getro %s@plain", poolDevice), "1")

	sh(t, `cp %s@plain /run/plain
		e2fsck -p -E journal_only /run/plain
		e2fsck -fn /run/plain
		mkdir /run/plain.files
		debugfs -R 'rdump / /run/plain.files' /run/plain`, poolDevice)
	auditCopy(t, "/run/plain.files/wal.db", plainLeast, plainMost)

	sh(t, `e2fsck -fn %s@frozen
		mount -o ro %[1]s@frozen %s
		cp -r %[2]s /run/frozen.files`, poolDevice, snapshotMount)
	auditCopy(t, "/run/frozen.files/wal.db", frozenLeast, frozenMost)
}

// testThawAfterKill kills a command while it has the pool's file system frozen. begin starts that command.
func testThawAfterKill(t *testing.T, begin func() (pid int, kill func())) {
	// The command is stopped before the freeze can finish, so it cannot get to the thaw.
	finishWrite := beginWrite(t)
	pid, kill := begin()
	eventually(t, "the guard has its order", func() bool { return hasProtectedChild(pid) })
	must(t, syscall.Kill(pid, syscall.SIGSTOP))
	finishWrite()
	eventually(t, "the file system is frozen", func() bool { return !needsRecovery(t, poolDevice) })
	writer := start(t, "/run/writer.log", "touch", mountPoint+"/thawed")
	eventually(t, "a writer waits", func() bool {
		writer.mustRun(t)
		return waitsIn(writer.cmd.Process.Pid, "percpu_rwsem_wait")
	})

	kill()
	writer.wait(t)
}

// beginWrite makes a freeze wait until finish is called. A splice counts as a write while it waits for its pipe.
func beginWrite(t *testing.T) (finish func()) {
	file, err := os.Create(mountPoint + "/spliced")
	must(t, err)
	var pipe [2]int
	must(t, unix.Pipe2(pipe[:], unix.O_CLOEXEC))
	go func() {
		defer file.Close()
		defer unix.Close(pipe[0])
		_, _ = unix.Splice(pipe[0], nil, int(file.Fd()), nil, 1, 0) // The wait below shows that it works.
	}()
	eventually(t, "the write has begun", func() bool { return waitsIn(os.Getpid(), "pipe_wait_readable") })
	return func() { must(t, unix.Close(pipe[1])) }
}

// ofThreads returns what one file in /proc says of each thread of a process.
func ofThreads(pid int, name string) (texts []string) {
	paths, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/%s", pid, name))
	for _, path := range paths {
		text, _ := os.ReadFile(path) // The thread may have ended.
		texts = append(texts, strings.Fields(string(text))...)
	}
	return texts
}

func waitsIn(pid int, kernelFunction string) bool {
	return slices.Contains(ofThreads(pid, "wchan"), kernelFunction)
}

// hasProtectedChild looks for a child that has exempted itself from the OOM killer.
func hasProtectedChild(pid int) bool {
	return slices.ContainsFunc(ofThreads(pid, "children"), func(child string) bool {
		score, _ := os.ReadFile("/proc/" + child + "/oom_score_adj")
		return string(score) == "-1000\n"
	})
}
