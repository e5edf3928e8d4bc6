//go:build guest

package node_test

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rmr-nbd/rmr/internal/rig"
	"github.com/rmr-nbd/rmr/internal/rig/csirig"
)

const (
	mib       = 1 << 20
	smallSize = 16 * mib
	xfsSize   = 300 * mib
	blockSize = 4096
	pod       = "pod"
)

var (
	ext4 = csirig.FileSystem("ext4")
	xfs  = csirig.FileSystem("xfs")
	raw  = csirig.Block(spec.VolumeCapability_AccessMode_SINGLE_NODE_MULTI_WRITER)
)

// programs copies the commands into the guest's memory, from where they start four times as fast as from the host.
var programs = sync.OnceValues(func() (string, error) {
	dir, err := os.MkdirTemp("/run", "bin")
	if err != nil {
		return "", err
	}
	const script = `cp "$(command -v rmr-csi)" "$(command -v rmr-stord)" "$0" && ln -s "$(command -v rmr-nbd)" "$0"`
	return dir, exec.Command("sh", "-c", script, dir).Run()
})

func newHost(t rig.T) *rig.Rig {
	t.Helper()
	bin, err := programs()
	if err != nil {
		t.Fatalf("cannot copy the commands: %v; run this test with scripts/guest-test", err)
	}
	return rig.New(t, bin, "/run")
}

// current gives failures to the subtest that runs, and keeps processes until the whole test ends.
type current struct {
	*testing.T
	whole *testing.T
}

func (c *current) Cleanup(f func()) { c.whole.Cleanup(f) }

// site is two nodes, and three storage nodes with a key. The first node's plugin finds programs in overrides first.
type site struct {
	*current
	cluster   *csirig.Cluster
	a, b      *csirig.Node
	overrides string
}

func newSite(t *testing.T) *site {
	s := &site{current: &current{t, t}}
	root := newHost(s.current)
	root.Run("modprobe", "-a", "loop", "ext4", "xfs")
	root.Run("rmr-nbd", "keygen", "key")
	key := []string{"--key-file", root.Path("key")}
	first, second := root.Isolated(), root.Isolated()
	link := rig.Connect(first, second, 1)
	var stords []*rig.Stord
	for range 3 {
		stord := first.NewStord(key...)
		stord.Listen = []string{"tcp://" + link.IPs[0] + ":0"}
		stords = append(stords, stord.Start())
	}
	s.cluster = csirig.NewCluster(first, stords, key...)
	s.overrides = first.Path("overrides")
	s.must(os.Mkdir(s.overrides, 0o755))
	first = first.WithEnv("PATH=" + s.overrides + ":" + os.Getenv("PATH"))
	s.a = s.cluster.NewNode(first, "a", strings.Fields("nbd0 nbd1 nbd2 nbd3 nbd4 nbd5 loop0 loop1")...)
	s.b = s.cluster.NewNode(second, "b", "nbd8", "nbd9")
	s.a.Flags = []string{"--unstage-timeout", "3s"}
	s.a.Start()
	s.b.Start()
	return s
}

// run runs one scenario. What one that fails leaves behind would only confuse the rest.
func (s *site) run(name string, scenario func(*site)) {
	passed := s.whole.Run(name, func(t *testing.T) {
		s.T = t
		scenario(s)
	})
	s.T = s.whole
	if !passed {
		s.FailNow()
	}
}

func (s *site) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *site) refused(err error, code codes.Code, text string) {
	s.Helper()
	if status.Code(err) != code || !strings.Contains(err.Error(), text) {
		s.Fatalf("got %v, want %v with %q", err, code, text)
	}
}

// override replaces a program of node a with a script, in which $real is the program.
func (s *site) override(program, script string) (undo func()) {
	s.Helper()
	original, err := exec.LookPath(program)
	s.must(err)
	path := filepath.Join(s.overrides, program)
	s.must(os.WriteFile(path, fmt.Appendf(nil, "#!/bin/bash\nset -e\nreal=%s\n%s\n", original, script), 0o755))
	return func() { s.must(os.Remove(path)) }
}

// use makes every call that comes before a pod's start.
func (s *site) use(n *csirig.Node, v csirig.Volume) csirig.Attachment {
	s.Helper()
	a := n.Attach(v)
	s.must(a.Stage())
	s.must(a.Publish(pod, false))
	return a
}

// leave makes the node's calls after a pod's end, and checks that nothing of the volume is left there.
func (s *site) leave(a csirig.Attachment) {
	s.Helper()
	s.must(a.Unpublish(pod))
	s.must(a.Unstage())
	s.wantNoTrace(a)
}

