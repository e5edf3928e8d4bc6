//go:build guest

package node_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"syscall"
	"testing"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"github.com/rmr-nbd/rmr/internal/rig/csirig"
	"github.com/rmr-nbd/rmr/pkg/nbd"
)

func TestGuestNode(t *testing.T) {
	t.Parallel() // with the conformance suite, whose node has other devices
	s := newSite(t)
	s.run("ext4 grows and is published read-only", ext4GrowsAndIsPublishedReadOnly)
	s.run("raw block", rawBlock)
	s.run("data is never formatted", dataIsNeverFormatted)
	s.run("mounts survive a kill and a stop", mountsSurviveTheirPlugin)
	s.run("a frozen node is fenced", frozenNodeIsFenced)
	if os.Getenv("RMR_SOAK") == "1" {
		s.run("a larger XFS clone is mounted beside its origin", largerCloneIsMountedBesideItsOrigin)
		s.run("two nodes share a raw volume", nodesShareARawVolume)
		s.run("a kill during mkfs", killDuringMkfs)
	}
	s.run("a device that is gone is unstaged", goneDeviceIsUnstaged)
	s.run("a device that cannot be resumed is unstaged", unservedDeviceIsUnstaged)
	s.run("a waiting pool is unstaged", waitingPoolIsUnstaged) // It leaves no storage node.
}

// atOnce makes a call three times at the same moment.
func atOnce(call func() error) error {
	var calls sync.WaitGroup
	errs := make([]error, 3)
	for i := range errs {
		calls.Go(func() { errs[i] = call() })
	}
	calls.Wait()
	return errors.Join(errs...)
}

func ext4GrowsAndIsPublishedReadOnly(s *site) {
	a := s.a.Attach(s.cluster.Create("growing", smallSize, csirig.FileSystem(" EXT4 ", " noatime, noexec ")))
	s.refused(a.Publish(pod, false), codes.FailedPrecondition, "not staged")
	s.must(atOnce(a.Stage))
	s.must(atOnce(func() error { return a.Publish(pod, false) }))
	s.must(writeBlock(dataFile(a), 0, 1))
	s.awaitHealth(a, "")
	var fs syscall.Statfs_t
	s.must(syscall.Statfs(a.Target(pod), &fs))
	if want := int64(syscall.MS_NOATIME | syscall.MS_NOEXEC); fs.Flags&want != want {
		s.Fatalf("the mount has the flags %#x, and not %#x", fs.Flags, want)
	}

	s.refused(a.Publish(pod, true), codes.AlreadyExists, "other access")
	s.must(a.Publish("reader", true))
	seen := filepath.Join(a.Target("reader"), "data")
	s.wantBlock(seen, 0, 1)
	if err := writeBlock(seen, 0, 2); !errors.Is(err, syscall.EROFS) {
		s.Fatalf("a write to a read-only publication: %v", err)
	}
	s.refused(a.Unstage(), codes.FailedPrecondition, "still published")
	s.must(atOnce(func() error { return a.Unpublish("reader") }))

	s.refused(a.Expand(pod, 4*smallSize), codes.OutOfRange, "expand it first")
	s.cluster.Grow(a.Volume, 4*smallSize)
	s.must(a.Expand(pod, 4*smallSize))
	if total := s.totalBytes(a); total < 2*smallSize {
		s.Fatalf("the file system has %d bytes after it has grown", total)
	}
	s.must(a.Unpublish(pod))
	s.must(atOnce(a.Unstage))
	s.wantNoTrace(a)
}

func largerCloneIsMountedBesideItsOrigin(s *site) {
	origin := s.use(s.a, s.cluster.Create("origin", xfsSize, xfs))
	s.must(writeBlock(dataFile(origin), 0, 1))
	clone := s.use(s.a, s.cluster.Clone(origin.Volume, "clone", 2*xfsSize))
	s.wantBlock(dataFile(clone), 0, 1)
	if total := s.totalBytes(clone); total <= xfsSize {
		s.Fatalf("the clone's file system has only %d bytes", total)
	}
	s.leave(clone)
	s.leave(origin)
}

func (s *site) wantSize(path string, want int64) {
	s.Helper()
	device, err := os.Open(path)
	s.must(err)
	defer device.Close()
	size, err := device.Seek(0, io.SeekEnd)
	s.must(err)
	if size != want {
		s.Fatalf("%s has %d bytes, want %d", path, size, want)
	}
}

func (s *site) wantNoWrite(path string) {
	s.Helper()
	if err := writeBlock(path, 0, 99); err == nil {
		s.Fatalf("%s has taken a write", path)
	}
}

