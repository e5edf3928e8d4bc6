package rig

import (
	"bufio"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// Everything in this file needs root, and is meant for a mount namespace of the test's own.

// Sparse makes a file of zeros.
func (r *Rig) Sparse(size int64) string {
	r.T.Helper()
	path := r.Path(unique("disk"))
	r.Must(errors.Join(os.WriteFile(path, nil, 0o600), os.Truncate(path, size)))
	return path
}

// Copy returns a new file with the same content.
func (r *Rig) Copy(file string) string {
	r.T.Helper()
	path := r.Path(unique("copy"))
	r.Run("cp", "--sparse=always", file, path)
	return path
}

// Loop returns a block device on a file. The flags are those of losetup.
func (r *Rig) Loop(file string, flags ...string) string {
	r.T.Helper()
	device := strings.TrimSpace(r.Run(append([]string{"losetup", "--find", "--show", file}, flags...)...))
	held, err := os.Open(device)
	r.Run("losetup", "--detach", device) // at the last close, and so even if the test is killed
	r.Must(err)
	r.T.Cleanup(func() { held.Close() })
	return device
}

// Volume is a mounted file system that a test can mistreat.
type Volume struct {
	Dir   string
	rig   *Rig
	image string
}

func (r *Rig) mount(args ...string) *Volume {
	r.T.Helper()
	v := &Volume{Dir: r.Path(unique("mnt")), rig: r}
	r.Must(os.Mkdir(v.Dir, 0o700))
	r.Run(append(append([]string{"mount"}, args...), v.Dir)...)
	r.T.Cleanup(func() { r.Must(unix.Unmount(v.Dir, unix.MNT_DETACH)) })
	return v
}

// Tmpfs mounts a small file system in memory.
func (r *Rig) Tmpfs(size int64) *Volume {
	r.T.Helper()
	return r.mount("-t", "tmpfs", "-o", fmt.Sprint("mode=700,size=", size), "tmpfs")
}

// Ext4 mounts a new file system on a loop device.
func (r *Rig) Ext4(size int64) *Volume {
	r.T.Helper()
	image := r.Sparse(size)
	r.Run("mkfs.ext4", "-q", "-b", "4096", image)
	return r.Mount(image)
}

// Ramfs mounts a file system in memory that can neither punch holes nor allocate ahead.
func (r *Rig) Ramfs() *Volume {
	r.T.Helper()
	return r.mount("-t", "ramfs", "-o", "mode=700", "ramfs")
}

// Small mounts the smallest "ext4", "xfs" or "btrfs" that has room for a store of 32 MiB.
func (r *Rig) Small(fsType string) *Volume {
	r.T.Helper()
	if fsType == "ext4" {
		return r.Ext4(64 << 20)
	}
	image := r.Sparse(map[string]int64{"xfs": 300 << 20, "btrfs": 200 << 20}[fsType])
	r.Run("mkfs."+fsType, "-q", image)
	return r.Mount(image)
}

// Cover mounts an empty file system over a folder, until uncover is called.
func (r *Rig) Cover(dir string) (uncover func()) {
	r.T.Helper()
	r.Must(unix.Mount("tmpfs", dir, "tmpfs", 0, "mode=700"))
	uncover = sync.OnceFunc(func() { r.Must(unix.Unmount(dir, unix.MNT_DETACH)) })
	r.T.Cleanup(uncover)
	return uncover
}

// Allocated returns how much space a file takes.
func (r *Rig) Allocated(file string) int64 {
	r.T.Helper()
	var st unix.Stat_t
	r.Must(unix.Stat(file, &st))
	return st.Blocks * 512
}

// Mount mounts the image of a file system.
func (r *Rig) Mount(image string) *Volume {
	r.T.Helper()
	v := r.mount(r.Loop(image))
	v.image = image
	return v
}

// Fill uses up all free space, until free is called.
func (v *Volume) Fill() (free func()) {
	v.rig.T.Helper()
	filler := filepath.Join(v.Dir, unique("filler"))
	// Allocating is quick, and leaves a loop device's file sparse. Only writes get the last blocks.
	var st unix.Statfs_t
	v.rig.Must(unix.Statfs(v.Dir, &st))
	bulk := filler + ".bulk"
	v.rig.Must(os.WriteFile(bulk, nil, 0o600))
	v.rig.Try("fallocate", "--length", fmt.Sprint(int64(st.Bavail)*int64(st.Bsize)*15/16), bulk) //nolint:unconvert // the types vary by architecture
	v.rig.Expect(1, "No space left", "env", "LC_ALL=C", "dd", "if=/dev/zero", "of="+filler, "bs=64k")
	return func() {
		v.rig.Must(errors.Join(os.Remove(filler), os.Remove(bulk)))
		v.rig.Run("sync", "--file-system", v.Dir) // btrfs shows the space only after a commit
	}
}

// Freeze blocks every write, until thaw is called.
func (v *Volume) Freeze() (thaw func()) {
	v.rig.T.Helper()
	// A process that waits for a frozen file system cannot be killed, so the
	// thaw is left to a shell that outlives the test however that ends.
	shell := exec.Command("sh", "-c", `fsfreeze --freeze "$0" && { echo; read -r _; fsfreeze --unfreeze "$0"; }`, v.Dir)
	shell.SysProcAttr, shell.Stderr = &syscall.SysProcAttr{Setpgid: true}, os.Stderr
	in, inErr := shell.StdinPipe()
	out, outErr := shell.StdoutPipe()
	v.rig.Must(errors.Join(inErr, outErr, shell.Start()))
	thaw = sync.OnceFunc(func() { v.rig.Must(errors.Join(in.Close(), shell.Wait())) })
	v.rig.T.Cleanup(thaw)
	_, err := bufio.NewReader(out).ReadByte()
	v.rig.Must(err)
	return thaw
}

// CutPower stops an ext4 volume without writing its cache or its journal, and
// returns the image of what had reached the disk. Kill its users first.
func (v *Volume) CutPower() (image string) {
	v.rig.T.Helper()
	const shutdown, noLogFlush = 0x8004587d, 2 // EXT4_IOC_SHUTDOWN
	dir, err := os.Open(v.Dir)
	v.rig.Must(err)
	defer dir.Close()
	v.rig.Must(unix.IoctlSetPointerInt(int(dir.Fd()), shutdown, noLogFlush))
	return v.rig.Copy(v.image)
}

// Reboot makes the daemons that the host starts from now on see a new boot id.
func (r *Rig) Reboot() {
	r.T.Helper()
	var id [16]byte
	_, _ = rand.Read(id[:])
	r.boot = r.Path(unique("boot"))
	r.Must(os.WriteFile(r.boot, fmt.Appendf(nil, "%x-%x-%x-%x-%x\n", id[:4], id[4:6], id[6:8], id[8:10], id[10:]), 0o444))
}