func (s *site) wantNoTrace(a csirig.Attachment) {
	s.Helper()
	a.Node.Host.Eventually("the device has gone", func() bool { return deviceOf(a.Node, a.Name) == "" })
	mounts, err := os.ReadFile("/proc/self/mountinfo")
	s.must(err)
	if prefix := a.Node.Kubelet + "/" + a.Name + `\040`; bytes.Contains(mounts, []byte(prefix)) {
		s.Fatalf("%s is still mounted:\n%s", a.Name, mounts)
	}
	if _, err := os.Stat(filepath.Join(a.Node.Kubelet, "state", a.Name+".json")); err == nil {
		s.Fatalf("%s still has a record", a.Name)
	}
}

// deviceOf asks the kernel for the name of a pool's device on a node.
func deviceOf(n *csirig.Node, pool string) string {
	files, _ := filepath.Glob(n.Host.Path("block/nbd*/backend"))
	for _, file := range files {
		id, _ := os.ReadFile(file)
		if strings.HasPrefix(string(id), "rmr:"+pool+":") {
			return filepath.Base(filepath.Dir(file))
		}
	}
	return ""
}

func (s *site) totalBytes(a csirig.Attachment) int64 {
	s.Helper()
	stats, err := a.Node.NodeGetVolumeStats(s.Context(), &spec.NodeGetVolumeStatsRequest{VolumeId: a.ID, VolumePath: a.Target(pod)})
	s.must(err)
	return stats.GetUsage()[0].GetTotal()
}

// awaitHealth waits for the reason of a problem, or with "" for none.
func (s *site) awaitHealth(a csirig.Attachment, reason string) {
	s.Helper()
	a.Node.Host.Eventually(fmt.Sprintf("the health of %s is %q", a.Name, reason), func() bool {
		answer, err := a.Node.NodeGetVolumeHealth(s.Context(), &spec.NodeGetVolumeHealthRequest{VolumeId: a.ID})
		s.must(err)
		var reasons []string
		for _, problem := range answer.GetVolumeHealth().GetHealthStatuses() {
			reasons = append(reasons, problem.GetReason())
		}
		return strings.Join(reasons, " ") == reason
	})
}

// numbered returns a block that tells its number, in memory that suits O_DIRECT.
func numbered(n int64) []byte {
	block := alignedBlock()
	copy(block, bytes.Repeat(fmt.Appendf(nil, "%015d\n", n), blockSize/16))
	return block
}

func alignedBlock() []byte { return make([]byte, 64<<10)[:blockSize] } // Go gives a large object whole pages.

// writeBlock durably writes a numbered block into a file or a device, past the cache.
func writeBlock(path string, index, n int64) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|unix.O_DIRECT, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err := file.WriteAt(numbered(n), index*blockSize); err != nil {
		return err
	}
	return file.Sync()
}

func (s *site) wantBlock(path string, index, n int64) {
	s.Helper()
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECT, 0)
	s.must(err)
	defer file.Close()
	block := alignedBlock()
	_, err = file.ReadAt(block, index*blockSize)
	s.must(err)
	if !bytes.Equal(block, numbered(n)) {
		s.Fatalf("block %d of %s begins with %q, want the number %d", index, path, block[:16], n)
	}
}

func dataFile(a csirig.Attachment) string { return filepath.Join(a.Target(pod), "data") }

// load writes numbered blocks round and round a file, each with an fsync, until it is stopped or one fails.
type load struct {
	site     *site
	synced   atomic.Int64
	stopping atomic.Bool
	ended    chan error
}

const loadBlocks = 64

func (s *site) startLoad(path string) *load {
	l := &load{site: s, ended: make(chan error, 1)}
	go func() {
		for n := int64(0); !l.stopping.Load(); n++ {
			if err := writeBlock(path, n%loadBlocks, n); err != nil {
				l.ended <- err
				return
			}
			l.synced.Add(1)
		}
		l.ended <- nil
	}()
	l.awaitProgress()
	return l
}

func (l *load) awaitProgress() {
	l.site.Helper()
	goal := l.synced.Load() + 5
	l.site.a.Host.Eventually("the load goes on", func() bool {
		if len(l.ended) > 0 {
			l.site.Fatalf("the load has failed: %v", <-l.ended)
		}
		return l.synced.Load() >= goal
	})
}

func (l *load) awaitEnd() error {
	l.site.a.Host.Eventually("the load has ended", func() bool { return len(l.ended) > 0 })
	return <-l.ended
}

func (l *load) stop() {
	l.site.Helper()
	l.stopping.Store(true)
	l.site.must(l.awaitEnd())
}

// verify checks the latest blocks that were synced, apart from the one that a failed write may have replaced.
func (l *load) verify(path string) {
	l.site.Helper()
	synced := l.synced.Load()
	for n := max(0, synced-loadBlocks+1); n < synced; n++ {
		l.site.wantBlock(path, n%loadBlocks, n)
	}
}
