//go:build integration

package main

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
)

const (
	deviceSize = 16 << 20
	nobody     = 65534
)

func (r *rig) tool(name string, args ...string) string {
	r.Helper()
	out, err := exec.CommandContext(r.ctx, name, args...).CombinedOutput()
	if err != nil {
		r.Fatalf("%s: %v\n%s", name, err, out)
	}
	return strings.TrimSpace(string(out))
}

// device makes a loop device full of one byte, with a node of the test's own that it may rename and chown.
func (r *rig) device(name string, fill byte) {
	r.Helper()
	r.must(os.WriteFile(r.path(name+".img"), bytes.Repeat([]byte{fill}, deviceSize), 0o600))
	loop := r.tool("losetup", "--find", "--show", r.path(name+".img"))
	r.Cleanup(func() { r.tool("losetup", "--detach", loop) })
	var st syscall.Stat_t
	r.must(syscall.Stat(loop, &st))
	r.must(syscall.Mknod(r.path(name), syscall.S_IFBLK|0o600, int(st.Rdev)))
}

func (r *rig) digest(name string) [sha256.Size]byte {
	r.Helper()
	content, err := os.ReadFile(r.path(name))
	r.must(err)
	return sha256.Sum256(content)
}

func (r *rig) rename(from, to string) {
	r.Helper()
	r.must(os.Rename(r.path(from), r.path(to)))
}

func TestDevices(t *testing.T) {
	r := newRig(t)
	r.device("sda", 0xa5)
	r.device("sdb", 0)
	r.device("ext4", 0)
	r.tool("mkfs.ext4", "-q", r.path("ext4"))
	ext4 := r.digest("ext4")

	r.run("store add a sda", 0, "zeroing sda: 100%")
	d := r.serve()
	if out := r.run("store add b sdb --assume-zero", 0); strings.Contains(out, "zeroing") {
		t.Errorf("--assume-zero: %s", out)
	}
	r.run("store add c ext4", 1, "ext4 file system", "--force")
	r.run("store wipe ext4 --yes", 1, "left alone")
	r.run("store wipe sda --yes", 1, "store remove a")
	r.create("a")
	r.create("b")
	if io := r.status().Listed[0].IO; io != "direct" {
		t.Errorf("a device has %s I/O", io)
	}
	d.stop()

	r.rename("sda", "tmp")
	r.rename("sdb", "sda")
	r.rename("tmp", "sdb")
	d = r.serve("--io", "buffered")
	r.verify("a")
	r.verify("b")
	if s := r.status().Listed[0]; s.Path != r.path("sdb") || s.IO != "buffered" {
		t.Errorf("after the swap: %+v", s)
	}
	d.stop()

	r.rename("sdb", "away")
	r.rename("ext4", "sdb")
	d = r.serve()
	d.await("STATUS=1 of 2 stores attached")
	r.run("status", 0, "unavailable", "ext4 file system")
	r.verify("b")
	r.rename("sdb", "ext4")
	r.rename("away", "sdb")
	d.await("STATUS=2 of 2 stores attached")
	r.verify("a")
	d.stop()
	if r.digest("ext4") != ext4 {
		t.Error("the foreign disk was written")
	}

	// A file system made over a store may spare its second superblock.
	r.tool("mkfs.ext4", "-q", "-F", "-b", "4096", "-E", "nodiscard,lazy_itable_init=1,lazy_journal_init=1", r.path("sdb"))
	ext4 = r.digest("sdb")
	r.serve()
	r.run("status", 0, "ext4 file system")
	if r.digest("sdb") != ext4 {
		t.Error("the former store was written")
	}
	r.run("store add a sdb --force --yes", 0, "zeroing")
	r.create("a")

	r.run("store remove b", 0)
	r.run("store wipe sda --yes", 0, "no longer a store")
	r.run("store add c sda --assume-zero", 0, "warning: ", "members may differ")
	r.run("store remove c", 0)
	r.run("store wipe sda --yes", 0)
	r.run("store add c sda", 0, "zeroing")
	r.create("c")
}

func TestRootManagesADaemonThatIsNotRoot(t *testing.T) {
	r := newRig(t)
	program, err := exec.LookPath(r.program)
	r.must(err)
	r.program, r.user = r.path("rmr-stord"), &syscall.Credential{Uid: nobody, Gid: nobody}
	r.tool("install", program, r.program)
	r.must(errors.Join(os.Chmod(filepath.Dir(r.work), 0o755), os.Chmod(r.work, 0o755), os.Mkdir(r.path("private"), 0o700)))
	r.must(errors.Join(os.Mkdir(r.path("node"), 0o700), os.Chown(r.path("node"), nobody, nobody)))
	r.device("sda", 0xa5)
	before := r.digest("sda")
	refusals := func() {
		r.run("store add dev sda", 1, "user nobody may not", "chown nobody "+r.path("sda"), "udev")
		r.run("store add hidden private/x", 1, "user nobody may not")
		if _, err := os.Stat(r.path("private/x")); err == nil || r.digest("sda") != before {
			t.Fatal("a refused command changed something")
		}
	}

	refusals()
	r.run("store add a a.img", 0)
	d := r.serve()
	refusals()
	r.run("store add b b.img", 0)
	r.must(os.Chown(r.path("sda"), nobody, 0))
	r.run("store add dev sda", 0)
	for _, pool := range []string{"a", "b", "c", "dev"} {
		r.create(pool)
	}
	d.stop()

	r.run("store remove b", 0)
	r.must(os.Chown(r.path("sda"), 0, 0))
	d = r.serve()
	r.run("status", 0, "pool dev: user nobody may not")
	r.must(os.Chown(r.path("sda"), nobody, 0))
	d.await("STATUS=3 of 3 stores attached")
	for _, pool := range []string{"a", "c", "dev"} {
		r.verify(pool)
	}
}

func TestAFileSystemMountedOverTheFolder(t *testing.T) {
	r := newRig(t)
	d := r.serve()
	r.create("vol")
	r.must(syscall.Mount("tmpfs", r.path("node"), "tmpfs", 0, ""))
	unmount := sync.OnceFunc(func() { r.must(syscall.Unmount(r.path("node"), syscall.MNT_DETACH)) })
	defer unmount()
	r.must(os.Symlink("node", r.path("link")))
	running := fmt.Sprintf("rmr-stord (pid %d) is running", d.Process.Pid)
	for _, line := range []string{"status", "status --dir link", "store list", "stats reset", "store remove vol", "status"} {
		r.run(line, 1, running, "mounted over", "unmount")
	}
	unmount()
	r.run("status", 0, "vol")
}