func rawBlock(s *site) {
	a := s.use(s.a, s.cluster.Create("raw", smallSize, raw))
	s.must(writeBlock(a.Target(pod), 0, 1))
	s.must(a.Publish("reader", true))
	s.wantNoWrite(a.Target("reader"))
	s.wantBlock(a.Target("reader"), 0, 1)

	s.cluster.Grow(a.Volume, 2*smallSize)
	s.must(a.Expand(pod, 2*smallSize))
	s.wantSize(a.Target(pod), 2*smallSize)
	s.wantSize(a.Target("reader"), 2*smallSize)
	s.must(a.Unpublish("reader"))
	s.leave(a)

	s.must(a.Detach())
	a = s.use(s.a, a.As(csirig.Block(spec.VolumeCapability_AccessMode_SINGLE_NODE_READER_ONLY)))
	s.wantNoWrite(a.Target(pod))
	s.wantBlock(a.Target(pod), 0, 1)
	s.leave(a)
}

func dataIsNeverFormatted(s *site) {
	const farBlock = smallSize / blockSize * 2 / 3 // where no probe looks
	a := s.use(s.a, s.cluster.Create("unsigned", smallSize, raw))
	s.must(writeBlock(a.Target(pod), farBlock, 1))
	s.leave(a)
	a.Capability = ext4
	s.refused(a.Stage(), codes.FailedPrecondition, "holds data but no known file system")
	s.wantNoTrace(a)
	a = s.use(s.a, a.As(raw))
	s.wantBlock(a.Target(pod), farBlock, 1)
	s.leave(a)

	a = s.use(s.a, s.cluster.Create("signed", smallSize, ext4))
	s.must(writeBlock(dataFile(a), 0, 2))
	s.leave(a)
	for exit, want := range map[int]codes.Code{2: codes.FailedPrecondition, 4: codes.Internal} {
		undo := s.override("blkid", fmt.Sprint("exit ", exit))
		s.refused(a.Stage(), want, "")
		undo()
	}
	a.Capability = xfs
	s.refused(a.Stage(), codes.FailedPrecondition, "holds ext4 and not xfs")

	// A file system that cannot be grown is still mounted.
	defer s.override("resize2fs", "exit 1")()
	a = s.use(s.a, a.As(ext4))
	s.a.Await("may not fill its volume")
	s.wantBlock(dataFile(a), 0, 2)
	s.leave(a)
}

func nodesShareARawVolume(s *site) {
	v := s.cluster.Create("shared", smallSize, csirig.Block(spec.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER))
	a := s.use(s.a, v)
	s.must(writeBlock(a.Target(pod), 0, 1))
	b := s.use(s.b, v)
	s.wantBlock(b.Target(pod), 0, 1)
	s.must(writeBlock(b.Target(pod), 0, 2))
	s.wantBlock(a.Target(pod), 0, 2)

	s.cluster.Grow(v, 2*smallSize)
	for _, each := range []csirig.Attachment{b, a} {
		s.must(each.Expand(pod, 2*smallSize))
		s.wantSize(each.Target(pod), 2*smallSize)
	}

	s.a.Stop()
	s.must(writeBlock(b.Target(pod), 0, 3))
	s.a.Start()
	s.wantBlock(a.Target(pod), 0, 3)

	s.leave(a)
	s.must(a.Detach())
	s.must(writeBlock(b.Target(pod), 0, 4))
	s.refused(a.Stage(), codes.FailedPrecondition, "assigned")
	s.leave(b)
}

// No call comes between the plugin's start and the load's progress.
func mountsSurviveTheirPlugin(s *site) {
	// The device of an rmr-nbd that has crashed waits for that rmr-nbd, on a node that could resume it.
	key := []string{"--key-file", filepath.Join(filepath.Dir(s.a.Host.Dir), "key")}
	foreign := s.a.Host.Create("foreign", smallSize, s.cluster.Stords, key...)
	foreign.Launch(slices.Concat(key, []string{"--device", "/dev/nbd5"})...).Gateway.Await("serving the device")
	foreign.Gateway.Kill()

	a := s.use(s.a, s.cluster.Create("loaded", smallSize, ext4))
	load := s.startLoad(dataFile(a))
	s.a.Kill()
	s.a.Start()
	load.awaitProgress()
	s.a.Stop()
	s.a.Start()
	load.awaitProgress()
	s.must(a.Stage())
	s.must(a.Publish(pod, false))
	load.stop()
	load.verify(dataFile(a))
	s.leave(a)

	if deviceOf(s.a, "foreign") != "nbd5" || s.a.Count("foreign") > 0 {
		s.Fatal("the plugin has touched the device of an rmr-nbd")
	}
	left, err := nbd.FindDevices("rmr:foreign:")
	s.must(err)
	s.must(nbd.Detach(s.Context(), left[0], true))
}

// The script leaves what mke2fs does just before its end, when it has written all but the superblock. Then it
// freezes the plugin, and begins a read that nothing can interrupt. That must not keep the container from ending.
const interruptedMkfs = `
	$real "$@"
	dd if=/dev/zero of="${!#}" bs=4096 count=1 conv=fsync status=none
	kill -STOP $PPID
	exec dd if="${!#}" of=/dev/null bs=4096 count=1 iflag=direct`

func killDuringMkfs(s *site) {
	a := s.a.Attach(s.cluster.Create("interrupted", smallSize, ext4))
	undo := s.override("mkfs.ext4", interruptedMkfs)
	staged := make(chan error, 1)
	go func() { staged <- a.Stage() }()
	s.a.Host.Eventually("a read waits for the frozen plugin", func() bool {
		state, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", s.a.PID()))
		inFlight, _ := os.ReadFile("/sys/block/" + deviceOf(s.a, a.Name) + "/inflight")
		reads := 0
		_, _ = fmt.Sscan(string(inFlight), &reads)
		return isStopped.Match(state) && reads > 0
	})
	s.a.Kill()
	s.refused(<-staged, codes.Unavailable, "")
	undo()

	s.a.Start()
	s.a.Host.Eventually("a repeat stages the volume", func() bool { return a.Stage() == nil })
	s.a.Await(`"repeated":true.*formatting the volume`)
	s.must(a.Publish(pod, false))
	s.must(writeBlock(dataFile(a), 0, 1))
	s.leave(a)
	a = s.use(s.a, a.Volume)
	s.wantBlock(dataFile(a), 0, 1)
	s.leave(a)
}

func frozenNodeIsFenced(s *site) {
	old := s.use(s.a, s.cluster.Create("moving", smallSize, ext4))
	load := s.startLoad(dataFile(old))
	s.a.Freeze()
	s.must(old.Detach())
	moved := s.use(s.b, old.Volume)
	own := filepath.Join(moved.Target(pod), "own")
	s.must(writeBlock(own, 0, 1))

	// The load's last fsync may have been durable before the freeze, with only its answer held up.
	before := load.synced.Load()
	s.a.Thaw()
	if err := load.awaitEnd(); err == nil || load.synced.Load() > before+1 {
		s.Fatalf("the thawed node has acknowledged %d writes, and then: %v", load.synced.Load()-before, err)
	}
	s.wantNoWrite(dataFile(old))
	s.awaitHealth(old, "DeviceFailed")
	s.refused(old.Stage(), codes.FailedPrecondition, "has failed")

	// Nor does the node's next plugin bring the device back.
	s.a.Kill()
	s.a.Start()
	s.awaitHealth(old, "DeviceFailed")
	s.wantNoWrite(dataFile(old))
	s.leave(old)
	s.refused(old.Stage(), codes.FailedPrecondition, "assigned")
	s.wantNoTrace(old)

	load.verify(dataFile(moved))
	s.wantBlock(own, 0, 1)
	s.must(moved.Unpublish(pod))
	s.b.Host.Run("umount", moved.Staging)
	s.b.Host.Run("e2fsck", "-fn", "/dev/"+deviceOf(s.b, moved.Name))
	s.leave(moved)
}

func goneDeviceIsUnstaged(s *site) {
	a := s.use(s.a, s.cluster.Create("gone", smallSize, raw))
	s.must(writeBlock(a.Target(pod), 0, 1))
	detach := func() {
		found, err := nbd.FindDevices("rmr:gone:")
		s.must(err)
		s.must(nbd.Detach(s.Context(), found[0], false))
		s.awaitHealth(a, "DeviceFailed")
	}
	detach()
	s.must(a.Unpublish(pod))

	// A pod that comes back before the volume is unstaged gets a new device.
	a = s.use(s.a, a.Volume)
	s.wantBlock(a.Target(pod), 0, 1)
	detach()
	s.leave(a)
}

func unservedDeviceIsUnstaged(s *site) {
	a := s.use(s.a, s.cluster.Create("unserved", smallSize, raw))
	s.a.Stop()
	// A read-only export cannot stand behind a writable device.
	record := filepath.Join(s.a.Kubelet, "state", "unserved.json")
	text, err := os.ReadFile(record)
	s.must(err)
	s.must(os.WriteFile(record, bytes.Replace(text, []byte(`"read_only":false`), []byte(`"read_only":true`), 1), 0o600))
	s.a.Start()
	s.awaitHealth(a, "DeviceFailed")
	s.leave(a)
	s.a.Await(`"pool":"unserved".*removed by force`)
}

func waitingPoolIsUnstaged(s *site) {
	a := s.use(s.a, s.cluster.Create("waiting", smallSize, ext4))
	s.must(os.WriteFile(dataFile(a), numbered(1), 0o600))
	s.cluster.Stords[0].Kill()
	s.awaitHealth(a, "MemberTrouble")
	for _, stord := range s.cluster.Stords[1:] {
		stord.Kill()
	}
	s.awaitHealth(a, "PoolWaiting")
	s.leave(a)
	s.a.Await(`"pool":"waiting".*removed by force`)
}

var isStopped = regexp.MustCompile(`State:\s+T`)
